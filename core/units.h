#pragma once

// Counts, sizes and durations, and how people read them.

#include <string>
#include <string_view>

#include "core/range.h"

namespace plait {

// "124,439,808"
std::string format_count(Index count);

// "1 rank", "1,024 ranks"
std::string counted(Index count, std::string_view noun);

// "512 B", "38.2 MB", "1.60 GB": three digits, in powers of 1000.
std::string format_bytes(double bytes);

// "8s", "2m05s", "3h20m", "4d02h"
std::string format_duration(double seconds);

// count * bytes_each. Refuses a size so large that adding a few of them would overflow.
Index bytes_for(Index count, Index bytes_each);

}  // namespace plait
