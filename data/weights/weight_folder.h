#pragma once

#include <filesystem>

#include "data/weights/stored_tensor.h"

namespace plait {

// Best first. Each may instead be sharded, with an index.
constexpr std::string_view weight_file_names[] = {"model.safetensors", "pytorch_model.bin"};

inline std::string index_of(std::string_view weight_file) {
  return std::string(weight_file) + ".index.json";
}

bool has_weight_files(const std::filesystem::path& folder);

// The tensors of a Hugging Face folder: model.safetensors or else pytorch_model.bin, as one file or
// as the shards that an index lists. Quantized ones are read as the values that they stand for.
StoredTensors open_weight_folder(const std::filesystem::path& folder);

}  // namespace plait
