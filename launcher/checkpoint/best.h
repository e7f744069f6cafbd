#pragma once

#include <cstdint>
#include <optional>

#include "data/dataset/blend.h"
#include "launcher/checkpoint/store.h"
#include "launcher/config/config.h"

namespace plait {

// Follows the lowest validation loss for `checkpoint.keep_best`. The checkpoints themselves are its
// only record, so it is right after any crash.
class BestCheckpoint {
 public:
  // Collective. Refuses `keep_best` without validation data.
  BestCheckpoint(const Config& config, const std::optional<Blend>& validation,
                 const CheckpointStore& store, ProcessGroup& ranks);

  // Takes each step's validation loss, if it has one. True if that step is now to be saved.
  bool note(std::optional<double> loss);
  // Adds what is known of the latest step.
  void describe(CheckpointInfo& info) const;
  // On the first rank, whenever checkpoints have come or gone.
  void link() const;

 private:
  const CheckpointStore& store_;
  bool is_kept_;
  std::uint64_t fingerprint_ = 0;
  double lowest_ = 0;
  std::optional<double> latest_;
};

}  // namespace plait
