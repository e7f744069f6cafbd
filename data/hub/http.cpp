#include "data/hub/http.h"

#include <algorithm>
#include <charconv>
#include <chrono>
#include <exception>
#include <map>
#include <memory>
#include <optional>
#include <thread>
#include <utility>

#include <curl/curl.h>

#include "core/environment.h"
#include "core/error.h"
#include "core/file.h"
#include "data/hub/file_check.h"
#include "data/words.h"

namespace plait {
namespace {

using Outcome = HubResponse::Outcome;

constexpr std::size_t max_headers = 1000;
constexpr int max_redirects = 10;
constexpr int max_waits = 10;  // in a row without getting further
constexpr std::chrono::milliseconds first_pause(200);
constexpr Index longest_pause_s = 30;      // for a busy server
constexpr Index longest_wait_s = 15 * 60;  // for a rate limit

Index leading_number(std::string_view text, Index otherwise) {
  std::from_chars(text.data(), text.data() + text.size(), otherwise);
  return otherwise;
}

// The number after ";t=" or the like.
std::optional<Index> parameter_of(std::string_view policy, std::string_view name) {
  for (std::size_t start = 0; (start = policy.find(';')) != std::string_view::npos;) {
    policy.remove_prefix(start + 1);
    const std::string_view parameter = trim(policy.substr(0, policy.find(';')));
    if (parameter.starts_with(name)) return parse_integer(parameter.substr(name.size()));
  }
  return std::nullopt;
}

// A mirror passes on a request that it will not serve by sending the same path to another hub.
// File stores have paths of their own.
bool asks_for_same_file(std::string_view url, std::string_view first_url) {
  const std::string_view file = first_url.substr(first_url.rfind('/'));
  url = url.substr(0, url.find('?'));
  return url.ends_with(file) && url.find("/resolve/") != std::string_view::npos;
}

// One file's download, over as many connections as it takes.
class Download {
 public:
  explicit Download(const HubRequest& request) : request_(request) {
    if (!curl_) fail("libcurl cannot start");
    const long timeout_s = leading_number(environment("HF_HUB_DOWNLOAD_TIMEOUT").value_or(""), 30);
    set(CURLOPT_USERAGENT, "plait");
    set(CURLOPT_NOSIGNAL, 1L);
    set(CURLOPT_SUPPRESS_CONNECT_HEADERS, 1L);
    set(CURLOPT_BUFFERSIZE, 512L << 10);
    set(CURLOPT_CONNECTTIMEOUT, 15L);
    set(CURLOPT_LOW_SPEED_LIMIT, 1L);
    set(CURLOPT_LOW_SPEED_TIME, timeout_s);
    set(CURLOPT_HEADERFUNCTION, &Download::take_header);
    set(CURLOPT_HEADERDATA, this);
    set(CURLOPT_WRITEFUNCTION, &Download::take_body);
    set(CURLOPT_WRITEDATA, this);
    // A wheel's libcurl knows only where the system that built it keeps them.
    for (const char* bundle : {"/etc/ssl/ca-bundle.pem", "/etc/pki/tls/certs/ca-bundle.crt",
                               "/etc/ssl/certs/ca-certificates.crt"}) {
      if (is_there(bundle)) set(CURLOPT_CAINFO, bundle);
    }
    for (const char* name : {"SSL_CERT_FILE", "CURL_CA_BUNDLE", "REQUESTS_CA_BUNDLE"}) {
      if (const auto certificates = environment(name)) set(CURLOPT_CAINFO, certificates->c_str());
    }
  }

  HubResponse run() {
    Index furthest = 0;
    for (int tries = 0, waits = 0;;) {
      if (const std::optional<Outcome> outcome = judge(follow_redirects())) {
        return {*outcome, commit_, hub_, total_ == 0 && !marks_its_end(), hash_};
      }
      if (offset_ > furthest) tries = waits = 0;
      furthest = std::max(furthest, offset_);
      const std::optional<Index> asked = asked_wait();
      if (asked && status() == 429) {
        if (++waits > max_waits) fail("{}, even after {} waits", fault_, max_waits);
        if (*asked > longest_wait_s) fail("{}, and asks for a wait of {} s", fault_, *asked);
        wait(*asked);
      } else {
        if (++tries == request_.max_tries) fail("{}, {} times in a row", fault_, tries);
        wait(std::min(asked.value_or(0), longest_pause_s));
      }
      std::this_thread::sleep_for(first_pause * (1 << std::max(tries - 1, 0)));
    }
  }

  // What the answer to a HEAD request says, or an empty commit and a size of 0.
  struct Head {
    std::string commit;
    Index size = 0;
  };
  Head head() {
    set(CURLOPT_NOBODY, 1L);
    follow_redirects();
    if (total_ == 0 && status() == 200) total_ = leading_number(header("content-length"), 0);
    return {commit_, total_};
  }

 private:
  template <class Value>
  void set(CURLoption option, Value value) {
    curl_easy_setopt(curl_.get(), option, value);
  }

  long status() const {
    long code = 0;
    curl_easy_getinfo(curl_.get(), CURLINFO_RESPONSE_CODE, &code);
    return code;
  }

  std::string header(const std::string& name) const {
    return headers_.contains(name) ? headers_.at(name) : "";
  }

  // Redirects are followed here and not by libcurl, whose older versions give the token to another
  // port of the same host.
  CURLcode follow_redirects() {
    const std::string endpoint = origin_of(request_.url);
    std::string url = request_.url;
    hub_ = endpoint;
    is_at_hub_ = true;
    bool is_trusted = true;
    for (int hop = 0; hop <= max_redirects; ++hop) {
      const std::string origin = origin_of(url);
      if (!origin.starts_with("https://") &&
          !(origin.starts_with("http://") && endpoint.starts_with("http://"))) {
        fail("the server redirects to an address that is not secure");
      }
      is_trusted = is_trusted && origin == endpoint;
      is_at_hub_ = is_at_hub_ && (origin == hub_ || asks_for_same_file(url, request_.url));
      if (is_at_hub_) hub_ = origin;
      const CURLcode result = perform(url, is_trusted ? request_.token : "");
      const char* next = nullptr;
      curl_easy_getinfo(curl_.get(), CURLINFO_REDIRECT_URL, &next);
      if (next == nullptr || is_other_commit()) return result;
      url = next;
    }
    fail("the server redirects more than {} times", max_redirects);
  }

  CURLcode perform(const std::string& url, const std::string& token) {
    const std::string authorization = "Authorization: Bearer " + token;
    const std::unique_ptr<curl_slist, decltype(&curl_slist_free_all)> lines(
        token.empty() ? nullptr : curl_slist_append(nullptr, authorization.c_str()),
        curl_slist_free_all);
    set(CURLOPT_URL, url.c_str());
    set(CURLOPT_HTTPHEADER, lines.get());
    set(CURLOPT_RANGE, offset_ > 0 ? fmt::format("{}-", offset_).c_str() : nullptr);
    headers_.clear();
    has_body_ = false;
    const CURLcode result = curl_easy_perform(curl_.get());
    if (error_) std::rethrow_exception(error_);
    return result;
  }

  // Returns nothing, and sets fault_, if another try may help.
  std::optional<Outcome> judge(CURLcode result) {
    if (is_other_commit()) return Outcome::other_commit;
    const long code = status();
    if (is_at_hub_ && code == 404) {
      return header("x-error-code") == "EntryNotFound" ? Outcome::absent : Outcome::not_found;
    }
    if (is_at_hub_ && (code == 401 || code == 403)) return Outcome::denied;
    if (result == CURLE_OK && (code == 200 || code == 206)) {
      if (total_ == 0 && !marks_its_end()) total_ = Download(request_).head().size;
      if (total_ == 0 || offset_ == total_) return Outcome::fetched;
      fault_ = fmt::format("the server sent {} of {} bytes", offset_, total_);
      if (offset_ > total_) offset_ = 0;
    } else if (code >= 300) {
      fault_ = fmt::format("the server answered with status {}", code);
      if (code < 500 && code != 408 && code != 429) fail("{}", fault_);
    } else {
      fault_ = curl_easy_strerror(result);
    }
    return std::nullopt;
  }

  // Whether libcurl can tell the last answer's end from a broken connection.
  bool marks_its_end() const {
    long version = 0;
    curl_easy_getinfo(curl_.get(), CURLINFO_HTTP_VERSION, &version);
    return version > CURL_HTTP_VERSION_1_1 || headers_.contains("content-length") ||
           lower_case(header("transfer-encoding")).ends_with("chunked");
  }

  // The hub tells what is left of its rate limit in every answer, but only a 429 is about that.
  std::optional<Index> asked_wait() const {
    return asked_wait_s(status() == 429 ? header("ratelimit") : "", header("retry-after"),
                        std::time(nullptr));
  }

  void wait(Index seconds) const {
    for (Index second = 0; second < seconds; ++second) {
      request_.on_wait(seconds);
      std::this_thread::sleep_for(std::chrono::seconds(1));
    }
  }

  bool is_other_commit() const {
    return !request_.commit.empty() && !commit_.empty() && commit_ != request_.commit;
  }

  static std::size_t take_header(char* data, std::size_t /*one*/, std::size_t size,
                                 Download* self) {
    const std::string_view line(data, size);
    const std::size_t colon = line.find(':');
    if (colon == std::string_view::npos) return size;
    const std::string name = lower_case(line.substr(0, colon));
    const std::string_view value = trim(line.substr(colon + 1));
    if (self->headers_.size() < max_headers) self->headers_[name] = value;
    if (self->is_at_hub_ && name == "x-repo-commit") self->commit_ = value;
    if (self->is_at_hub_ && name == "x-linked-etag") self->hash_ = hash_in_etag(value);
    if (self->is_at_hub_ && name == "x-linked-size") self->total_ = leading_number(value, 0);
    return size;
  }

  // Returning less than `size` ends the transfer. No exception may pass through libcurl.
  static std::size_t take_body(char* data, std::size_t /*one*/, std::size_t size, Download* self) {
    if (self->is_other_commit()) return 0;
    const long code = self->status();
    if (code != 200 && code != 206) return size;
    try {
      if (!std::exchange(self->has_body_, true)) self->start_body(code);
      self->request_.on_body({data, size}, self->offset_, self->total_);
      self->offset_ += static_cast<Index>(size);
      return size;
    } catch (...) {
      self->error_ = std::current_exception();
      return 0;
    }
  }

  void start_body(long code) {
    if (code == 200) {
      offset_ = 0;
    } else if (!header("content-range").starts_with(fmt::format("bytes {}-", offset_))) {
      fail("the server sent another part of the file than it was asked for");
    }
    if (total_ == 0 && code == 200) total_ = leading_number(header("content-length"), 0);
    // A file store's or a proxy's tag may be any text. An answer with the commit is the hub's own.
    if (hash_.empty() && is_at_hub_ && headers_.contains("x-repo-commit"))
      hash_ = hash_in_etag(header("etag"));
  }

  const HubRequest& request_;
  std::unique_ptr<CURL, decltype(&curl_easy_cleanup)> curl_{curl_easy_init(), curl_easy_cleanup};
  std::map<std::string, std::string> headers_;
  std::string commit_;
  std::string hash_;
  std::string hub_;
  std::string fault_;
  std::exception_ptr error_;
  Index offset_ = 0;
  Index total_ = 0;
  bool is_at_hub_ = true;
  bool has_body_ = false;
};

}  // namespace

HubResponse http_get(const HubRequest& request) { return Download(request).run(); }

std::string http_commit(const HubRequest& request) { return Download(request).head().commit; }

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

std::string url_path(std::string_view path) {
  std::string url;
  for (const std::filesystem::path& part : std::filesystem::path(path)) {
    const std::unique_ptr<char, decltype(&curl_free)> escaped(
        curl_easy_escape(nullptr, part.c_str(), 0), curl_free);
    url.append(url.empty() ? "" : "/").append(escaped.get());
  }
  return url;
}

std::string origin_of(const std::string& url) {
  const std::unique_ptr<CURLU, decltype(&curl_url_cleanup)> parsed(curl_url(), curl_url_cleanup);
  if (curl_url_set(parsed.get(), CURLUPART_URL, url.c_str(), 0) != CURLUE_OK) return "";
  const auto part = [&](CURLUPart which) {
    char* text = nullptr;
    curl_url_get(parsed.get(), which, &text, CURLU_NO_DEFAULT_PORT);
    const std::unique_ptr<char, decltype(&curl_free)> owner(text, curl_free);
    return lower_case(text == nullptr ? "" : text);
  };
  const std::string port = part(CURLUPART_PORT);
  return part(CURLUPART_SCHEME) + "://" + part(CURLUPART_HOST) + (port.empty() ? "" : ":" + port);
}

}  // namespace plait
