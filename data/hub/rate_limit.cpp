#include "data/hub/rate_limit.h"

#include <algorithm>

#include <curl/curl.h>

#include "data/words.h"

namespace plait {
namespace {

// The number after ";t=" or the like.
std::optional<Index> parameter_of(std::string_view policy, std::string_view name) {
  for (std::size_t start = 0; (start = policy.find(';')) != std::string_view::npos;) {
    policy.remove_prefix(start + 1);
    const std::string_view parameter = trim(policy.substr(0, policy.find(';')));
    if (parameter.starts_with(name)) return parse_integer(parameter.substr(name.size()));
  }
  return std::nullopt;
}

}  // namespace

std::optional<Index> asked_wait_s(std::string_view rate_limit, const std::string& retry_after,
                                  std::time_t now) {
  std::optional<Index> wait = parse_integer(trim(retry_after));
  if (const std::time_t date = curl_getdate(retry_after.c_str(), nullptr); !wait && date > 0) {
    wait = date - now;
  }
  // Each policy has `r` requests left, and starts afresh in `t` seconds.
  while (!rate_limit.empty()) {
    const std::string_view policy = rate_limit.substr(0, rate_limit.find(','));
    rate_limit.remove_prefix(std::min(rate_limit.size(), policy.size() + 1));
    if (parameter_of(policy, "r=").value_or(0) == 0)
      wait = std::max(wait, parameter_of(policy, "t="));
  }
  return wait ? std::optional(std::max<Index>(*wait, 0)) : std::nullopt;
}

}  // namespace plait
