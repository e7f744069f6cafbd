#pragma once

// Whether what a server sent is the file that was asked for, as far as its format and its hash
// tell.

#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <string_view>

#include "core/range.h"

namespace plait {

// Why `path` cannot be a model's file called `name`, such as "it is a web page". Of weights, only
// the list of tensors is read.
std::optional<std::string> fault_of_file(std::string_view name, const std::filesystem::path& path);

// The same for the content of a JSON file.
std::optional<std::string> fault_of_json(std::string_view text);

// Whether a file of this name has a fault once its end is cut off. Plain text does not.
bool shows_a_cut(std::string_view name);

// The hub names a file by a hash in its ETag: SHA-256 for a large file, and Git's SHA-1 for others.
// This gives it in hexadecimal, or nothing if the tag is of another kind.
std::string hash_in_etag(std::string_view etag);

// Why the `size` bytes that `read` gives, a block at a time, are not the file with that hash. An
// empty hash fits any.
std::optional<std::string> fault_of_hash(std::string_view hash, Index size,
                                         const std::function<std::string(Range bytes)>& read);

}  // namespace plait
