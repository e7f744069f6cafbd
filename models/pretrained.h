#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "core/dtype.h"
#include "core/parameter.h"
#include "data/hub/hub.h"
#include "models/description.h"
#include "models/kept_layers.h"
#include "models/side_files.h"

namespace plait {

// What `model.pretrained` names.
struct Pretrained {
  std::filesystem::path folder;  // A Hugging Face folder, or one checkpoint.
  bool is_checkpoint = false;
  ModelDescription model;
  bool untied_by_weights = false;  // config.json ties the head, but the weights hold another.
  // The text of a config.json that comes without weights. Its folder may be any.
  std::string architecture = {};
  // Of the PEFT folder that is laid over it. Its tokenizer and its end tokens count.
  std::filesystem::path adapter_folder = {};
  KeptLayers kept_layers = {};  // Of the folder's blocks. `model` describes only these.

  // Where its tokenizer and chat template are, if it has them.
  const std::filesystem::path& tokenizer_folder() const;
};

// `source` is a Hugging Face folder, a hub name, a checkpoint, or a run folder, which stands for
// its newest checkpoint. `qkv_groups` overrides how a CodeGen's weights are taken to be grouped.
// A hub model's config is checked before its weights are downloaded.
Pretrained find_pretrained(const std::string& source, std::optional<int> qkv_groups,
                           const std::vector<ModelType>& families, HubFiles files,
                           const Reporter& reporter = {});

// Only the `kept` blocks of a model that is still whole. A refusal starts with `subject`.
Pretrained cut(Pretrained whole, const KeptLayers& kept, const std::vector<ModelType>& families,
               std::string_view subject);

// With the adapter's tokenizer in place of the base's.
SideFiles side_files_of(const Pretrained& pretrained);

// As `find_pretrained`, for `model.architecture`: a config.json, or a folder or hub name that has
// one. Its weights are neither fetched nor read.
Pretrained find_architecture(const std::string& source, const std::vector<ModelType>& families,
                             HubFiles files, const Reporter& reporter = {});

struct StoredWeights {
  ParameterReader read;
  ParameterTypes types;
};

// Refuses unless every parameter is there, in its shape. Reads no values yet.
StoredWeights open_weights(const Pretrained& pretrained, const ModelType& family,
                           const std::vector<Parameter>& parameters, const Reporter& reporter);

// The same for a Hugging Face folder. Every parameter must have a name in the table, and the number
// that its block has in the folder.
StoredWeights open_hugging_face_weights(const Pretrained& pretrained, const HuggingFaceForm& names,
                                        const std::vector<Parameter>& parameters,
                                        const Reporter& reporter);

// Refuses a number of groups for any other family, and one that no model has.
void check_qkv_groups(std::optional<int> groups, const ModelType& family, std::string_view subject);

}  // namespace plait
