#include "launcher/training/steps.h"

#include <algorithm>

#include "core/error.h"
#include "parallel/ranks/tree.h"

namespace plait {
namespace {

LocalBatch view_of(const Batch& batch) {
  return {batch.inputs, batch.targets, batch.weights, batch.positions, batch.lengths};
}

struct LossSum {
  double loss = 0;
  Index tokens = 0;
};

// Collective.
LossSum sum_loss(Trainer& trainer, const Samples& samples, Index global_batch) {
  const Executor& executor = trainer.executor();
  LossSum sum;
  Batch batch;
  for (Index position = 0; position < samples.count(); position += global_batch) {
    std::string fault;
    try {
      samples.read_once(trainer.samples().shifted(position), batch);
    } catch (const InputError& error) {
      fault = error.what();
    }
    fault = first_text(executor.group(world_group), fault);
    if (!fault.empty()) refuse("{}", fault);
    sum.loss += trainer.evaluate(view_of(batch));
    sum.tokens += std::ranges::count(batch.weights, 1.0F);
  }
  // Each context rank has counted the same whole samples.
  sum.tokens = all_reduce(executor.group(data_axis), sum.tokens, std::plus()) /
               executor.group(context_axis).size();
  return sum;
}

}  // namespace

ValidationResult validate(Trainer& trainer, const Blend& data, Index global_batch) {
  ValidationResult result;
  for (const Source& source : data.sources()) {
    const LossSum sum = sum_loss(trainer, source.samples, global_batch);
    result.loss += sum.loss;
    result.tokens += sum.tokens;
    if (data.has_weights()) result.source_losses.emplace_back(source.name, sum.loss / sum.tokens);
  }
  result.loss /= result.tokens;
  return result;
}

StepResult train_step(Trainer& trainer, BatchReader& batches, Index step, Index position) {
  const Batch& batch = batches.read(position);
  return trainer.step(step, view_of(batch), batch.counted_in_step);
}

double batch_loss(Trainer& trainer, BatchReader& batches, Index position) {
  const Batch& batch = batches.read(position);
  return trainer.evaluate(view_of(batch)) / batch.counted_in_step;
}

}  // namespace plait
