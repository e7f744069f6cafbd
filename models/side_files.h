#pragma once

#include <filesystem>
#include <map>
#include <string>
#include <string_view>
#include <vector>

namespace plait {

constexpr std::string_view generation_config_name = "generation_config.json";

// Those of the files that travel with a model's weights that `folder` has.
std::vector<std::filesystem::path> side_files_in(const std::filesystem::path& folder);

// Their bytes, by the names that they have in a checkpoint or an export.
using SideFiles = std::map<std::string, std::string>;
SideFiles read_side_files(const std::vector<std::filesystem::path>& files);

// What a copy must hold to mean the same away from the folder's config.json.
std::string side_file_content(const std::filesystem::path& path);

// Copies them into a checkpoint or an export, so that it is a whole model.
void copy_side_files(const std::vector<std::filesystem::path>& files,
                     const std::filesystem::path& folder);

}  // namespace plait
