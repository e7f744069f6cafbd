#pragma once

// What `generate` prints and saves.

#include <filesystem>
#include <string>
#include <vector>

#include "launcher/generation/generate.h"

namespace plait {

// The text of a prompt's new tokens. A reply is without the token that ends it.
std::string new_text(const Prompt& prompt, const TokenIds& ids, const Tokenizer& tokenizer);

// Shows texts on standard output: the first as it grows, and the others once they are whole. A
// reply is shown alone, and a continuation after its prompt.
class TextPrinter {
 public:
  TextPrinter(const Tokenizer& tokenizer, const std::vector<Prompt>& prompts)
      : tokenizer_(tokenizer), prompts_(prompts), decoder_(tokenizer, /*continues_prompt=*/false) {}

  // The first prompt's next token.
  void add(TokenId id);
  // Takes every prompt's new tokens.
  void finish(const std::vector<TokenIds>& ids);

 private:
  void start_text();
  void end_text();

  const Tokenizer& tokenizer_;
  const std::vector<Prompt>& prompts_;
  StreamDecoder decoder_;
  std::size_t prompt_ = 0;
  bool has_started_ = false;
};

// As JSON with the texts, or else only the speed and the memory, on standard error.
void report(const Generation& result, const std::vector<Prompt>& prompts,
            const Tokenizer& tokenizer, bool as_json);

// An earlier run's logits may be replaced, but no other file of the user's.
void require_room_for_logits(const std::filesystem::path& path);
// All logits wait in host memory until they are written.
void require_memory_for_logits(const std::vector<Prompt>& prompts, Index vocabulary);
// A safetensors matrix for each prompt.
void write_logits(const std::filesystem::path& path, const std::vector<std::vector<float>>& logits,
                  Index vocabulary);

}  // namespace plait
