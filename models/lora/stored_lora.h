#pragma once

// Adapters that have been trained before: a PEFT folder, or a checkpoint of a LoRA run.

#include <filesystem>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "models/lora/sites.h"
#include "models/pretrained.h"

namespace plait {

struct StoredLora : TrainedLora {
  std::filesystem::path folder;
  bool is_checkpoint = false;
  // A PEFT folder's trainable_token_indices, by the end of a module's name. "" is the embedding.
  std::map<std::string, std::vector<Index>> token_indices = {};
  std::vector<std::string> target_parameters = {};  // Its ends of the names of experts' stacks.
  KeptLayers kept_layers = {};                      // The blocks of `folder` whose adapters count.
};

// The adapters of the kept blocks alone. The base's hash is dropped, since it covers all blocks.
StoredLora cut(const StoredLora& whole, const KeptLayers& kept);

// All that LoRA adds to a base, or puts in place of its weights.
struct AdapterWeights {
  std::vector<AdapterSite> sites;
  std::vector<AddedRows> added_rows = {};
  std::vector<OwnWeight> own_weights = {};
  std::set<std::string> stored = {};  // The parameters that `read` has. Others start fresh.
  ParameterReader read = {};
  // PEFT stores a token's whole row, where Plait stores its difference from the base's row.
  bool stores_whole_rows = false;
  // The name of a trained tensor in a part that Plait does not run, such as a vision tower.
  std::string unused_tensor = {};

  // Whether the table's rows can change without added rows.
  bool trains(const std::string& table) const;
  // Gives rows for `ids` to each table that has no way yet to learn them.
  void add_rows(Range ids, const HuggingFaceForm& form, const std::vector<Parameter>& parameters);
};

// Whether it is a PEFT folder, a LoRA run, or a checkpoint of one.
bool holds_adapters(const std::filesystem::path& folder);
// The base's folder, if it is a checkpoint.
std::optional<std::filesystem::path> base_checkpoint(const BaseModel& base);

// What it has for a model of these `parameters`, whose `sites` can take adapters. Refuses a tensor
// that fits nothing.
AdapterWeights open_adapters(const StoredLora& lora, const HuggingFaceForm& form,
                             const std::vector<Parameter>& parameters,
                             const std::vector<AdapterSite>& sites);

}  // namespace plait
