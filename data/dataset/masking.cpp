#include "data/dataset/masking.h"

#include <optional>

#include "core/error.h"
#include "core/random.h"

namespace plait {
namespace {

// Users' loss curves depend on every bit of these two.
RandomBits draw(std::uint64_t key, Index position, Index column) {
  return philox(mix(key, position), {{static_cast<std::uint32_t>(column), 0, 0, 0}});
}

// A number below `count`, from 32 random bits.
Index below(Index count, std::uint32_t bits) { return (count * bits) >> 32; }

bool is_chosen(const RandomBits& bits) { return below(100, bits.word[0]) < 15; }

}  // namespace

void Masking::apply(Index position, std::span<TokenId> inputs, std::span<TokenId> targets,
                    std::span<float> weights) const {
  inputs.front() = targets.front() = start;
  inputs.back() = targets.back() = end;
  weights.front() = weights.back() = 0;
  for (Index column = 1; column + 1 < std::ssize(inputs); ++column) {
    const RandomBits bits = draw(key, position, column);
    if (!is_chosen(bits)) weights[column] = 0;
    const Index percentile = below(100, bits.word[1]);
    if (weights[column] == 0 || percentile >= 90) {
      inputs[column] = targets[column];
    } else if (percentile >= 80) {
      inputs[column] = static_cast<TokenId>(below(vocabulary, bits.word[2]));
    } else {
      inputs[column] = mask;
    }
  }
}

Index Masking::chosen_tokens(Index position, Index seq_len) const {
  Index count = 0;
  for (Index column = 1; column + 1 < seq_len; ++column) {
    count += is_chosen(draw(key, position, column)) ? 1 : 0;
  }
  return count;
}

Masking masking_for(const Tokenizer::Traits& tokenizer, std::string_view name, std::uint64_t key) {
  const auto required = [&](std::optional<TokenId> id, const char* kind, const char* config_key) {
    if (id) return *id;
    refuse(
        "{} has no {} token, which the masked objective needs. Use a tokenizer that has one, such "
        "as FacebookAI/roberta-base{}.",
        name, kind,
        tokenizer.is_bytes
            ? ""
            : fmt::format(", or name one as \"{}\" in tokenizer_config.json", config_key));
  };
  const TokenId mask = required(tokenizer.mask_token, "mask", "mask_token");
  return {.start = required(tokenizer.start_of_text, "start", "bos_token"),
          .end = required(tokenizer.end_of_text, "end", "eos_token"),
          .mask = mask,
          .vocabulary = tokenizer.vocabulary_size,
          .key = key};
}

}  // namespace plait
