#pragma once

#include <functional>
#include <vector>

#include "data/tokenizer/tokenizer.h"
#include "launcher/generation/decoder.h"

namespace plait {

struct GenerationRequest {
  std::vector<TokenIds> prompts;
  Index max_new_tokens = 1;
  Sampling sampling;
  std::vector<TokenId> stop_tokens;  // A text ends after any of them.
  // Hears of each new token on the ranks that work on its prompt. May be empty.
  std::function<void(Index prompt, TokenId id)> listener;
  // The same for its logits, which otherwise stay on the device.
  std::function<void(Index prompt, std::span<const float> logits)> logits_listener;
};

struct Generation {
  std::vector<TokenIds> ids;  // The new ones of each prompt.
  double seconds = 0;         // From the first prompt token to the last new one.
  double prompt_seconds = 0;  // The part of that before the first decoding step.
  Index peak_memory_bytes = 0;
};

// Collective. Tensor ranks share the model, and data ranks share out the prompts. Every rank gets
// all the ids, with the slowest rank's times and the largest rank's memory.
Generation generate(const Inference& inference, const GenerationRequest& request);

// Collective. By prompt: a row of logits for each of its tokens. It serves an encoder too.
std::vector<std::vector<float>> logits_of_prompts(const Inference& inference,
                                                  const std::vector<TokenIds>& prompts);

}  // namespace plait
