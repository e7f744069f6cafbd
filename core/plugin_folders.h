#pragma once

#include <filesystem>
#include <vector>

namespace plait {

// Where the program looks for its plug-ins, in order: PLAIT_PLUGIN_PATH, its own folder, and the
// lib/plait of its installation.
std::vector<std::filesystem::path> plugin_folders();

}  // namespace plait
