#pragma once

// Masked language modelling (MLM), as in BERT and RoBERTa. The loss is on 15% of the tokens. Of
// those, the model sees 80% as the mask token, 10% as a random token, and 10% as they are.

#include <cstdint>
#include <span>
#include <string_view>

#include "data/tokenizer/tokenizer.h"

namespace plait {

// Decides which tokens count and what the model sees of them. Each decision is a function of the
// key, the sample's position and the token's column, so any rank can make any of them.
struct Masking {
  TokenId start = 0;  // Opens every sample.
  TokenId end = 0;    // Closes it.
  TokenId mask = 0;
  Index vocabulary = 0;  // Random tokens are drawn from the ids below this.
  std::uint64_t key = 0;

  // All three are [seq_len]. On entry, `targets` and the loss mask `weights` hold the text in all
  // columns but the first and last. This puts the start and end tokens there, fills `inputs`, and
  // zeroes the weight of every token that is not chosen.
  void apply(Index position, std::span<TokenId> inputs, std::span<TokenId> targets,
             std::span<float> weights) const;
  // How many tokens `apply` chooses in a sample of `seq_len`.
  Index chosen_tokens(Index position, Index seq_len) const;
};

// The start and end tokens take this many places of a sample.
constexpr Index masked_frame_tokens = 2;

// Refuses a tokenizer that lacks one of the three tokens, in a message that calls it `name`.
Masking masking_for(const Tokenizer::Traits& tokenizer, std::string_view name, std::uint64_t key);

}  // namespace plait
