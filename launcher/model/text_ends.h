#pragma once

// What ends a text: in training, in generation and in an export.

#include <filesystem>
#include <optional>
#include <vector>

#include "launcher/model/model.h"
#include "launcher/model/pretrained.h"

namespace plait {

// Gives the model its stop tokens and the end of its documents, which its checkpoints then record.
void settle_text_ends(const Config& config, const std::optional<Pretrained>& pretrained,
                      Model& model);

// The model's special tokens, with whatever ended a text in training among the ends.
SpecialTokens tokens_to_export(const Pretrained& pretrained);

// Makes the folder's generation_config.json, if it has one, stop at these ids too.
void add_stop_tokens(const std::filesystem::path& folder, const std::vector<TokenId>& ids);

}  // namespace plait
