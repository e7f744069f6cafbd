#pragma once

#include <cstdint>
#include <functional>
#include <optional>

#include "data/dataset/blend.h"
#include "launcher/checkpoint/store.h"
#include "launcher/config/config.h"

namespace plait {

// Follows the lowest validation loss for `checkpoint.keep_best`, and keeps the link `best` on it.
// Between jobs, the checkpoints and that link are its only record, so it is right after any crash.
class BestCheckpoint {
 public:
  // Collective. Refuses `keep_best` without validation data.
  BestCheckpoint(bool is_kept, const KeyPlaces& keys, const std::optional<Blend>& validation,
                 const CheckpointStore& store, ProcessGroup& ranks);

  // Collective, before the first step. Finds the best of the earlier jobs. If that was validated on
  // other data, its loss compares with no new one, and `measure` gives its loss on this data.
  void recall(const std::function<double(const Checkpoint&)>& measure);

  // Takes each step's validation loss, if it has one. True if that step is now to be saved.
  bool note(std::optional<double> loss);
  // Adds what is known of the latest step.
  void describe(CheckpointInfo& info) const;

  // The rest is for the first rank.

  // Points `best` at what `recall` found, once the job may change the folder.
  void link_recalled() const;
  // Points it at a step that has been saved, and for which `note` was true.
  void link(Index step) const;
  // Points it at the best that is left, after checkpoints have been set aside.
  void link_best_left() const;

 private:
  struct Candidate {
    Index step = 0;
    double loss = 0;
  };

  std::optional<Candidate> search() const;
  void link(const std::optional<Candidate>& best) const;

  const CheckpointStore& store_;
  ProcessGroup& ranks_;
  bool is_kept_;
  std::uint64_t fingerprint_ = 0;
  std::optional<Candidate> measured_again_;
  std::optional<Candidate> recalled_;
  double lowest_;
  std::optional<double> latest_;
};

}  // namespace plait
