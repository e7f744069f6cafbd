#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "parallel/program/decoding_shape.h"
#include "parallel/runtime/executor.h"
#include "parallel/runtime/sampler.h"

namespace plait {

using TokenIds = std::vector<std::int32_t>;

// The shape of a program that can add `new_tokens` to each of the prompts, of which none is empty.
// Long prompts are read in runs, about `prefill_rows` tokens of the whole batch at a time.
DecodingShape decoding_shape(std::span<const TokenIds> prompts, Index new_tokens,
                             Index prefill_rows = 2048);

// Feeds a decoding program. Each prompt has its own positions, so none is padded on the left and
// none sees another. Every call is collective over the tensor ranks.
class Generator {
 public:
  Generator(Executor& executor, const DecodingShape& shape, const Sampling& sampling);

  // Starts over with one prompt for each sample of the shape. The caches hold the first `cached`
  // tokens of each already.
  void read_prompts(std::span<const TokenIds> prompts, Index cached = 0);
  // Computes the logits of each sample's next token, and draws one. The numbers are a Sampler's.
  void predict(Index first_text, Index token);
  std::int32_t drawn(Index sample) const { return sampler_.drawn(sample); }
  // Copies them from the device.
  std::vector<float> logits(Index sample) const;
  // Appends a token to a sample. One that gets none stays as it is.
  void append(Index sample, std::int32_t id);

 private:
  void run(Routine routine, Index tokens);

  Executor& executor_;
  DecodingShape shape_;
  Mirror<std::int32_t> tokens_;
  Mirror<std::int32_t> positions_;
  Sampler sampler_;
};

}  // namespace plait
