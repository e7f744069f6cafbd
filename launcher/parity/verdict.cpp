#include "launcher/parity/verdict.h"

#include <algorithm>
#include <cmath>
#include <limits>

namespace plait {
namespace {

// Rounding builds up slowly, and a fault comes at once. So a sudden rise marks the module even if
// the difference outgrows the tolerance only in a later one.
const ActivationDifference* first_fault(const std::vector<ActivationDifference>& differences,
                                        double tolerance) {
  constexpr double sudden = 10;
  double so_far = 0;
  for (const ActivationDifference& difference : differences) {
    if (difference.relative > std::min(tolerance, std::max(tolerance / sudden, sudden * so_far)))
      return &difference;
    so_far = std::max(so_far, difference.relative);
  }
  return nullptr;
}

}  // namespace

double Pair::difference() const {
  return std::isfinite(run - baseline) ? std::abs(run - baseline)
                                       : std::numeric_limits<double>::infinity();
}

std::vector<GradientDifference> Verdict::faulty_gradients() const {
  std::vector<GradientDifference> faulty = gradients;
  std::erase_if(faulty, [&](const auto& tensor) { return tensor.relative <= gradient_tolerance; });
  return faulty;
}

std::optional<Index> Verdict::first_step() const {
  const auto differs = [&](const auto& value) { return value.relative > gradient_tolerance; };
  const bool tensors_differ =
      !faulty_gradients().empty() || std::ranges::any_of(activations.values, differs);
  for (const StepComparison& step : steps) {
    if (!step.agrees() || (tensors_differ && step.step == gradient_step)) return step.step;
  }
  return std::nullopt;
}

std::optional<Blame> Verdict::blame() const {
  const std::optional<Index> step = first_step();
  if (!step || gradients.empty()) return std::nullopt;
  if (const auto* value = first_fault(activations.values, gradient_tolerance))
    return Blame{value->module, true};
  if (!steps[*step - 1].loss.agrees()) return Blame{head, true};
  if (const auto* gradient = first_fault(activations.gradients, gradient_tolerance))
    return Blame{gradient->module};
  // What goes wrong only in a parameter's gradient reaches no other module.
  const std::vector<GradientDifference> faulty = faulty_gradients();
  const std::string& parameter =
      faulty.empty()
          ? std::ranges::max_element(gradients, {}, &GradientDifference::relative)->parameter
          : faulty[0].parameter;
  return Blame{parameter.substr(0, parameter.rfind('.'))};
}

double Verdict::max_loss_difference() const {
  double largest = 0;
  for (const StepComparison& step : steps) largest = std::max(largest, step.loss.difference());
  return largest;
}

}  // namespace plait
