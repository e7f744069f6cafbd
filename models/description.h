#pragma once

// A model without its weights, and how a checkpoint stores that.

#include <optional>
#include <string>
#include <vector>

#include "data/tokenizer/tokenizer.h"
#include "models/family.h"
#include "models/hugging_face/names.h"
#include "models/lora/settings.h"

namespace plait {

struct SpecialTokens {
  std::optional<TokenId> start;
  std::optional<TokenId> padding;
  std::vector<TokenId> end_of_text;
  std::vector<TokenId> trained_ends;  // What ended the texts that Plait trained it on.
};

struct ModelDescription {
  ModelConfig config;
  SpecialTokens tokens;
  int qkv_groups = standard_qkv_groups;  // Of a CodeGen folder's weights.
  // The first module that a schedule's `replace` made compute something else than `config` says.
  std::string replaced_module;
  // Of a checkpoint: the frozen matrices that a 16-bit type holds whole.
  ParameterTypes half_types;
  std::optional<TrainedLora> lora;  // Of a checkpoint that holds adapters and nothing else.
  bool is_multimodal = false;       // Of a folder, whose text model this is.
  DType stated_type = DType::f32;   // Of a folder: what its config.json says of its weights.
};

// The JSON object that a checkpoint's index keeps as CheckpointInfo::model.
std::string checkpoint_json(const ModelDescription& model);
// Refusals start with `source`.
ModelDescription parse_checkpoint_json(const std::string& text, const std::string& source,
                                       const std::vector<ModelType>& families);

}  // namespace plait
