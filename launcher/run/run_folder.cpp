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
#include "data/weights/checkpoint.h"
#include "launcher/run/metrics.h"
#include "launcher/run/resolved_values.h"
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
constexpr std::string_view signature = "# Written by Plait";

// Whether the folder was missing.
bool make_folder(const fs::path& path, const Config& config) {
  std::error_code error;
  const bool created = fs::create_directories(path, error);
  if (error) {
    refuse("{}: the folder {} cannot be made: {}. Name another.", config.name("output"),
           path.string(), error.message());
  }
  return created;
}

fs::path make_new_folder(const Config& config) {
  const std::time_t now = std::time(nullptr);
  char stamp[32];
  std::strftime(stamp, sizeof(stamp), "%Y%m%d-%H%M%S", std::localtime(&now));
  const std::string stem = config.file.empty() ? "run" : config.file.stem().string();
  const std::string name = fmt::format("runs/{}-{}", stem, stamp);
  fs::path path = name;
  for (int n = 2; !make_folder(path, config); ++n) path = fmt::format("{}-{}", name, n);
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

// So that config.yaml runs from any working directory.
void make_paths_absolute(Config& config) {
  // These need not exist: they may stand for numbered files, a Megatron-LM pair or a pattern.
  for (DataEntry& entry : config.data.sources.train) entry.path = absolute(entry.path);
  for (DataEntry& entry : config.data.sources.validation) entry.path = absolute(entry.path);
  // A hub's name is no path, and stays.
  const auto unless_a_name = [](std::optional<std::string>& source) {
    if (source && is_taken(*source)) source = fs::absolute(*source).string();
  };
  unless_a_name(config.model.pretrained);
  unless_a_name(config.model.architecture);
  unless_a_name(config.adapter);
  unless_a_name(config.data.chat_template);
  if (config.data.tokenizer != "bytes") unless_a_name(config.data.tokenizer);
}

// What config.yaml says of a run in `folder`.
Config as_recorded(Config config, const RunSetup& setup, const fs::path& folder) {
  make_paths_absolute(config);
  config.lora.rank = setup.lora.rank;
  config.lora.dropout = setup.lora.dropout;
  if (!config.model.pretrained && !config.adapter) {
    config.model.type = setup.model.type;
    config.model["layers"] = setup.model.layers;
    config.model["hidden"] = setup.model.hidden;
    config.model["heads"] = setup.model.heads;
  }
  config.model.options = option_texts(setup.model);
  config.output = folder.string();
  // They allow one change, and not whatever else may have changed by a later resume.
  config.checkpoint.allow_changed_data = config.checkpoint.allow_changed_model = false;
  return config;
}

ResolvedValues resolved_values(const Config& config, const RunSetup& setup) {
  ResolvedValues outcomes = {
      {"data.train", fmt::format("{} in this folder", corpus_file_name)},
      {"data.packing", setup.packing_mode},
      {"data.seq_len", std::to_string(setup.sequence)},
      {"parallel.data.size", std::to_string(setup.layout.data)},
      {"train.micro_batch", std::to_string(setup.micro_batch)},
      {"train.objective", setup.objective == Objective::masked ? "masked" : "causal"},
      {"train.device", setup.device},
      {"train.precision", std::string(name_of(setup.precision))},
      {"train.threads", std::to_string(setup.threads)},
      {"optimizer.decay_steps", std::to_string(config.optimizer.decay_steps)}};
  if (setup.lora.rank > 0)
    outcomes["lora.alpha"] = fmt::format("{}", setup.lora.alpha_or_default());
  for (const auto& [name, value] : shown_fields(setup.model)) outcomes["model." + name] = value;
  ResolvedValues open;
  for (const auto& [key, value] : settings_of(config)) {
    if (is_left_open(value) && outcomes.contains(key)) open[key] = outcomes[key];
  }
  return open;
}

}  // namespace

RunFolder::RunFolder(const Config& config)
    : path_(config.output ? fs::path(*config.output) : make_new_folder(config)),
      created_(!config.output || make_folder(path_, config)),
      held_a_run_(is_run_folder(path_)) {
  const std::string subject = config.name("output");
  // As a source, the folder would go on standing for that model, and not for the run.
  for (const std::string_view name : {model_config_name, peft_config_name, checkpoint_index_name}) {
    if (held_a_run_ || !is_taken(path_ / name)) continue;
    refuse("{}: {} is a model's folder, since it has a {}. Name a new folder for the run.", subject,
           path_.string(), name);
  }
  std::vector<const char*> names = {config_file_name, metrics_file_name, resolved_file_name,
                                    corpus_file_name};
  if (config.train.profile) names.push_back(trace_file_name);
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

void RunFolder::start(const Config& given, const RunSetup& setup) {
  const std::vector<fs::path> earlier_copy = paths_of(data_sources(given).train);
  const Config config = as_recorded(given, setup, path_);
  started_ = true;
  const ResolvedValues resolved = resolved_values(config, setup);
  write_file(path_ / config_file_name,
             fmt::format("{} {}. A comment gives what `auto` or `~` became.\n{}", signature,
                         version(), config_text(config, resolved)));
  write_resolved_values(path_, resolved);
  const fs::path copy = path_ / corpus_file_name;
  if (config.data.sources.train.empty() && !is_taken(copy)) {
    OutputFile file(copy);
    if (earlier_copy.empty()) {
      file.append(built_in_corpus());
    } else {
      const InputFile original(earlier_copy.front());
      file.append(original.read(0, original.size()));
    }
    file.commit();
  }
}

std::string RunFolder::changed_settings(const Config& given, const RunSetup& setup) const {
  std::map<std::string, std::string> earlier;
  try {
    for (auto& [key, value] : settings_of(load_config(path_ / config_file_name, {}))) {
      earlier[key] = std::move(value);
    }
  } catch (const InputError&) {
    return "";  // A checkpoint that was copied here comes without one.
  }
  const ResolvedValues resolved = resolved_values(given, setup);
  std::string lines;
  for (const auto& [key, value] : settings_of(as_recorded(given, setup, path_))) {
    const std::string theirs = earlier.contains(key) ? earlier[key] : "~";
    const bool comes_to_theirs = resolved.contains(key) && resolved.at(key) == theirs;
    if (value == theirs || comes_to_theirs || key == "output") continue;
    lines += fmt::format("  {} is {}, where the run had {}\n", key, value, theirs);
  }
  return lines;
}

DataSources data_sources(const Config& config) {
  DataSources sources = config.data.sources;
  const auto take_copy_in = [&](const fs::path& folder) {
    const fs::path copy = folder / corpus_file_name;
    if (sources.train.empty() && is_taken(copy)) sources.train = {DataEntry{copy}};
  };
  if (config.output) take_copy_in(*config.output);
  if (config.file.filename() == config_file_name) take_copy_in(config.file.parent_path());
  return sources;
}

}  // namespace plait
