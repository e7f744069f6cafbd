#pragma once

// What the environment tells Hugging Face's own client, by its present names and its older ones.

#include <filesystem>
#include <optional>
#include <string>

namespace plait {

std::filesystem::path hub_cache_folder();

// Without a slash at the end. Refuses what is no web address.
std::string hub_endpoint();

// The name of the variable that forbids asking the hub, if one does.
std::optional<std::string> hub_offline_variable();

// From the environment, or what `hf auth login` saved. Empty if there is none.
std::string hub_token();

}  // namespace plait
