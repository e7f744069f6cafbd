#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "models/lora/stored_lora.h"

namespace plait {

// A model with adapters, as PEFT is to load it.
struct PeftExport {
  const ModelType& family;
  const std::vector<Parameter>& parameters;  // Without LoRA's own.
  LoraSettings settings;
  AdapterWeights adapters;
  ParameterReader read;  // As `adapted` gives it.
  DType type = DType::f32;
  std::string base;  // What PEFT is to load them onto.
  bool base_is_multimodal = false;
};

// Writes the tensors and adapter_config.json into a folder that exists.
void write_peft_folder(const PeftExport& model, const std::filesystem::path& folder);

}  // namespace plait
