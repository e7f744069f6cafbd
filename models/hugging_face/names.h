#pragma once

// How Transformers names and lays out a family. The same tables drive loading and export.

#include <string>
#include <vector>

#include "core/parameter.h"

namespace plait {

// A key of config.json.
struct ConfigKey {
  std::string key;
  // The field of ModelConfig that it sets. Empty: an option that Plait does not have, which must
  // keep its default.
  std::string field;
  std::string omitted;  // Transformers' default, as JSON. null: derived from the other sizes.
};

// How a module's weight is arranged in the file.
enum class Packing {
  plain,       // As in Plait. With several names, one for each of the parameter's parts.
  transposed,  // A row per input feature.
  per_head,    // Each head's query, key and value together, unless key-value heads are shared.
  grouped,     // Runs of consecutive heads, each as its queries, values and keys.
};

struct StoredModule {
  std::string path;                // Plait's. A * stands for the number of the block.
  std::vector<std::string> names;  // Transformers'.
  Packing packing = Packing::plain;
};

struct HuggingFaceNames {
  std::string architecture;  // "GPT2LMHeadModel".
  std::string prefix;        // Before every name but the head's. Older files leave it out.
  std::vector<ConfigKey> keys;
  std::vector<StoredModule> modules;  // All but the head, which is always `lm_head`.
};

// The only grouping of a Packing::grouped weight that Transformers can run.
constexpr int standard_qkv_groups = 4;

// A run of a parameter's output features that a stored tensor holds in the same order.
struct StoredRun {
  Range features;
  Index stored_begin = 0;
};

// A tensor of a Hugging Face folder, and which of one parameter's features it holds.
struct StoredPart {
  std::string name;  // With the prefix.
  std::vector<Index> shape;
  bool transposed = false;
  std::vector<StoredRun> runs;
};

// The tensors that together hold `parameter`.
std::vector<StoredPart> stored_parts(const HuggingFaceNames& names, const Parameter& parameter,
                                     int qkv_groups);

}  // namespace plait
