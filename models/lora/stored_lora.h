#pragma once

// Adapters that have been trained before: a PEFT folder, or a checkpoint of a LoRA run.

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "models/lora/sites.h"
#include "models/pretrained.h"

namespace plait {

struct StoredLora : TrainedLora {
  std::filesystem::path folder;
  bool is_checkpoint = false;
};

struct AdapterWeights {
  std::vector<AdapterSite> sites;
  ParameterReader read;  // Of their A and B.
};

// A model as `model.pretrained` and `model.adapter` name it.
struct AdaptedSource {
  // Gives the config, the special tokens and the tokenizer. None if all else is fresh.
  std::optional<Pretrained> model;
  std::optional<StoredLora> lora;
  std::string base;  // The name of the weights apart from adapters. Empty: they are fresh.
};

// Either may name adapters, which then bring their base with them.
AdaptedSource find_adapted(const std::optional<std::string>& pretrained,
                           const std::optional<std::string>& adapter, std::optional<int> qkv_groups,
                           const std::vector<ModelType>& families, HubFiles files,
                           const Progress& progress = {});

// The folder of `source.base`, or none for fresh weights. It is `source.model` itself, unless that
// is a LoRA run's checkpoint.
std::optional<Pretrained> find_base(const AdaptedSource& source,
                                    const std::vector<ModelType>& families,
                                    const Progress& progress = {});

// Those of the `sites` that it has adapters for. Refuses an adapter that fits none.
AdapterWeights open_adapters(const StoredLora& lora, const HuggingFaceForm& form,
                             const std::vector<AdapterSite>& sites);

}  // namespace plait
