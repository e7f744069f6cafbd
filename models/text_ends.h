#pragma once

// What ends a text: in training, in generation and in an export.

#include <filesystem>
#include <optional>
#include <vector>

#include "models/pretrained.h"

namespace plait {

struct TrainingTexts {
  std::vector<std::filesystem::path> files;  // `data.train`.
  std::optional<TokenId> end_of_text;        // `data.end_of_text`.
};

struct TextEnds {
  std::vector<TokenId> stop_tokens;     // Every id that ends a generated text.
  std::optional<TokenId> document_end;  // The id that ends a document in training.
};

// Also adds the id that ends these texts' documents to `tokens`, so that checkpoints record it.
TextEnds settle_text_ends(const TrainingTexts& texts, const std::optional<Pretrained>& pretrained,
                          const Tokenizer& tokenizer, SpecialTokens& tokens);

// The model's special tokens, with whatever ended a text in training among the ends.
SpecialTokens tokens_to_export(const Pretrained& pretrained);

// Makes generation_config.json, if there is one, stop at these ids too.
void add_stop_tokens(SideFiles& files, const std::vector<TokenId>& ids);

}  // namespace plait
