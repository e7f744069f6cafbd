#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "core/dtype.h"
#include "data/dataset/corpus.h"
#include "launcher/config/yaml.h"
#include "models/family.h"
#include "models/origin.h"
#include "parallel/layout.h"
#include "parallel/optimizer/settings.h"
#include "plait/schedule.h"

namespace plait {

// In all of these, an empty optional is `auto` or `~`.

constexpr int default_seq_len = 128;
constexpr Index max_seq_len = 1 << 24;

struct DataConfig {
  DataSources sources;
  RecordOptions records;
  std::optional<std::string> tokenizer;
  std::optional<std::string> chat_template;
  std::string template_variables = "{}";  // A JSON object.
  int seq_len = default_seq_len;          // While `fits_seq_len`, `with_fitted_seq_len` sets it.
  bool fits_seq_len = true;               // `auto`.
  bool shuffle = true;
  std::vector<DataEntry> tasks;
  bool has_pairs = false;  // The records imply DPO. `with_fitted_seq_len` sets it.
};

struct DpoConfig {
  double beta = 0.1;
  std::optional<std::string> reference;
};

struct DistillConfig {
  std::optional<std::string> teacher;
  double temperature = 1;
  double share = 1;
};

struct ParallelConfig {
  std::optional<int> data;
  int zero = 0;
  int context = 1;
  int expert = 1;
  std::optional<Dispatch> dispatch;
  int pipeline = 1;
  PipelineOrder order = PipelineOrder::one_f_one_b;
  int chunks = 1;
  int tensor = 1;
  int grain = 64;
  bool sequence_parallel = false;
  DropoutSeeds dropout_seeds = DropoutSeeds::global;
  double recompute = 0;
  std::optional<bool> overlap;
  double timeout_s = 600;
};

struct TrainConfig {
  Index steps = 100;  // With `epochs`, `with_steps_for` sets it once the data is known.
  std::optional<double> epochs;
  int global_batch = 16;
  std::optional<int> micro_batch;
  Index seed = 0;
  std::string device = "auto";
  std::optional<DType> precision;
  std::optional<int> threads;
  bool deterministic = true;
  bool exact = false;
  bool fine_leaves = false;
  Index eval_every = 0;
  bool profile = false;
  std::optional<std::string> objective;
  double z_loss = 0;
  std::optional<double> balance_loss;
  std::optional<double> router_bias_rate;
  std::vector<std::string> sample_prompts;
};

struct CheckpointConfig {
  Index every = 0;
  double every_minutes = 10;
  int keep = 2;
  bool keep_best = false;
  bool background = true;
  bool allow_changed_data = false;
  bool allow_changed_model = false;
};

// Where a config's keys were given, so that a message can point there.
struct KeyPlaces {
  std::filesystem::path file;                              // Empty if there was none.
  std::map<std::string, std::string, std::less<>> places;  // Such as "gpt.yaml:14", by key.

  // How a message about `key` starts: "gpt.yaml:14: parallel.tensor.size".
  std::string name(std::string_view key) const;
  bool has(std::string_view key) const { return places.contains(key); }
  // Whether the command line gave `key`.
  bool overrides(std::string_view key) const;
};

// The `data` section as a run reads it.
struct DataSpec : DataConfig {
  Index seed = 0;           // Of shuffling and masking.
  bool may_change = false;  // `checkpoint.allow_changed_data`.
  KeyPlaces keys;
};

// What a user asks for. docs/config.md explains each key, and keys.cpp ties it to its member. A
// command hands down only its sections, or the specs that it makes of them.
struct Config {
  OriginSpec origin;
  ModelRequest model;
  std::vector<std::string> freeze;  // `model.freeze`, which goes to the schedule.
  LoraSettings lora;
  AttentionOptions attention;
  DataConfig data;
  ParallelConfig parallel;
  Yaml schedule;  // Null, a name or a list.
  TrainConfig train;
  DpoConfig dpo;
  DistillConfig distill;
  OptimizerSettings optimizer;
  std::optional<Index> decay_steps;  // Loading puts this, or else train.steps, in `optimizer`.
  CheckpointConfig checkpoint;
  std::optional<std::string> output;
  KeyPlaces keys;
};

// Reads `file`, unless it is empty, and then the overrides, each as "section.key=value".
// Checks every key by itself. What depends on the model or the ranks is checked later.
Config load_config(const std::filesystem::path& file, const std::vector<std::string>& overrides);

// The same for a command's positional arguments: at most one file, and any overrides.
Config load_config(const std::vector<std::string>& arguments);

// Turns `train.epochs` into steps, for data that has so many `samples`. A run that resumes has done
// some steps, which may have had another batch, and taken some samples.
Config with_steps_for(Config config, Index samples, Index steps_done = 0, Index samples_done = 0);

struct Setting {
  std::string key;
  std::string value;

  bool operator==(const Setting&) const = default;
};

// Every key with its value as one line of YAML, in the manual's order. train.steps is left out if
// train.epochs is set.
std::vector<Setting> settings_of(Config config);

// A complete config file. A key that is `auto` or `~` gets its entry in `outcomes` as a comment.
std::string config_text(const std::vector<Setting>& settings,
                        const std::map<std::string, std::string>& outcomes = {});

// Whether a setting leaves its value for the run to choose.
inline bool is_left_open(std::string_view value) { return value == "auto" || value == "~"; }

}  // namespace plait
