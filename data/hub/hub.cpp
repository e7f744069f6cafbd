#include "data/hub/hub.h"

#include <algorithm>
#include <array>
#include <optional>

#include "core/error.h"
#include "core/file.h"
#include "data/hub/repository.h"
#include "data/hub/settings.h"
#include "data/make_once.h"
#include "data/tokenizer/load.h"
#include "data/weights/weight_folder.h"

namespace plait {
namespace {

namespace fs = std::filesystem;

// Brings the wanted files of one model into the cache.
class Fetcher {
 public:
  Fetcher(const HubName& name, HubFiles wanted, const Reporter& reporter)
      : name_(name.name),
        wanted_(wanted),
        reporter_(reporter),
        model_(RepositoryKind::model, name, reporter),
        cache_(model_.cache()),
        is_usable_(is_usable()) {
    if (is_usable_) model_.expect_no_need();
  }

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
      model_.fetch("config.json");
    } else if (!model_.insist_on("config.json")) {
      refuse("{}: has no config.json, so it is no Transformers model. Check the name.", name_);
    }
    if (wanted_ != HubFiles::config) fetch_tokenizer();
    if (wanted_ != HubFiles::model) return;
    model_.fetch("generation_config.json");
    if (!cache_.has_weights() && !fetch_weights(&Repository::fetch) &&
        !fetch_weights(&Repository::insist_on)) {
      refuse("{}: has neither safetensors nor pytorch_model.bin. Check the name.", name_);
    }
  }

  // Its weights come last, so that a usable one is also complete.
  void fetch_adapter() {
    if (!model_.insist_on("adapter_config.json")) {
      refuse("{}: has no adapter_config.json, so it is no PEFT adapter. Check the name.", name_);
    }
    fetch_tokenizer();
    model_.fetch("generation_config.json");
    if (!is_usable() && !model_.insist_on("adapter_model.safetensors") &&
        !model_.insist_on("adapter_model.bin")) {
      refuse("{}: has neither adapter_model.safetensors nor adapter_model.bin.", name_);
    }
  }

  // The answer for the first file tells which commit is the newest.
  void find_commit() {
    const auto ask = [&](const Progress& progress) {
      std::vector<const char*> files = {"config.json", "tokenizer.json", "vocab.json"};
      if (wanted_ == HubFiles::adapter) files = {"adapter_config.json"};
      for (const char* file : files) {
        const std::optional<Repository::Answer> answer = model_.read_json_file(file, progress);
        if (!answer) continue;
        return cache_.start(is_plain_name(answer->commit) ? answer->commit : cache_.revision(),
                            file, answer->body);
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
      if (std::ranges::count(main_files, file) == 0) model_.fetch(file);
    }
    const fs::path for_tools = "additional_chat_templates/tool_use.jinja";
    if (cache_.has(chat_template_name) && !model_.fetch(for_tools.string())) {
      std::error_code has_other_files;
      fs::remove(cache_.snapshot() / for_tools.parent_path(), has_other_files);
    }
    for (const std::string_view file : main_files) model_.fetch(file);
  }

  bool fetch_weights(bool (Repository::*ask_for)(std::string_view)) {
    for (const std::string_view file : weight_file_names) {
      if ((model_.*ask_for)(file)) return true;
      if (!(model_.*ask_for)(index_of(file))) continue;
      for (const std::string& shard : cache_.shards(index_of(file))) {
        if (!model_.insist_on(shard))
          refuse("{}: its index lists {}, but the hub lacks it.", name_, shard);
      }
      return true;
    }
    return false;
  }

  const std::string& name_;
  HubFiles wanted_;
  const Reporter& reporter_;
  Repository model_;
  HubCache& cache_;
  bool is_usable_;  // Before anything was fetched.
};

}  // namespace

fs::path local_folder(const std::string& source, HubFiles files, const Reporter& reporter) {
  if (is_there(source)) return source;
  const std::optional<HubName> name = HubName::parse(source);
  if (!name) {
    refuse("{}: there is no such folder, and it is no hub name such as openai-community/gpt2.",
           source);
  }
  return Fetcher(*name, files, reporter).provide();
}

}  // namespace plait
