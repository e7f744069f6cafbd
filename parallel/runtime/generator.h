#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "parallel/program/program.h"
#include "parallel/runtime/executor.h"

namespace plait {

// Applied in this order, as in Transformers.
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

  // Puts the draws on the compute stream. Row r belongs to the text `texts[r]`.
  void start(std::span<const Index> texts, Index token);
  // Once the stream has done them. Fails if the row's logits allow no draw.
  std::int32_t drawn(Index row) const;
  bool has_drawn(Index row) const { return ids_.host()[row] != kernel::Sample::no_id; }

 private:
  Device& device_;
  std::uint64_t key_;
  std::shared_ptr<void> uniforms_memory_;
  std::shared_ptr<void> ids_memory_;
  kernel::Sample kernel_;
  Mirror<double> uniforms_;
  Mirror<std::int32_t> ids_;
};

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

  // Starts over with one prompt for each sample of the shape. Each begins with the first `cached`
  // tokens that its sample has had so far. Returns how many of those it did not read again: a
  // recurrent state cannot go back, so it serves only a prompt that goes on after all of them.
  Index read_prompts(std::span<const TokenIds> prompts, Index cached = 0);
  // Computes the logits of each sample's next token, and draws one. Sample s is the text
  // `texts[s]`.
  void predict(std::span<const Index> texts, Index token);
  // The same for consecutive texts.
  void predict(Index first_text, Index token);
  std::int32_t drawn(Index sample) const { return sampler_.drawn(sample); }
  bool has_drawn(Index sample) const { return sampler_.has_drawn(sample); }
  // Copies them from the device.
  std::vector<float> logits(Index sample) const;
  // Appends a token to a sample. One that gets none stays as it is.
  void append(Index sample, std::int32_t id);

 private:
  // Marks a row's token for a recurrent state, which must take each in once.
  void take_in(Index row, Index sample, bool is_of_the_text);
  void run(Routine routine, Index tokens);

  Executor& executor_;
  DecodingShape shape_;
  Mirror<std::int32_t> tokens_;
  Mirror<std::int32_t> positions_;
  std::optional<Mirror<std::int32_t>> recurrent_positions_;
  std::vector<Index> taken_in_;  // By sample: the tokens that are in its recurrent state.
  Sampler sampler_;
};

}  // namespace plait
