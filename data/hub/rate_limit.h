#pragma once

#include <ctime>
#include <optional>
#include <string>
#include <string_view>

#include "core/range.h"

namespace plait {

// The seconds that a server asks its client to wait, by the values of two headers, each of which
// may be empty: the hub's `RateLimit: "resolvers";r=0;t=55`, and `Retry-After`, which is seconds or
// a date.
std::optional<Index> asked_wait_s(std::string_view rate_limit, const std::string& retry_after,
                                  std::time_t now);

}  // namespace plait
