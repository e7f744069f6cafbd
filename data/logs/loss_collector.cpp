#include "data/logs/loss_collector.h"

#include <algorithm>
#include <cmath>

#include "core/error.h"

namespace plait {
namespace {

double rounding_of(const std::vector<LoggedLoss>& losses) {
  for (int decimals = 3; decimals <= 7; ++decimals) {
    const double scale = std::pow(10, decimals);
    const auto has_more = [&](const LoggedLoss& entry) {
      return std::abs(entry.loss * scale - std::round(entry.loss * scale)) > 1e-6;
    };
    if (std::none_of(losses.begin(), losses.end(), has_more)) return 0.5 / scale;
  }
  return 0;
}

}  // namespace

void LossCollector::add(const LoggedLoss& entry, std::string_view place) {
  if (entry.step < 0) refuse("{}: the step is {}. A step cannot be negative.", place, entry.step);
  const double known = losses_.emplace(entry.step, entry).first->second.loss;
  if (known != entry.loss && !(std::isnan(known) && std::isnan(entry.loss))) {
    refuse("{}: step {} has the loss {} here, and {} earlier. Keep one run's rows.", place,
           entry.step, entry.loss, known);
  }
  check_size();
}

void LossCollector::add_validation(Index step, double loss) {
  if (step >= 0) validation_.emplace(step, loss);
  check_size();
}

LossLog LossCollector::finish() const {
  if (!has_losses()) refuse("{}: has no step with a training loss. Is it the right file?", file_);
  LossLog log;
  for (const auto& [step, entry] : losses_) log.losses.push_back(entry);
  for (const auto& [step, loss] : validation_) log.validation.push_back({step, loss});
  log.rounding = rounding_of(log.losses);
  return log;
}

void LossCollector::check_size() const {
  if (std::max(std::ssize(losses_), std::ssize(validation_)) > max_log_steps) {
    refuse("{}: has over {} steps.", file_, max_log_steps);
  }
}

void average_since_previous(std::vector<LoggedLoss>& losses) {
  Index previous = 0;
  for (LoggedLoss& entry : losses) {
    entry.steps_averaged = std::max<Index>(1, entry.step - previous);
    previous = entry.step;
  }
  if (losses.size() < 2) return;
  losses[0].steps_averaged = std::min(losses[0].steps_averaged, losses[1].steps_averaged);
}

}  // namespace plait
