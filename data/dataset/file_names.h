#pragma once

#include <filesystem>
#include <vector>

namespace plait {

// The files that names mean: themselves, numbered files, Megatron-LM pairs, folders' training data
// or patterns' matches. In a pattern, `**` stands for folders to any depth.
std::vector<std::filesystem::path> files_named(const std::vector<std::filesystem::path>& names);

}  // namespace plait
