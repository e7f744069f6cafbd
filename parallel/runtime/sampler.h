#pragma once

#include <cstdint>

#include "parallel/runtime/executor.h"

namespace plait {

// Applied in this order, as in Transformers. kernel::Sample has the details.
struct Sampling {
  double temperature = 1;  // Divides the logits. 0 takes the likeliest token.
  Index top_k = 0;         // Keeps so many of the likeliest tokens. 0: all.
  double top_p = 1;        // Keeps the fewest of those that have this share of their probability.
  std::uint64_t seed = 0;
};

// Draws a token from each row of logits, on the device that holds them. A draw's randomness is a
// function of the seed, its text's number and its token's, so no layout changes it.
class Sampler {
 public:
  Sampler(Device& device, const Tensor& logits, const Sampling& sampling);

  // Puts the draws on the compute stream. Row r belongs to the text `first_text` + r.
  void start(Index first_text, Index token);
  // Once the stream has done them. Fails if the row's logits allow no draw.
  std::int32_t drawn(Index row) const;

 private:
  Device& device_;
  std::uint64_t key_;
  std::shared_ptr<void> uniforms_memory_;
  std::shared_ptr<void> ids_memory_;
  kernel::Sample kernel_;
  Mirror<double> uniforms_;
  Mirror<std::int32_t> ids_;
};

}  // namespace plait
