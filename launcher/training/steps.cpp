#include "launcher/training/steps.h"

#include <numeric>

#include "core/error.h"
#include "parallel/ranks/tree.h"

namespace plait {
namespace {

LocalBatch view_of(const Batch& batch) {
  return {batch.inputs,  batch.targets,     batch.weights,   batch.positions,
          batch.lengths, batch.preferences, batch.references};
}

}  // namespace

Evaluation evaluate(Trainer& trainer, const Samples& samples, std::span<const Index> positions,
                    const ScoreVisitor& visit) {
  const Executor& executor = trainer.executor();
  Evaluation sum;
  Batch batch;
  for (Index first = 0; first < std::ssize(positions); first += trainer.global_batch()) {
    const Range own = trainer.samples().shifted(first);
    batch.reset(own.size(), samples.seq_len());
    std::string fault;
    try {
      for (Index index = own.begin; index < std::min(own.end, std::ssize(positions)); ++index) {
        samples.read_row(positions[index], batch, index - own.begin);
      }
    } catch (const InputError& error) {
      fault = error.what();
    }
    fault = first_text(executor.group(world_group), fault);
    if (!fault.empty()) refuse("{}", fault);
    sum += trainer.evaluate(view_of(batch));
    if (!visit) continue;
    const std::vector<RecordScores> scores = trainer.scores();
    for (auto next = scores.begin(); next != scores.end();) {
      for (const Index record : samples.records_at(positions[first + next->sample])) {
        visit(record, *next++);
      }
    }
  }
  return sum;
}

Evaluation evaluate(Trainer& trainer, const Samples& samples, const ScoreVisitor& visit) {
  std::vector<Index> positions(samples.count());
  std::iota(positions.begin(), positions.end(), 0);
  return evaluate(trainer, samples, positions, visit);
}

ValidationResult validate(
    Trainer& trainer, const Blend& data,
    const std::function<void(std::size_t, Index, const RecordScores&)>& visit) {
  Evaluation all;
  NamedNumbers source_losses;
  for (std::size_t index = 0; index < data.sources().size(); ++index) {
    const Source& source = data.sources()[index];
    const Evaluation own =
        evaluate(trainer, source.samples, visit ? std::bind_front(visit, index) : ScoreVisitor());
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
