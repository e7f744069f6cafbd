#pragma once

// Where a network's sizes and weights come from.

#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "models/lora/stored_lora.h"

namespace plait {

// A run whose base is another run's checkpoint keeps that under this name, since it may be pruned.
constexpr std::string_view kept_base_name = "base-checkpoint";

// The keys of these names under `model`. The first three are folders or hub names.
struct OriginSpec {
  std::optional<std::string> pretrained;  // It may name adapters too, which bring their base.
  std::optional<std::string> adapter;
  std::optional<std::string> architecture;
  std::optional<int> qkv_groups;
  std::optional<bool> tie_embeddings;  // For a folder whose weights contradict its config.json.
  KeptLayers keep_layers = {};
  std::string keep_layers_subject = "model.keep_layers";  // How a refusal of them starts.

  bool has_weights() const { return pretrained || adapter; }
};

struct ModelOrigin {
  // Gives the config, the special tokens and the tokenizer. None if all is fresh.
  std::optional<Pretrained> model;
  std::optional<StoredLora> lora;
  std::string base;  // The name of the weights apart from adapters. Empty: they are fresh.
  // The base of a PEFT folder as it is stored. That folder may resize it, or untie its head.
  std::optional<Pretrained> peft_base;
  std::optional<int> qkv_groups;  // As in the spec.
  // If keep_layers cuts a LoRA run: the run before the cut, whose hash is checked against its whole
  // base.
  std::shared_ptr<const ModelOrigin> uncut = {};

  bool has_weights() const { return model && model->architecture.empty(); }
};

// Downloads those `files` that a hub name lacks. A run that began with the same `keep_layers` has
// only those blocks already, and is not cut again.
ModelOrigin find_origin(const OriginSpec& spec, const std::vector<ModelType>& families,
                        HubFiles files, const Reporter& reporter = {});

// The weights apart from adapters, or none if they are fresh.
std::optional<Pretrained> find_base(const ModelOrigin& origin,
                                    const std::vector<ModelType>& families,
                                    const Reporter& reporter);

// As `local_folder`, for a name that may be a model's or an adapter's.
std::filesystem::path model_or_adapter_folder(const std::string& name, HubFiles files,
                                              const Reporter& reporter = {});

// A hash that tells a folder's weights from others, wherever the folder lies. It may be a Hugging
// Face folder, a PEFT folder, a checkpoint or a run. Never 0.
//
// A checkpoint's index has the checksums of all its values. Of other tensors this reads the name,
// the shape and 16 evenly spaced runs of 256 values, so that a large model takes under a second.
std::uint64_t identity_of(const std::filesystem::path& folder);

}  // namespace plait
