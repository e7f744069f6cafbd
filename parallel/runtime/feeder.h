#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "parallel/runtime/executor.h"

namespace plait {

// One data rank's samples, whole and side by side. Places that they leave over count for nothing.
struct LocalBatch {
  std::span<const std::int32_t> tokens;
  std::span<const std::int32_t> targets;
  std::span<const float> weights;  // The loss mask: 1 where a token counts, and else 0.
  // Within each token's document, for a program that has input::documents. One starts at 0, or if
  // it is a rejected answer at the length of the prompt that it shares.
  std::span<const std::int32_t> positions;
  // By sample: the tokens before its padding. Empty: none has any.
  std::span<const std::int32_t> lengths;
  // By token: 1 in a preference pair's chosen document, and -1 in its rejected one, which follows.
  // Empty: each document is a record of its own.
  std::span<const std::int8_t> preferences;
  // [tokens, Graph::referenced]: a record's values under the reference, at its first token.
  std::span<const float> references;
};

// What a program's scores come to in one record: its row, or the sum over its counted tokens.
struct RecordScores {
  Index sample = 0;            // In the global batch.
  Index tokens = 0;            // Those that count.
  std::vector<double> values;  // By Ports::scores.
};

// What each counted token, each record and each sample weighs in the means over them.
struct MeanWeights {
  float token = 1;
  float record = 1;
  double sample = 1;
};

// Fills the inputs of a training or evaluation program with this rank's part of a batch.
class Feeder {
 public:
  Feeder(Executor& executor, Index sequence);

  // This rank's samples of the global batch, padding included.
  Range samples() const { return samples_; }

  // Keeps a view of the batch, which must stay valid through `records`, `feed` and `read_scores`.
  void load(const LocalBatch& batch);
  Index records() const;
  // Collective. `step` keys the dropout masks.
  void feed(const MeanWeights& weights, Index step) const;
  // Collective. Of this rank's samples, in their order, once an evaluation has run.
  std::vector<RecordScores> read_scores() const;

 private:
  // A place is a token's index in this rank's whole samples. These are places too.
  struct Bounds {
    std::int32_t document_begin = 0;
    std::int32_t document_end = 0;
    std::int32_t record_begin = -1;  // -1 in padding.
    std::int32_t shared_prompt = 0;  // The record's first tokens that a rejected answer sees too.
    bool is_rejected = false;
  };

  const Ports& ports() const { return executor_.program().ports; }
  Index length_of(Index sample) const;
  void fill(const Input& input, std::span<std::int32_t> out, const MeanWeights& weights,
            Index step) const;
  // Writes value_at(sample, place) for each of the input's rows.
  template <class ValueAt>
  void fill_rows(const Input& input, std::span<std::int32_t> out, const ValueAt& value_at) const;
  void fill_documents(const Input& input, std::span<std::int32_t> out) const;
  void fill_row_indices(const Input& input, std::span<std::int32_t> out) const;
  // By place, with the features added up.
  std::vector<float> whole_score(const Ports::Feed& port) const;
  void number_counted_tokens(const Input& input, std::span<std::int32_t> out) const;

  Executor& executor_;
  Index sequence_;
  Index micro_batch_;  // In samples.
  Range samples_;
  std::vector<Mirror<std::int32_t>> mirrors_;  // By input. Those of floats hold their bits.
  LocalBatch batch_;
  std::vector<Bounds> bounds_;  // By place.
};

}  // namespace plait
