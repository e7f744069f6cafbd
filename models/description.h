#pragma once

// A model without its weights, as a checkpoint and as Hugging Face's config.json store it.

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "core/dtype.h"
#include "data/tokenizer/tokenizer.h"
#include "models/family.h"

namespace plait {

struct SpecialTokens {
  std::optional<TokenId> start;
  std::optional<TokenId> padding;
  std::vector<TokenId> end_of_text;
  std::vector<TokenId> trained_ends;       // What ended the texts that Plait trained it on.
  TokenRules rules = TokenRules::current;  // By which they became tokens.
};

struct ModelDescription {
  ModelConfig config;
  SpecialTokens tokens;
  int qkv_groups = standard_qkv_groups;  // Of a CodeGen folder's weights.
};

// The JSON object that a checkpoint's index keeps as CheckpointInfo::model.
std::string checkpoint_json(const ModelDescription& model);
// Refusals start with `source`.
ModelDescription parse_checkpoint_json(const std::string& text, const std::string& source,
                                       const std::vector<Family>& families);
TokenRules checkpoint_token_rules(const std::string& text, const std::string& source);

// Reads config.json as Transformers 4 and 5 write it. Refuses an option that Plait does not have.
ModelDescription parse_hugging_face_config(const std::string& text, const std::string& source,
                                           const std::vector<Family>& families);
// Refuses a model that Transformers' class for the family cannot express.
std::string hugging_face_config(const ModelDescription& model, DType type,
                                const std::vector<std::filesystem::path>& side_files,
                                const std::vector<Family>& families);

// The ids that the folder's generation_config.json stops at, if it has that file.
std::optional<std::vector<TokenId>> generation_stop_tokens(const std::filesystem::path& folder);

}  // namespace plait
