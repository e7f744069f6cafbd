#include "data/hub/repository.h"

#include "core/error.h"
#include "core/file.h"
#include "data/hub/file_check.h"
#include "data/hub/settings.h"
#include "data/json.h"
#include "data/make_once.h"

namespace plait {

namespace fs = std::filesystem;
using Outcome = HubResponse::Outcome;

std::optional<HubName> HubName::parse(std::string_view text) {
  const std::size_t at = text.find('@');
  const std::string_view name = text.substr(0, at);
  const std::string_view revision = at == std::string_view::npos ? "main" : text.substr(at + 1);
  const std::size_t slash = name.find('/');
  if (!is_plain_name(name.substr(0, slash)) || !is_plain_name(name.substr(slash + 1)) ||
      !is_plain_name(revision)) {
    return std::nullopt;
  }
  return HubName{std::string(name), std::string(revision)};
}

Repository::Repository(RepositoryKind kind, const HubName& name, const Reporter& reporter)
    : kind_(kind), name_(name.name), reporter_(reporter), cache_(kind, name.name, name.revision) {}

std::optional<Repository::Answer> Repository::read_json_file(std::string_view file,
                                                             const Progress& progress) const {
  const HubRequest request = request_for(cache_.revision(), file);
  std::optional<Answer> answer = read_json(request, file, progress);
  if (answer && answer->commit.empty()) answer->commit = http_commit(request);
  return answer;
}

std::optional<Repository::Answer> Repository::ask_api(std::string_view query,
                                                      const Progress& progress) const {
  return read_json({.url = fmt::format("{}/api/{}", hub_endpoint(), query), .token = hub_token()},
                   "list of files", progress);
}

std::optional<Repository::Answer> Repository::read_json(const HubRequest& request,
                                                        std::string_view subject,
                                                        const Progress& progress) const {
  std::string body;
  const BodySink sink = [&](std::string_view bytes, Index offset, Index /*total*/) {
    if (offset > max_json_bytes) fail("it has over {} bytes", max_json_bytes);
    body.resize(offset);
    body += bytes;
  };
  const HubResponse response = get(request, subject, sink, progress);
  if (response.outcome != Outcome::fetched) return std::nullopt;
  reject_if(fault_of_json(body), subject);
  const auto read = [&](Range bytes) { return body.substr(bytes.begin, bytes.size()); };
  reject_if(fault_of_hash(response.hash, std::ssize(body), read), subject);
  return Answer{std::move(body), response.commit};
}

HubRequest Repository::request_for(std::string_view revision, std::string_view file) const {
  HubRequest request = {.url = fmt::format("{}/{}{}/resolve/{}/{}", hub_endpoint(),
                                           kind_ == RepositoryKind::model ? "" : "datasets/", name_,
                                           revision, url_path(file)),
                        .token = hub_token(),
                        .commit = cache_.commit() == cache_.revision() ? "" : cache_.commit()};
  if (is_dispensable_) request.max_tries = 2;
  return request;
}

bool Repository::insist_on(std::string_view file) {
  if (cache_.lacks(file)) cache_.forget_absence(file);
  return fetch(file);
}

bool Repository::fetch(std::string_view file) {
  const auto is_settled = [&] { return cache_.has(file) || cache_.lacks(file); };
  if (is_settled()) return cache_.has(file);
  const std::string task = fmt::format("Downloading {}/{}", name_, file);
  const auto download_once_a_job = [&](const Progress& progress) {
    if (const auto reason = cache_.outage(); reason && is_dispensable_) fail("{}", *reason);
    try {
      download(file, task, progress);
    } catch (const std::runtime_error& error) {
      if (is_dispensable_) cache_.note_outage(error.what());
      throw;
    }
  };
  make_once({.file = cache_.snapshot() / file,
             .lock = cache_.lock(file),
             .task = task,
             .is_done = is_settled,
             .make = download_once_a_job},
            reporter_.progress);
  return cache_.has(file);
}

void Repository::download(std::string_view file, const std::string& task,
                          const Progress& progress) const {
  const fs::path path = with_folder(cache_.snapshot() / file);
  std::optional<OutputFile> out(std::in_place, path);
  const BodySink sink = [&](std::string_view bytes, Index offset, Index total) {
    if (offset < out->size()) out.emplace(path);
    out->append(bytes);
    progress(task, out->size(), total);
  };
  // Some mirrors serve only main. If that has moved on, files must not be mixed.
  HubResponse response = get(request_for(cache_.revision(), file), file, sink, progress);
  if (response.outcome == Outcome::other_commit) {
    response = get(request_for(cache_.commit(), file), file, sink, progress);
  }
  if (response.outcome == Outcome::other_commit) {
    refuse("{}: is from a version that the hub no longer serves. Remove it.",
           cache_.root().string());
  }
  if (response.outcome != Outcome::fetched) {
    return cache_.note_absence(
        file, response.outcome == Outcome::absent && response.commit == cache_.commit());
  }
  // A data set's file may start with anything, so its hash decides where there is one.
  if (kind_ == RepositoryKind::model || response.hash.empty()) {
    reject_if(cache_.fault_of(file, out->draft()), file);
  }
  const InputFile draft(out->draft());
  const std::string checking = fmt::format("Checking {}/{}", name_, file);
  const auto read = [&](Range bytes) {
    progress(checking, bytes.end, draft.size());
    return draft.read(bytes.begin, bytes.size());
  };
  reject_if(fault_of_hash(response.hash, draft.size(), read), file);
  if (response.may_be_cut && response.hash.empty() && !shows_a_cut(file)) {
    reject_if("the server gives no size for it, so it may be cut short", file);
  }
  out->commit();
  cache_.forget_absence(file);
}

void Repository::reject_if(const std::optional<std::string>& fault, std::string_view file) const {
  if (!fault) return;
  fail("{}/{} from {} was not kept, since {}. Check the network and HF_ENDPOINT.", name_, file,
       origin_of(hub_endpoint()), *fault);
}

HubResponse Repository::get(HubRequest asked, std::string_view file, const BodySink& sink,
                            const Progress& progress) const {
  const std::string origin = origin_of(hub_endpoint());
  asked.on_body = sink;
  asked.on_wait = [&](Index seconds) {
    progress("Waiting", 0, 0);  // Ranks that wait for this one must not take it for hung.
    reporter_.note("Waiting {} s, as {} asks, for its rate limit or its load.", seconds, origin);
  };
  HubResponse response;
  try {
    response = http_get(asked);
  } catch (const RunError& error) {
    fail("{}/{} cannot be downloaded from {}: {}. Check the name, the network and HF_ENDPOINT.",
         name_, file, origin, error.what());
  }
  if (response.outcome == Outcome::denied) {
    refuse(
        "{}: is not a folder, and {} denies access to its {}. Check the name. For a private or "
        "gated one, set HF_TOKEN to a token that may read it{}.",
        name_, response.hub, file,
        response.hub == origin ? ""
                               : ", and HF_ENDPOINT to that hub: no other host gets the token");
  }
  return response;
}

}  // namespace plait
