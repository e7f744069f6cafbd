#pragma once

// The hub names a file by a hash in its ETag: SHA-256 for a large file, and for others Git's SHA-1.

#include <functional>
#include <optional>
#include <string>
#include <string_view>

#include "core/range.h"

namespace plait {

// That hash in hexadecimal, or nothing if the tag is of another kind.
std::string hash_in_etag(std::string_view etag);

// Why the `size` bytes that `read` gives, a block at a time, are not the file with that hash. An
// empty hash fits any.
std::optional<std::string> fault_of_hash(std::string_view hash, Index size,
                                         const std::function<std::string(Range bytes)>& read);

}  // namespace plait
