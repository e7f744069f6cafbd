#pragma once

// The one place that knows what earlier versions of Plait stored in a checkpoint.

#include <filesystem>

#include "data/json.h"
#include "data/weights/checkpoint_index.h"

namespace plait {

// Rewrites the index of the checkpoint in `folder` to the present format, in memory. Returns the
// table of blocks if the folder has no file of it, and else nothing.
StoredBlocks upgrade(Json& index, const std::filesystem::path& folder);

}  // namespace plait
