#pragma once

#include <ctime>
#include <functional>
#include <optional>
#include <string>
#include <string_view>

#include "core/range.h"

namespace plait {

struct HubRequest {
  std::string url;     // of a file, it ends in /resolve/REVISION/FILE
  std::string token;   // sent only to the URL's own scheme, host and port; may be empty
  std::string commit;  // if the hub answers from another, the body is not read; may be empty
  int max_tries = 5;   // in a row without getting further
  // Gets each piece of the body, with its offset and the body's size or 0. After a broken
  // connection the offset can go back to 0.
  std::function<void(std::string_view bytes, Index offset, Index total)> on_body;
  // Called each second of a wait that the server has asked for, with the whole wait's length.
  std::function<void(Index seconds)> on_wait;
};

struct HubResponse {
  enum class Outcome {
    fetched,
    other_commit,
    absent,     // The hub says that the commit has no such file.
    not_found,  // Any other 404, which may pass.
    denied,
  };

  Outcome outcome;
  std::string commit;  // empty if the hub does not say
  std::string hub;     // the origin that answered, which a mirror's redirect changes
  // Only the closing of the connection marked the body's end, and no size is to be had.
  bool may_be_cut = false;
  std::string hash = {};  // as from `hash_in_etag`; empty if the hub does not say
};

// Fetches one file, following redirects. It waits out a rate limit, retries a busy server or a
// broken connection, and goes on where that broke off. Giving up is a RunError, whose message holds
// no URL and no token.
HubResponse http_get(const HubRequest& request);

// Asks once with HEAD, the only request to which some mirrors name the commit. Empty if none does.
std::string http_commit(const HubRequest& request);

// The seconds that a server asks its client to wait, by the values of two headers, each of which
// may be empty: the hub's `RateLimit: "resolvers";r=0;t=55`, and `Retry-After`, which is seconds or
// a date.
std::optional<Index> asked_wait_s(std::string_view rate_limit, const std::string& retry_after,
                                  std::time_t now);

// A file's path as it stands in a URL.
std::string url_path(std::string_view path);

// The scheme, host and port of a URL, without any password. Empty if it is no URL.
std::string origin_of(const std::string& url);

}  // namespace plait
