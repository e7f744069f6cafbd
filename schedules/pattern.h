#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace plait {

// Whether a module's path matches a pattern, as Schedule::operator[] defines them.
bool matches(std::string_view pattern, std::string_view path);

// The path that a pattern which matches none was most likely meant to. Empty if none is near.
std::string nearest_path(std::string_view pattern, const std::vector<std::string>& paths);

}  // namespace plait
