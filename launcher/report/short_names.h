#pragma once

#include <filesystem>
#include <string>
#include <vector>

namespace plait {

// For each path, the fewest last components that no other path ends with: runs/a, x/b and y/b
// become a, x/b and y/b. A path that comes again is numbered: a, a (2).
std::vector<std::string> short_names(const std::vector<std::filesystem::path>& paths);

}  // namespace plait
