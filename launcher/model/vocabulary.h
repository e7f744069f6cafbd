#pragma once

// How text becomes token ids. Several networks can share one vocabulary.

#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "data/chat/chat_template.h"
#include "models/origin.h"
#include "models/text_ends.h"

namespace plait {

// The keys of these names under `data`.
struct VocabularySpec {
  std::optional<std::string> tokenizer;  // Default: the origin's, or else bytes.
  std::optional<std::string> chat_template;
  std::string template_variables = "{}";
  TrainingTexts texts;
  std::optional<int> model_vocab;  // `model.vocab`.
};

struct Vocabulary {
  VocabularySpec spec;
  std::shared_ptr<const Tokenizer> tokenizer;
  int size = 0;  // The ids that a network must have rows for. 0: it may have any number.
  std::filesystem::path folder;  // Of the tokenizer and its chat template. Empty for bytes.
  std::vector<std::filesystem::path> files;  // The tokenizer's.
  bool keeps_origins_ids = true;  // Otherwise the origin's special ids are another tokenizer's.
  SpecialTokens tokens;
  TextEnds ends;

  // What an empty prompt stands for: the start of a document.
  std::optional<TokenId> first_token() const {
    if (tokens.start) return tokens.start;
    if (ends.document_end || ends.stop_tokens.empty()) return ends.document_end;
    return ends.stop_tokens.front();
  }

  // Reads the spec's, or else the tokenizer's. If there is none, the refusal says how to give one.
  std::shared_ptr<const ChatTemplate> chat_template() const;
};

Vocabulary load_vocabulary(const VocabularySpec& spec, const ModelOrigin& origin,
                           const Reporter& reporter = {});

// The files that go wherever the weights go, as a checkpoint is to have them.
SideFiles side_files_of(const ModelOrigin& origin, const Vocabulary& vocabulary);

}  // namespace plait
