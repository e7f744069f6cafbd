#include "launcher/generation/text_printer.h"

#include <algorithm>
#include <cstdio>
#include <utility>

#include <fmt/core.h>

namespace plait {

void TextPrinter::add(TokenId id) {
  if (!std::exchange(has_started_, true)) {
    if (request_.prompts.size() > 1) fmt::print("--- {} ---\n", prompt_ + 1);
    const TokenIds& prompt = request_.prompts[prompt_];
    const bool skips_start = prompt.front() == tokenizer_.traits().start_token;
    const std::size_t first = shows_prompts_ ? (skips_start ? 1 : 0) : prompt.size();
    for (const TokenId known : std::span(prompt).subspan(first)) show(known);
  }
  if (std::ranges::count(request_.stop_tokens, id) == 0) show(id);
  std::fflush(stdout);
}

void TextPrinter::finish(const std::vector<TokenIds>& ids) {
  end_text();
  for (prompt_ = 1; prompt_ < ids.size(); ++prompt_) {
    for (const TokenId id : ids[prompt_]) add(id);
    end_text();
  }
  std::fflush(stdout);
}

void TextPrinter::show(TokenId id) { fmt::print("{}", decoder_.push(id)); }

void TextPrinter::end_text() {
  fmt::print("{}\n", decoder_.finish());
  decoder_ = StreamDecoder(tokenizer_, !shows_prompts_);
  has_started_ = false;
}

}  // namespace plait
