#pragma once

#include <filesystem>

#include "data/json.h"

namespace plait {

// Rewrites the index of the checkpoint in `folder`, in memory, as this version would have written
// it. No other code needs to know what earlier versions stored.
void upgrade(Json& index, const std::filesystem::path& folder);

}  // namespace plait
