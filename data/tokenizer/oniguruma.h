#pragma once

#include <string>
#include <string_view>

namespace plait {

// A tokenizer's patterns are written for Oniguruma, and Plait runs them on PCRE2. This gives the
// pattern that means the same there, or refuses what it cannot vouch for.
std::string oniguruma_to_pcre2(std::string_view expression);

}  // namespace plait
