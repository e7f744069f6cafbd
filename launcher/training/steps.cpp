#include "launcher/training/steps.h"

#include "core/error.h"
#include "parallel/ranks/tree.h"

namespace plait {
namespace {

LocalBatch view_of(const Batch& batch) {
  return {batch.inputs,    batch.targets, batch.weights,
          batch.positions, batch.lengths, batch.preferences};
}

// Collective.
Evaluation evaluate(Trainer& trainer, const Samples& samples, Index global_batch) {
  const Executor& executor = trainer.executor();
  Evaluation sum;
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
    sum += trainer.evaluate(view_of(batch));
  }
  return sum;
}

}  // namespace

ValidationResult validate(Trainer& trainer, const Blend& data, Index global_batch) {
  Evaluation all;
  NamedNumbers source_losses;
  for (const Source& source : data.sources()) {
    const Evaluation own = evaluate(trainer, source.samples, global_batch);
    all += own;
    if (data.has_weights()) source_losses.emplace_back(source.name, own.loss());
  }
  return {all.loss(), all.tokens, source_losses, all.reports()};
}

StepResult train_step(Trainer& trainer, BatchReader& batches, Index step, Index position) {
  const Batch& batch = batches.read(position);
  return trainer.step(step, view_of(batch), batch.counted_in_step);
}

double batch_loss(Trainer& trainer, BatchReader& batches, Index position) {
  const Batch& batch = batches.read(position);
  return trainer.evaluate(view_of(batch)).loss();
}

}  // namespace plait
