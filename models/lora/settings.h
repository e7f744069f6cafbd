#pragma once

#include <cmath>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "core/lora.h"

namespace plait {

enum class Quantization { none, nf4 };

// A config's `lora` section, or what stored adapters say of themselves.
struct LoraSettings {
  int rank = 0;                 // 0: no adapters.
  std::optional<double> alpha;  // Default: twice the rank.
  double dropout = 0;
  std::vector<std::string> targets;
  bool rank_stabilized = false;                // PEFT's use_rslora.
  std::vector<std::string> also_train = {};    // Modules that are trained whole.
  Quantization quantize = Quantization::none;  // Of the base.

  double alpha_or_default() const { return alpha.value_or(2.0 * rank); }
  double scale() const { return alpha_or_default() / (rank_stabilized ? std::sqrt(rank) : rank); }
};

// Where the frozen weights under a run's adapters come from.
struct BaseModel {
  std::string source;  // A hub name or an absolute path. Empty: they are fresh.
  std::optional<int> qkv_groups;
  std::uint64_t seed = 0;             // Of those that the source lacks.
  std::optional<std::uint64_t> hash;  // Of their values. PEFT's folders have none.
  std::vector<int> kept_layers = {};  // The source's blocks that it consists of. Empty: all.
};

struct TrainedLora {
  LoraSettings settings;
  BaseModel base;
  // What a checkpoint holds beside the adapters: rows of these tables, and whole weights.
  std::map<std::string, Range> added_ids = {};
  std::vector<OwnWeight> own_weights = {};
};

}  // namespace plait
