#pragma once

#include <vector>

#include "launcher/generation/batches.h"
#include "launcher/generation/decoder.h"

namespace plait {

struct Generation {
  std::vector<TokenIds> ids;  // The new ones of each prompt.
  double seconds = 0;         // From the first prompt token to the last new one.
  double prompt_seconds = 0;  // The part of that spent on reading the prompts.
  Index peak_memory_bytes = 0;
};

// Collective. Tensor ranks share the model, and data ranks share out the prompts, which they decode
// in batches that fit. Every rank gets all the ids, with the slowest rank's times and the largest
// rank's memory.
Generation generate(const Inference& inference, const GenerationRequest& request);

// Collective. By prompt: a row of logits for each of its tokens. It serves an encoder too.
std::vector<std::vector<float>> logits_of_prompts(const Inference& inference,
                                                  const std::vector<Prompt>& prompts);

}  // namespace plait
