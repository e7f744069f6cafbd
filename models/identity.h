#pragma once

#include <cstdint>
#include <filesystem>

namespace plait {

// A hash that tells a folder's weights from others, wherever the folder lies. It may be a Hugging
// Face folder, a PEFT folder, a checkpoint or a run. Never 0.
//
// A checkpoint's index has the checksums of all its values. Of other tensors this reads the name,
// the shape and 16 evenly spaced runs of 256 values, so that a large model takes under a second.
std::uint64_t identity_of(const std::filesystem::path& folder);

}  // namespace plait
