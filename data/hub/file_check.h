#pragma once

// Whether what a server sent is the file that was asked for, as far as its format tells.

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

namespace plait {

// Why `path` cannot be a model's file called `name`, such as "it is a web page". Of weights, only
// the list of tensors is read.
std::optional<std::string> fault_of_file(std::string_view name, const std::filesystem::path& path);

// The same for the content of a JSON file.
std::optional<std::string> fault_of_json(std::string_view text);

// Whether a file of this name has a fault once its end is cut off. Plain text does not.
bool shows_a_cut(std::string_view name);

}  // namespace plait
