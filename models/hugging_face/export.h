#pragma once

#include <filesystem>
#include <vector>

#include "models/pretrained.h"

namespace plait {

// Writes a Hugging Face folder, a few megabytes at a time. `folder` must be new or empty.
// Weights of more than `shard_bytes` are split among files.
void export_model(const ModelDescription& model, const StoredWeights& weights,
                  const std::vector<std::filesystem::path>& side_files,
                  const std::vector<ModelType>& families, const std::filesystem::path& folder,
                  Index shard_bytes = 5'000'000'000);

// Refuses a folder that holds anything.
void make_empty_folder(const std::filesystem::path& folder);

}  // namespace plait
