#pragma once

// The folders in which Hugging Face's PEFT keeps a LoRA adapter, and their adapter_config.json.

#include <filesystem>
#include <string_view>

#include "data/weights/stored_tensor.h"
#include "models/lora/stored_lora.h"

namespace plait {

constexpr std::string_view peft_config_name = "adapter_config.json";
constexpr std::string_view peft_weights_name = "adapter_model.safetensors";

bool is_peft_folder(const std::filesystem::path& folder);

// Refuses, by its name, each option that would change the result and that Plait lacks. The
// settings' `also_train` is its modules_to_save.
StoredLora read_peft_config(const std::filesystem::path& folder);

// Under the names that the file gives them.
StoredTensors open_peft_tensors(const std::filesystem::path& folder);

}  // namespace plait
