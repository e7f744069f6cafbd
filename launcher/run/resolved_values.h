#pragma once

// What the keys that a run's config leaves at `auto` or `~` became.

#include <filesystem>
#include <map>
#include <string>

namespace plait {

constexpr const char* resolved_file_name = "resolved.json";

// By key: {"train.device", "cpu"}.
using ResolvedValues = std::map<std::string, std::string>;

void write_resolved_values(const std::filesystem::path& run_folder, const ResolvedValues& values);

// Empty if the folder does not record them. Refuses a file of more than 1 MiB.
ResolvedValues read_resolved_values(const std::filesystem::path& run_folder);

}  // namespace plait
