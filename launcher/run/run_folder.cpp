#include "launcher/run/run_folder.h"

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <ctime>
#include <map>

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include "core/error.h"
#include "core/file.h"
#include "data/json.h"
#include "data/weights/checkpoint.h"
#include "launcher/run/metrics.h"
#include "launcher/training/data_sets.h"
#include "launcher/version.h"
#include "models/fields.h"
#include "models/lora/peft_config.h"
#include "models/side_files.h"

namespace plait {
namespace {

namespace fs = std::filesystem;

// It stays after the run, and marks the folder as ours.
constexpr const char* lock_file_name = "plait.lock";
constexpr const char* corpus_file_name = "built-in-corpus.txt";
constexpr const char* resolved_file_name = "resolved.json";
constexpr std::string_view signature = "# Written by Plait";

// Whether the folder was missing.
bool make_folder(const fs::path& path, const KeyPlaces& keys) {
  std::error_code error;
  const bool created = fs::create_directories(path, error);
  if (error) {
    refuse("{}: the folder {} cannot be made: {}. Name another.", keys.name("output"),
           path.string(), error.message());
  }
  return created;
}

fs::path make_new_folder(const KeyPlaces& keys) {
  const std::time_t now = std::time(nullptr);
  char stamp[32];
  std::strftime(stamp, sizeof(stamp), "%Y%m%d-%H%M%S", std::localtime(&now));
  const std::string stem = keys.file.empty() ? "run" : keys.file.stem().string();
  const std::string name = fmt::format("runs/{}-{}", stem, stamp);
  fs::path path = name;
  for (int n = 2; !make_folder(path, keys); ++n) path = fmt::format("{}-{}", name, n);
  return path;
}

bool is_run_folder(const fs::path& folder) {
  if (!is_taken(folder / config_file_name)) {
    return std::ranges::any_of(checkpoints_in(folder), [](const fs::path& checkpoint) {
      return is_taken(checkpoint / checkpoint_index_name);
    });
  }
  if (is_taken(folder / lock_file_name)) return true;
  const InputFile file(folder / config_file_name);
  return file.size() >= std::ssize(signature) && file.read(0, signature.size()) == signature;
}

ResolvedValues outcomes_of(const RunSetup& setup) {
  ResolvedValues outcomes = {{"data.train", fmt::format("{} in this folder", corpus_file_name)},
                             {"data.packing", setup.packing_mode},
                             {"data.seq_len", std::to_string(setup.sequence)},
                             {"parallel.data.size", std::to_string(setup.layout.data)},
                             {"train.micro_batch", std::to_string(setup.micro_batch)},
                             {"train.objective", setup.objective},
                             {"train.device", setup.device},
                             {"train.precision", std::string(name_of(setup.precision))},
                             {"train.threads", std::to_string(setup.threads)}};
  if (setup.lora.rank > 0)
    outcomes["lora.alpha"] = fmt::format("{}", setup.lora.alpha_or_default());
  for (const auto& [name, value] : shown_fields(setup.model)) outcomes["model." + name] = value;
  return outcomes;
}

}  // namespace

ResolvedValues read_resolved_values(const fs::path& run_folder) {
  const fs::path file = run_folder / resolved_file_name;
  if (!is_there(file)) return {};
  const Json json = read_json(file, max_yaml_bytes);
  if (!json.is_object() ||
      !std::all_of(json.begin(), json.end(), [](const Json& value) { return value.is_string(); })) {
    refuse("{}: is not an object of keys and texts, as Plait writes it. Remove it.", file.string());
  }
  return json.get<ResolvedValues>();
}

RunRecord record_of(Config config, const RunSetup& setup, const fs::path& folder) {
  RunRecord record;
  DataConfig& data = config.data;
  if (data.sources.train.empty()) {
    const std::vector<DataEntry> copy = data_spec(config).sources.train;
    record.corpus = copy.empty() ? std::string(built_in_corpus())
                                 : read_text(copy.front().path, max_json_bytes);
  }
  // These need not exist: they may stand for numbered files, a Megatron-LM pair or a pattern.
  for (auto* entries : {&data.sources.train, &data.sources.validation, &data.tasks}) {
    for (DataEntry& entry : *entries) {
      if (!is_on_hub(entry.path)) entry.path = absolute(entry.path);
    }
  }
  // A hub's name is no path, and stays.
  OriginSpec& origin = config.origin;
  for (auto* name : {&origin.pretrained, &origin.architecture, &origin.adapter, &data.chat_template,
                     &data.tokenizer, &config.dpo.reference, &config.distill.teacher}) {
    const bool is_bytes = name == &data.tokenizer && *name == "bytes";
    if (*name && !is_bytes && is_taken(**name)) *name = fs::absolute(**name).string();
  }
  config.lora.rank = setup.lora.rank;
  config.lora.dropout = setup.lora.dropout;
  if (!origin.has_weights()) {
    config.model.type = setup.model.type;
    config.model["layers"] = setup.model.layers;
    config.model["hidden"] = setup.model.hidden;
    config.model["heads"] = setup.model.heads;
  }
  config.model.options = option_texts(setup.model);
  config.output = folder.string();
  // They allow one change, and not whatever else may have changed by a later resume.
  config.checkpoint.allow_changed_data = config.checkpoint.allow_changed_model = false;
  record.settings = settings_of(config);

  ResolvedValues outcomes = outcomes_of(setup);
  outcomes["optimizer.decay_steps"] = std::to_string(config.optimizer.decay_steps);
  for (const auto& [key, value] : record.settings) {
    if (is_left_open(value) && outcomes.contains(key)) record.resolved[key] = outcomes[key];
  }
  return record;
}

RunFolder::RunFolder(const std::optional<std::string>& output, bool writes_trace,
                     const KeyPlaces& keys)
    : path_(output ? fs::path(*output) : make_new_folder(keys)),
      created_(!output || make_folder(path_, keys)),
      held_a_run_(is_run_folder(path_)) {
  const std::string subject = keys.name("output");
  // As a source, the folder would go on standing for that model, and not for the run.
  for (const std::string_view name : {model_config_name, peft_config_name, checkpoint_index_name}) {
    if (held_a_run_ || !is_taken(path_ / name)) continue;
    refuse("{}: {} is a model's folder, since it has a {}. Name a new folder for the run.", subject,
           path_.string(), name);
  }
  std::vector<const char*> names = {config_file_name, metrics_file_name, resolved_file_name,
                                    corpus_file_name, reference_file_name};
  if (writes_trace) names.push_back(trace_file_name);
  for (const char* name : names) {
    if (!held_a_run_ && is_taken(path_ / name)) {
      refuse("{}: {} is not from a run of Plait, and would be overwritten. Name another folder.",
             subject, (path_ / name).string());
    }
  }
  try {
    lock();
    OutputFile(path_ / config_file_name).append(signature);  // A trial that is never committed.
  } catch (const RunError& error) {
    release();
    refuse("{}: {} Name another folder.", subject, error.what());
  }
}

RunFolder::~RunFolder() { release(); }

void RunFolder::lock() {
  const fs::path file = path_ / lock_file_name;
  const int descriptor = open(file.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0666);
  if (descriptor < 0) fail("{} cannot be written: {}.", path_.string(), std::strerror(errno));
  // The ranks of a job that has just been killed take a moment to go. A file system without locks
  // gives another error, and is trusted.
  for (int tenths = 0; flock(descriptor, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK;
       ++tenths) {
    if (tenths == 20) {
      close(descriptor);
      fail("{} is in use by another job, which is still running.", path_.string());
    }
    usleep(100'000);
  }
  lock_ = descriptor;
  held_a_run_ = is_run_folder(path_);
}

void RunFolder::release() {
  if (lock_ < 0) return;
  if (!started_ && !held_a_run_) {
    std::error_code ignored;
    fs::remove(path_ / lock_file_name, ignored);
    if (created_) fs::remove(path_, ignored);
  }
  close(lock_);
}

void RunFolder::start(const RunRecord& record) {
  started_ = true;
  write_file(path_ / config_file_name,
             fmt::format("{} {}. A comment gives what `auto` or `~` became.\n{}", signature,
                         version(), config_text(record.settings, record.resolved)));
  write_file(path_ / resolved_file_name, json_text(record.resolved, 2) + '\n');
  if (record.corpus && !is_taken(path_ / corpus_file_name))
    write_file(path_ / corpus_file_name, *record.corpus);
}

std::string RunFolder::changed_settings(const RunRecord& record) const {
  std::map<std::string, std::string> earlier;
  try {
    for (auto& [key, value] : settings_of(load_config(path_ / config_file_name, {}))) {
      earlier[key] = std::move(value);
    }
  } catch (const InputError&) {
    return "";  // A checkpoint that was copied here comes without one.
  }
  std::string lines;
  for (const auto& [key, value] : record.settings) {
    const std::string theirs = earlier.contains(key) ? earlier[key] : "~";
    const bool comes_to_theirs = record.resolved.contains(key) && record.resolved.at(key) == theirs;
    if (value == theirs || comes_to_theirs || key == "output") continue;
    lines += fmt::format("  {} is {}, where the run had {}\n", key, value, theirs);
  }
  return lines;
}

DataSpec data_spec(const Config& config) {
  DataSpec spec{config.data, config.train.seed, config.checkpoint.allow_changed_data, config.keys};
  const auto take_copy_in = [&](const fs::path& folder) {
    const fs::path copy = folder / corpus_file_name;
    if (spec.sources.train.empty() && is_taken(copy)) spec.sources.train = {DataEntry{copy}};
  };
  if (config.output) take_copy_in(*config.output);
  if (spec.keys.file.filename() == config_file_name) take_copy_in(spec.keys.file.parent_path());
  return spec;
}

}  // namespace plait
