#pragma once

// The file that `generate --logits` writes: a safetensors matrix for each prompt.

#include <filesystem>
#include <vector>

#include "core/range.h"

namespace plait {

// An earlier run's logits may be replaced, but no other file of the user's.
void require_room_for_logits(const std::filesystem::path& path);

void write_logits(const std::filesystem::path& path, const std::vector<std::vector<float>>& logits,
                  Index vocabulary);

}  // namespace plait
