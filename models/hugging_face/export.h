#pragma once

#include <filesystem>
#include <optional>
#include <vector>

#include "models/pretrained.h"

namespace plait {

// What an export starts from, beside the weights.
struct ExportSource {
  SideFiles files;  // Without a config.json among them, that is written afresh.
  std::filesystem::path tokenizer_folder = {};  // Where the model has read its tokenizer from.
  bool has_same_types = false;                  // The weights are stored as the source's were.
  // The folder of a multimodal source, whose other parts the export then has too.
  std::optional<std::filesystem::path> whole_model = {};
};

// Writes a Hugging Face folder, a few megabytes at a time: the source's files, changed only where
// the model now differs from them. `folder` must be new or empty. Weights of more than
// `shard_bytes` are split among files.
void export_model(const ModelDescription& model, const StoredWeights& weights, ExportSource source,
                  const std::vector<ModelType>& families, const std::filesystem::path& folder,
                  Index shard_bytes = 5'000'000'000);

// Refuses a folder that holds anything.
void make_empty_folder(const std::filesystem::path& folder);

}  // namespace plait
