#include "launcher/parity/variant.h"

#include <cstring>

#include "core/clock.h"
#include "core/error.h"
#include "launcher/run/notices.h"
#include "parallel/runtime/state.h"

namespace plait {
namespace {

constexpr double longest_silence_s = 10;

// Collective.
std::vector<StepResult> from_first_rank(const std::vector<StepResult>& steps, ProcessGroup& world) {
  const std::size_t bytes = world.rank() == 0 ? steps.size() * sizeof(StepResult) : 0;
  const std::string first = world.exchange({reinterpret_cast<const char*>(steps.data()), bytes})[0];
  std::vector<StepResult> result(first.size() / sizeof(StepResult));
  std::memcpy(result.data(), first.data(), first.size());
  return result;
}

}  // namespace

VariantRunner::VariantRunner(const Config& config, const Model& model, World& world)
    : world_(world),
      data_(open_training_data(config, model, world)),
      compute_(open_compute(config, world)) {}

VariantResult VariantRunner::train(Variant variant, Index steps, Index gradient_step) {
  const bool takes_part = world_.rank() < variant.workload.layout.ranks();
  const std::unique_ptr<ProcessGroup> ranks = world_.group().split(takes_part ? 0 : 1, "parity");
  VariantResult result =
      takes_part ? train_on(variant, *ranks, steps, gradient_step) : VariantResult{};
  result.steps = from_first_rank(result.steps, world_.group());
  return result;
}

VariantResult VariantRunner::train_on(Variant& variant, ProcessGroup& ranks, Index steps,
                                      Index gradient_step) {
  Workload& workload = variant.workload;
  prepare_for(data_, workload);
  Device& device = *compute_.device;
  Executor executor(compile_to_fit(variant.compile, workload, device, ranks), device, ranks);
  Trainer trainer(executor, workload.sequence, workload.global_batch, workload.optimizer);
  BatchReader batches(data_.train, workload.global_batch, trainer.samples());
  load_state(executor, StateKind::weight, variant.weights);

  VariantResult result;
  const auto validate_after = [&](Index step) {
    if (!data_.validation || !variant.validate_after.contains(step)) return;
    result.validation[step] = validate(trainer, *data_.validation, workload.global_batch).loss;
  };
  validate_after(0);
  double last_line = seconds_now();
  for (Index step = 1; step <= steps; ++step) {
    world_.set_step(step);
    result.steps.push_back(train_step(trainer, batches, step, (step - 1) * workload.global_batch));
    if (step == gradient_step) result.gradients = GradientCopy(executor);
    validate_after(step);
    if (seconds_now() - last_line < longest_silence_s) continue;
    last_line = seconds_now();
    tell_user(world_, fmt::format("{}: step {}/{}, loss {:.4f}", variant.name, step, steps,
                                  result.steps.back().loss));
  }
  return result;
}

}  // namespace plait
