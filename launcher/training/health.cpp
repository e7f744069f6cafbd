#include "launcher/training/health.h"

#include <cmath>

#include <fmt/format.h>

namespace plait {
namespace {

// A run whose gradient is not finite for this many steps in a row will not recover by itself.
constexpr int max_skipped_steps = 5;

// The spikes that runs recover from stay near the loss of guessing.
constexpr double insane_factor = 10;

}  // namespace

Health::Health(Index vocabulary) : loss_of_guessing_(std::log(std::max<Index>(2, vocabulary))) {}

bool Health::is_sane(double loss) const {
  return loss <= insane_factor * std::max(loss_of_guessing_, first_loss_.value_or(0));
}

void Health::recall(Index step, double loss, bool skipped) {
  if (!first_loss_ && std::isfinite(loss)) first_loss_ = loss;
  is_well_ = !skipped && is_sane(loss);
  if (is_well_) last_healthy_step_ = step;
}

void Health::note(Index step, double loss, bool skipped) {
  recall(step, loss, skipped);
  skipped_in_a_row_ = skipped ? skipped_in_a_row_ + 1 : 0;
  skipped_steps_ = {skipped_in_a_row_ > 1 ? skipped_steps_.begin : step, step + 1};
}

void Health::note_final(double loss) {
  is_well_ = is_sane(loss);
  if (!is_well_) insane_final_loss_ = loss;
}

std::optional<std::string> Health::divergence() const {
  if (skipped_in_a_row_ >= max_skipped_steps) {
    return fmt::format("The gradient was not finite in steps {} to {}.", skipped_steps_.begin,
                       skipped_steps_.end - 1);
  }
  if (!insane_final_loss_) return std::nullopt;
  if (!std::isfinite(*insane_final_loss_)) return "After the last step the loss is not finite.";
  return fmt::format("After the last step the loss is {:.3g}, where guessing gives {:.3g}.",
                     *insane_final_loss_, loss_of_guessing_);
}

}  // namespace plait
