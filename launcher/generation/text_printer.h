#pragma once

#include <vector>

#include "launcher/generation/generate.h"

namespace plait {

// Shows texts on standard output: the first as it grows, and the others once they are whole.
class TextPrinter {
 public:
  TextPrinter(const Tokenizer& tokenizer, const GenerationRequest& request, bool shows_prompts)
      : tokenizer_(tokenizer),
        request_(request),
        shows_prompts_(shows_prompts),
        decoder_(tokenizer, !shows_prompts) {}

  // The first prompt's next token.
  void add(TokenId id);
  // Takes every prompt's new tokens.
  void finish(const std::vector<TokenIds>& ids);

 private:
  void show(TokenId id);
  void end_text();

  const Tokenizer& tokenizer_;
  const GenerationRequest& request_;
  bool shows_prompts_;
  StreamDecoder decoder_;
  std::size_t prompt_ = 0;
  bool has_started_ = false;
};

}  // namespace plait
