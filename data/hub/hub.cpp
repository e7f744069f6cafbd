#include "data/hub/hub.h"

#include <algorithm>
#include <array>
#include <optional>

#include "core/error.h"
#include "core/file.h"
#include "data/hub/file_check.h"
#include "data/hub/http.h"
#include "data/hub/model_cache.h"
#include "data/hub/settings.h"
#include "data/make_once.h"
#include "data/tokenizer/load.h"
#include "data/weights/weight_folder.h"

namespace plait {
namespace {

namespace fs = std::filesystem;
using Outcome = HubResponse::Outcome;
using BodySink = decltype(HubRequest::on_body);

constexpr Index max_first_file_bytes = Index{128} << 20;

bool is_hub_name(std::string_view source) {
  const std::size_t slash = source.find('/');
  return is_plain_name(source.substr(0, slash)) && is_plain_name(source.substr(slash + 1));
}

// Brings the wanted files of one model into the cache.
class Fetcher {
 public:
  Fetcher(const std::string& name, const std::string& revision, HubFiles wanted,
          const Reporter& reporter)
      : name_(name),
        wanted_(wanted),
        reporter_(reporter),
        cache_(name, revision),
        is_usable_(is_usable()) {}

  fs::path provide() {
    if (const std::optional<std::string> variable = hub_offline_variable()) {
      if (is_usable_) return cache_.snapshot();
      refuse(
          "{0}: is not a folder, and {1} is set while {2} lacks its {3}. Check the path, or unset "
          "{1} to download it.",
          name_, *variable, cache_.root().parent_path().string(),
          wanted_ == HubFiles::tokenizer ? "tokenizer" : "config or weights");
    }
    try {
      fetch_all();
    } catch (const std::runtime_error& error) {
      if (!is_usable_) throw;
      reporter_.warn("going on with the cached files of {}, which may not be all. {}", name_,
                     error.what());
    }
    return cache_.snapshot();
  }

 private:
  // Whether the cache has the main files. Hugging Face's client fetches files one by one, so it may
  // still lack others that change their meaning, such as tokenizer_config.json.
  bool is_usable() const {
    if (wanted_ == HubFiles::config) return cache_.has("config.json");
    if (wanted_ == HubFiles::adapter) {
      return cache_.has("adapter_config.json") &&
             (cache_.has("adapter_model.safetensors") || cache_.has("adapter_model.bin"));
    }
    const bool knows_tokenizer =
        cache_.has_tokenizer() || (cache_.lacks("tokenizer.json") &&
                                   (cache_.lacks("vocab.json") || cache_.lacks("merges.txt")));
    if (wanted_ == HubFiles::tokenizer) return knows_tokenizer;
    return cache_.has("config.json") && cache_.has_weights() &&
           (knows_tokenizer || hub_offline_variable());
  }

  void fetch_all() {
    if (cache_.commit().empty()) find_commit();
    if (wanted_ == HubFiles::adapter) return fetch_adapter();
    if (wanted_ == HubFiles::tokenizer) {
      fetch("config.json");
    } else if (!insist_on("config.json")) {
      refuse("{}: has no config.json, so it is no Transformers model. Check the name.", name_);
    }
    if (wanted_ != HubFiles::config) fetch_tokenizer();
    if (wanted_ != HubFiles::model) return;
    fetch("generation_config.json");
    if (!cache_.has_weights() && !fetch_weights(&Fetcher::fetch) &&
        !fetch_weights(&Fetcher::insist_on)) {
      refuse("{}: has neither safetensors nor pytorch_model.bin. Check the name.", name_);
    }
  }

  // Its weights come last, so that a usable one is also complete.
  void fetch_adapter() {
    if (!insist_on("adapter_config.json")) {
      refuse("{}: has no adapter_config.json, so it is no PEFT adapter. Check the name.", name_);
    }
    fetch_tokenizer();
    fetch("generation_config.json");
    if (!is_usable() && !insist_on("adapter_model.safetensors") &&
        !insist_on("adapter_model.bin")) {
      refuse("{}: has neither adapter_model.safetensors nor adapter_model.bin.", name_);
    }
  }

  // The answer for the first file tells which commit is the newest.
  void find_commit() {
    const auto ask = [&](const Progress& progress) {
      std::vector<const char*> files = {"config.json", "tokenizer.json", "vocab.json"};
      if (wanted_ == HubFiles::adapter) files = {"adapter_config.json"};
      for (const char* file : files) {
        std::string body;
        const BodySink sink = [&](std::string_view bytes, Index offset, Index /*total*/) {
          if (offset > max_first_file_bytes) fail("it has over {} bytes", max_first_file_bytes);
          body.resize(offset);
          body += bytes;
        };
        const HubResponse response = get(cache_.revision(), file, sink, progress);
        if (response.outcome != Outcome::fetched) continue;
        reject_if(fault_of_json(body), file);
        const auto read = [&](Range bytes) { return body.substr(bytes.begin, bytes.size()); };
        reject_if(fault_of_hash(response.hash, std::ssize(body), read), file);
        const std::string commit = response.commit.empty()
                                       ? http_commit(request(cache_.revision(), file))
                                       : response.commit;
        return cache_.start(is_plain_name(commit) ? commit : cache_.revision(), file, body);
      }
      refuse("{}: is not a folder, and {} has no such model. Check the path or the name.", name_,
             origin_of(hub_endpoint()));
    };
    try {
      make_once({.file = cache_.reference(),
                 .lock = cache_.lock("commit"),
                 .is_done = [&] { return cache_.read_commit(), !cache_.commit().empty(); },
                 .make = ask},
                reporter_.progress);
    } catch (const RunError& error) {
      // Most often this is a mistyped folder on a machine without a network.
      refuse("{}: is not a folder. {}", name_, error.what());
    }
  }

  // The files that make a tokenizer usable come last, so that a usable one is also complete.
  void fetch_tokenizer() {
    const std::array<std::string_view, 3> main_files = {"tokenizer.json", "vocab.json",
                                                        "merges.txt"};
    for (const std::string_view file : tokenizer_file_names) {
      if (std::ranges::count(main_files, file) == 0) fetch(file);
    }
    const fs::path for_tools = "additional_chat_templates/tool_use.jinja";
    if (cache_.has(chat_template_name) && !fetch(for_tools.string())) {
      std::error_code has_other_files;
      fs::remove(cache_.snapshot() / for_tools.parent_path(), has_other_files);
    }
    for (const std::string_view file : main_files) fetch(file);
  }

  bool fetch_weights(bool (Fetcher::*ask_for)(std::string_view)) {
    for (const std::string_view file : weight_file_names) {
      if ((this->*ask_for)(file)) return true;
      if (!(this->*ask_for)(index_of(file))) continue;
      for (const std::string& shard : cache_.shards(index_of(file))) {
        if (!insist_on(shard))
          refuse("{}: its index lists {}, but the hub lacks it.", name_, shard);
      }
      return true;
    }
    return false;
  }

  // For a file that the model is useless without, no earlier "not found" is taken on trust.
  bool insist_on(std::string_view file) {
    if (cache_.lacks(file)) cache_.forget_absence(file);
    return fetch(file);
  }

  // Returns whether the model has the file.
  bool fetch(std::string_view file) {
    const auto is_settled = [&] { return cache_.has(file) || cache_.lacks(file); };
    if (is_settled()) return cache_.has(file);
    const std::string task = fmt::format("Downloading {}/{}", name_, file);
    const auto download_once_a_job = [&](const Progress& progress) {
      if (const auto reason = cache_.outage(); reason && is_usable_) fail("{}", *reason);
      try {
        download(file, task, progress);
      } catch (const std::runtime_error& error) {
        if (is_usable_) cache_.note_outage(error.what());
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

  void download(std::string_view file, const std::string& task, const Progress& progress) const {
    const fs::path path = with_folder(cache_.snapshot() / file);
    std::optional<OutputFile> out(std::in_place, path);
    const BodySink sink = [&](std::string_view bytes, Index offset, Index total) {
      if (offset < out->size()) out.emplace(path);
      out->append(bytes);
      progress(task, out->size(), total);
    };
    // Some mirrors serve only main. If that has moved on, files must not be mixed.
    HubResponse response = get(cache_.revision(), file, sink, progress);
    if (response.outcome == Outcome::other_commit) {
      response = get(cache_.commit(), file, sink, progress);
    }
    if (response.outcome == Outcome::other_commit) {
      refuse("{}: is from a version that the hub no longer serves. Remove it.",
             cache_.root().string());
    }
    if (response.outcome != Outcome::fetched) {
      return cache_.note_absence(
          file, response.outcome == Outcome::absent && response.commit == cache_.commit());
    }
    reject_if(fault_of_file(file, out->draft()), file);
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

  void reject_if(const std::optional<std::string>& fault, std::string_view file) const {
    if (!fault) return;
    fail("{}/{} from {} was not kept, since {}. Check the network and HF_ENDPOINT.", name_, file,
         origin_of(hub_endpoint()), *fault);
  }

  HubRequest request(std::string_view revision, std::string_view file) const {
    HubRequest request = {
        .url = fmt::format("{}/{}/resolve/{}/{}", hub_endpoint(), name_, revision, file),
        .token = hub_token(),
        .commit = cache_.commit() == cache_.revision() ? "" : cache_.commit()};
    // A host without a network should not wait long for files that it can do without.
    if (is_usable_) request.max_tries = 2;
    return request;
  }

  HubResponse get(std::string_view revision, std::string_view file, const BodySink& sink,
                  const Progress& progress) const {
    const std::string origin = origin_of(hub_endpoint());
    HubRequest asked = request(revision, file);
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
          "gated model, set HF_TOKEN to a token that may read it{}.",
          name_, response.hub, file,
          response.hub == origin ? ""
                                 : ", and HF_ENDPOINT to that hub: no other host gets the token");
    }
    return response;
  }

  const std::string& name_;
  HubFiles wanted_;
  const Reporter& reporter_;
  ModelCache cache_;
  bool is_usable_;  // Before anything was fetched.
};

}  // namespace

fs::path local_folder(const std::string& source, HubFiles files, const Reporter& reporter) {
  if (is_there(source)) return source;
  const std::size_t at = source.find('@');
  const std::string name = source.substr(0, at);
  const std::string revision = at == std::string::npos ? "main" : source.substr(at + 1);
  if (!is_hub_name(name) || !is_plain_name(revision)) {
    refuse("{}: there is no such folder, and it is no hub name such as openai-community/gpt2.",
           source);
  }
  return Fetcher(name, revision, files, reporter).provide();
}

}  // namespace plait
