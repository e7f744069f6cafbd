#pragma once

#include <cstdint>
#include <optional>
#include <span>

#include "parallel/runtime/executor.h"

namespace plait {

// One data rank's samples, whole and side by side. Places that they leave over count for nothing.
struct LocalBatch {
  std::span<const std::int32_t> tokens;
  std::span<const std::int32_t> targets;
  std::span<const float> weights;  // 1 where a token counts in the loss, and else 0.
  // Within each token's document, so that 0 starts one. For a program that has input::documents.
  std::span<const std::int32_t> positions;
  // By sample: the tokens before its padding. Empty: none has any.
  std::span<const std::int32_t> lengths;
};

// Fills the inputs of a training or evaluation program with this rank's part of a batch.
class Feeder {
 public:
  Feeder(Executor& executor, Index sequence);

  // This rank's places in the global batch, padding included.
  Range places() const { return places_; }

  // Collective. A token that counts has the weight `token_weight` in the loss.
  void feed(const LocalBatch& batch, float token_weight) const;
  // What only training reads. A sample has the weight `sample_weight` in the balance loss.
  void feed_samples(const LocalBatch& batch, double sample_weight) const;
  void feed_dropout_origins(Index step) const;

 private:
  const Ports& ports() const { return executor_.program().ports; }
  void feed_documents(std::span<const std::int32_t> positions) const;
  void feed_counted_tokens() const;

  Executor& executor_;
  Index sequence_;
  Range own_;  // This rank's positions in each sample.
  Range places_;
  Mirror<std::int32_t> tokens_;
  Mirror<std::int32_t> targets_;
  Mirror<float> weights_;
  Mirror<std::int32_t> positions_;
  // These are for inputs that not every program has.
  std::optional<Mirror<std::int32_t>> documents_;
  std::optional<Mirror<std::int32_t>> counted_tokens_;
  std::optional<Mirror<std::int32_t>> counted_numbers_;
  std::optional<Mirror<std::int32_t>> dropout_origins_;
  std::optional<Mirror<std::int32_t>> samples_;
  std::optional<Mirror<float>> balance_weights_;
};

}  // namespace plait
