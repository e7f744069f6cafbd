#pragma once

// The folders in which Hugging Face's PEFT keeps a LoRA adapter.

#include <filesystem>
#include <string_view>

#include "models/lora/stored_lora.h"

namespace plait {

constexpr std::string_view peft_config_name = "adapter_config.json";

bool is_peft_folder(const std::filesystem::path& folder);

// Refuses, by its name, each option that would change the result and that Plait lacks.
StoredLora read_peft_config(const std::filesystem::path& folder);

// The tensors alone say which layers have adapters, so every way to choose layers is honoured.
AdapterWeights open_peft_adapters(const StoredLora& lora, const HuggingFaceForm& form,
                                  std::vector<AdapterSite> sites);

// Writes into a folder that exists. `base` is what PEFT is to load the adapters onto.
void write_peft_folder(const std::filesystem::path& folder, const LoraSettings& settings,
                       const std::string& base, bool is_causal, const AdapterWeights& weights,
                       DType type);

}  // namespace plait
