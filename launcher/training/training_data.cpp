#include "launcher/training/training_data.h"

#include "core/error.h"
#include "launcher/run/notices.h"
#include "launcher/run/run_folder.h"
#include "launcher/training/objective.h"

namespace plait {
namespace {

LocalBatch view_of(const Batch& batch) { return {batch.inputs, batch.targets, batch.weights}; }

CorpusOptions corpus_options(const Config& config, const Model& model, World& world) {
  return {.tokenizer = model.tokenizer,
          .vocabulary = model.config.vocab,
          .progress = progress_reporter(world),
          .records = {config.data.records.field, model.document_end},
          .notify = [&world](const std::string& line) { tell_user(world, line); }};
}

// A mean over no tokens would be logged as a perfect loss.
Samples validation_samples(const TokenStream& tokens, const Config& config, const Model& model) {
  const std::string key = config.name("data.validation");
  Samples samples(tokens, config.data.seq_len, std::nullopt, key,
                  masking_of(config, model, "data.validation"));
  for (Index sample = 0; sample < samples.count(); ++sample) {
    if (samples.counted_tokens({sample, sample + 1}) > 0) return samples;
  }
  refuse("{} has no token that counts in the loss. Give more {}.", key,
         tokens.counts_every_token() ? "text" : "records with completions");
}

}  // namespace

TrainingData open_training_data(const Config& config, const Model& model, World& world) {
  const std::optional<Masking> masking = masking_of(config, model, "data.train");
  Corpus corpus =
      open_train_and_validation(data_sources(config), corpus_options(config, model, world));
  std::optional<std::uint64_t> shuffle_seed;
  if (config.data.shuffle) shuffle_seed = config.train.seed;
  TrainingData data{.train = {corpus.train, config.data.seq_len, shuffle_seed,
                              config.name("data.train"), masking},
                    .corpus = corpus};
  if (corpus.validation) data.validation = validation_samples(*corpus.validation, config, model);
  return data;
}

Samples open_validation_data(const Config& config, const Model& model, World& world) {
  const DataSources sources = data_sources(config);
  const CorpusOptions options = corpus_options(config, model, world);
  return validation_samples(sources.validation.empty()
                                ? *open_train_and_validation(sources, options).validation
                                : open_corpus(sources.validation, options),
                            config, model);
}

ValidationResult validate(Trainer& trainer, const Samples& samples, Index global_batch) {
  double sum = 0;
  Batch batch;
  for (Index position = 0; position < samples.count(); position += global_batch) {
    samples.read_once(trainer.samples().shifted(position), batch);
    sum += trainer.evaluate(view_of(batch));
  }
  const Index tokens = samples.counted_tokens({0, samples.count()});
  return {sum / tokens, tokens};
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
