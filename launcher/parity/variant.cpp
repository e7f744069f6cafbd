#include "launcher/parity/variant.h"

#include <optional>

#include "core/clock.h"
#include "launcher/training/steps.h"
#include "parallel/ranks/tree.h"
#include "parallel/runtime/state.h"

namespace plait {
namespace {

constexpr double longest_silence_s = 10;

}  // namespace

VariantResult VariantRunner::train(Variant variant, Index steps, Index gradient_step) {
  const bool takes_part = world_.rank() < variant.workload.layout.ranks();
  const std::unique_ptr<ProcessGroup> ranks = world_.group().split(takes_part ? 0 : 1, "parity");
  prepare_for(data_, variant.workload);
  VariantResult result;
  if (variant.workload.inspection.has_probes) {
    for (const Probe& probe : training_graph(variant.workload).probes)
      result.activations.push_back({probe});
  }
  if (takes_part) train_on(variant, *ranks, steps, gradient_step, result);
  if (!result.activations.empty()) sum_over_ranks(result.activations, world_.group());
  result.choices.resize(variant.workload.inspection.choice_log == ChoiceLog::record ? steps : 0);
  for (Choices& choices : result.choices) choices = gather_choices(choices, world_.group());
  result.steps = broadcast(world_.group(), std::move(result.steps));
  return result;
}

void VariantRunner::train_on(Variant& variant, ProcessGroup& ranks, Index steps,
                             Index gradient_step, VariantResult& result) {
  Workload& workload = variant.workload;
  Device& device = *compute_.device;
  Executor executor(compile_to_fit(variant.compile, workload, device, ranks), device, ranks);
  Trainer trainer(executor, workload.sequence, workload.global_batch, workload.optimizer);
  BatchReader batches(data_.train, workload.global_batch, trainer.samples());
  load_state(executor, StateKind::weight, variant.weights);

  const auto validate_after = [&](Index step) {
    if (!data_.validation || !variant.validate_after.contains(step)) return;
    result.validation[step] = validate(trainer, *data_.validation).loss;
  };
  validate_after(0);
  double last_line = seconds_now();
  for (Index step = 1; step <= steps; ++step) {
    world_.set_step(step);
    std::optional<Sketcher> sketcher;
    if (step == gradient_step && workload.inspection.has_probes) {
      sketcher.emplace(executor, result.activations, trainer.samples(), workload.sequence);
    }
    if (workload.inspection.choice_log == ChoiceLog::follow) {
      follow_choices(trainer, workload.sequence, variant.choices.at(step - 1),
                     variant.tie_margin(step));
    }
    result.steps.push_back(train_step(trainer, batches, step, (step - 1) * workload.global_batch));
    if (workload.inspection.choice_log == ChoiceLog::record)
      result.choices.push_back(read_choices(trainer, workload.sequence));
    if (step == gradient_step && !sketcher) result.gradients = GradientCopy(executor);
    sketcher.reset();
    validate_after(step);
    if (seconds_now() - last_line < longest_silence_s) continue;
    last_line = seconds_now();
    world_.reporter().note("{}: step {}/{}, loss {:.4f}", variant.name, step, steps,
                           result.steps.back().loss);
  }
}

}  // namespace plait
