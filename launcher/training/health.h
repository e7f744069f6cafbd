#pragma once

#include <optional>
#include <string>

#include "core/range.h"

namespace plait {

// Tells a diverged run from one that has met a bad batch. A step is healthy if its gradient is
// finite and its loss is sane, which shows that the weights before it were still good.
class Health {
 public:
  explicit Health(Index vocabulary);

  // Takes the steps of earlier jobs, in order.
  void recall(Index step, double loss, bool skipped);
  // For a run that has no record of `step`, so that nothing speaks against the steps before.
  void trust_until(Index step) { last_healthy_step_ = step; }

  // Takes each step of this job in which a token counts.
  void note(Index step, double loss, bool skipped);
  // Takes the loss of the weights that the last step has left.
  void note_final(double loss);

  // Whether the last step, or the final loss, was healthy.
  bool is_well() const { return is_well_; }
  // Every checkpoint before this step is good.
  Index last_healthy_step() const { return last_healthy_step_; }
  // Why the run cannot recover, as a sentence.
  std::optional<std::string> divergence() const;

 private:
  bool is_sane(double loss) const;

  double loss_of_guessing_;
  std::optional<double> first_loss_;
  std::optional<double> insane_final_loss_;
  bool is_well_ = true;
  Index last_healthy_step_ = 0;
  int skipped_in_a_row_ = 0;
  Range skipped_steps_;
};

}  // namespace plait
