#include "launcher/training/training_data.h"

#include "core/error.h"
#include "core/units.h"
#include "launcher/model/chat.h"
#include "launcher/run/notices.h"
#include "launcher/run/run_folder.h"
#include "launcher/training/objective.h"
#include "parallel/ranks/tree.h"

namespace plait {
namespace {

LocalBatch view_of(const Batch& batch) {
  return {batch.inputs, batch.targets, batch.weights, batch.positions};
}

// A tokenizer's template that is missing or unreadable matters only once a conversation comes.
RecordOptions record_options(const Config& config, const Model& model) {
  RecordOptions options = {config.data.records.field, model.document_end};
  try {
    options.chat_template = chat_template_of(config, model);
  } catch (const InputError& error) {
    if (config.data.chat_template) throw;
    options.why_no_template = error.what();
  }
  return options;
}

class SampleMaker {
 public:
  SampleMaker(const Config& config, const Model& model, World& world)
      : config_(config),
        model_(model),
        options_{.tokenizer = model.tokenizer,
                 .vocabulary = model.config.vocab,
                 .progress = progress_reporter(world),
                 .records = record_options(config, model),
                 .notify = [&world](const std::string& line) { tell_user(world, line); }} {}

  const CorpusOptions& options() const { return options_; }

  Samples training(const TokenStream& tokens, PackingMode mode) const {
    std::optional<std::uint64_t> shuffle_seed;
    if (config_.data.shuffle) shuffle_seed = config_.train.seed;
    Samples samples = make(tokens, mode, "data.train", shuffle_seed);
    if (mode == PackingMode::stream && !tokens.counts_every_token() &&
        !config_.data.sources.packing) {
      options_.notify(
          "The records are cut wherever a sample ends, and see each other. For prompts and "
          "completions, data.packing=records is usually better.");
    }
    return samples;
  }

  // A mean over no tokens would be logged as a perfect loss.
  Samples validation(const TokenStream& tokens, PackingMode mode) const {
    Samples samples = make(tokens, mode, "data.validation", std::nullopt);
    if (100 * samples.tail() > tokens.size()) {
      options_.notify(fmt::format(
          "Validation leaves out the last {} of its {}, which do not fill a sample. With "
          "data.packing=records it covers every record.",
          format_count(samples.tail()), counted(tokens.size(), "token")));
    }
    for (Index sample = 0; sample < samples.count(); ++sample) {
      if (samples.counted_tokens({sample, sample + 1}) > 0) return samples;
    }
    refuse("{} has no token that counts in the loss. Give more {}.",
           config_.name("data.validation"),
           tokens.counts_every_token() ? "text" : "records with completions");
  }

 private:
  Samples make(const TokenStream& tokens, PackingMode mode, std::string_view key,
               std::optional<std::uint64_t> shuffle_seed) const {
    const std::optional<Masking> masking = masking_of(config_, model_, key);
    if (masking && mode == PackingMode::records) {
      refuse("{} comes to records, which the masked objective does not have. Use documents.",
             config_.name("data.packing"));
    }
    Samples samples(tokens, config_.data.seq_len, shuffle_seed, config_.name(key), masking,
                    packing(tokens, mode));
    if (samples.records() != nullptr) report_cuts(*samples.records(), tokens, key);
    return samples;
  }

  SamplePacking packing(const TokenStream& tokens, PackingMode mode) const {
    SamplePacking packing = {mode, options_.end_of_text()};
    if (mode == PackingMode::records ||
        (mode == PackingMode::documents && tokens.has_conversations())) {
      packing.record_bounds = tokens.record_bounds(packing.end_of_text, options_.progress);
    } else if (mode == PackingMode::documents && !packing.end_of_text) {
      refuse("{} is documents, but nothing says what ends one. Give that id as data.end_of_text.",
             config_.name("data.packing"));
    }
    return packing;
  }

  void report_cuts(const PackedRecords& records, const TokenStream& tokens,
                   std::string_view key) const {
    if (records.cut_records() == 0) return;
    // Such as a text without any end-of-text.
    if (records.records() == 1 && records.cut_tokens() > 100 * records.filled_places()) {
      refuse("{} comes to records, but all of {} is one record of {}. Use stream.",
             config_.name("data.packing"), tokens.name(), counted(tokens.size(), "token"));
    }
    options_.notify(
        fmt::format("Warning: {} of the {} of {} {} cut to fit data.seq_len {}, which leaves out "
                    "{}. Raise it to keep them whole.",
                    format_count(records.cut_records()), counted(records.records(), "record"), key,
                    records.cut_records() == 1 ? "is" : "are", config_.data.seq_len,
                    counted(records.cut_tokens(), "token")));
  }

  const Config& config_;
  const Model& model_;
  CorpusOptions options_;
};

}  // namespace

void prepare_for(const Samples& samples, Workload& workload) {
  workload.has_documents |= samples.packing() != PackingMode::stream;
  workload.counts_every_token &= samples.counts_every_token();
}

void prepare_for(const TrainingData& data, Workload& workload) {
  prepare_for(data.train, workload);
  if (data.validation) prepare_for(*data.validation, workload);
}

TrainingData open_training_data(const Config& config, const Model& model, World& world) {
  masking_of(config, model, "data.train");  // Its refusals come before the long work.
  const SampleMaker maker(config, model, world);
  const Corpus corpus = open_train_and_validation(data_sources(config), maker.options());
  TrainingData data{.train = maker.training(corpus.train, corpus.packing), .corpus = corpus};
  if (corpus.validation) data.validation = maker.validation(*corpus.validation, corpus.packing);
  if (corpus.train.has_conversations()) {
    data.end_of_turn = maker.options().records.chat_template->end_of_turn(*model.tokenizer);
  }
  return data;
}

Samples open_validation_data(const Config& config, const Model& model, World& world) {
  const DataSources sources = data_sources(config);
  const SampleMaker maker(config, model, world);
  if (sources.validation.empty()) {
    const Corpus corpus = open_train_and_validation(sources, maker.options());
    return maker.validation(*corpus.validation, corpus.packing);
  }
  const TokenStream tokens = open_corpus(sources.validation, maker.options());
  return maker.validation(tokens, packing_for(sources.packing, tokens));
}

std::string describe_packing(const Samples& samples) {
  const PackedRecords* records = samples.records();
  if (records == nullptr) return "";
  const double filled =
      static_cast<double>(records->filled_places()) / (samples.count() * samples.seq_len());
  return fmt::format("{} in {}, {:.1f}% padding", counted(records->records(), "record"),
                     counted(samples.count(), "sample"), 100 * (1 - filled));
}

ValidationResult validate(Trainer& trainer, const Samples& samples, Index global_batch) {
  const Executor& executor = trainer.executor();
  double sum = 0;
  Index tokens = 0;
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
    tokens += std::ranges::count(batch.weights, 1.0F);
  }
  // Each context rank has counted the same whole samples.
  tokens = all_reduce(executor.group(data_axis), tokens, std::plus()) /
           executor.group(context_axis).size();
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
