#include "launcher/training/training_data.h"

#include "core/error.h"
#include "core/random.h"
#include "core/units.h"
#include "data/dataset/masking.h"

namespace plait {
namespace {

// How the model's objective masks the samples of the config key `data_key`, if it does. Refuses an
// objective that the model or its tokenizer cannot serve.
std::optional<Masking> masking_of(const DataSpec& spec, const Model& model,
                                  std::string_view data_key) {
  const Objective& objective = model.network.objective;
  const bool predicts = objective.data == Objective::Data::next_tokens || objective.shares_prompts;
  if (predicts && !model.network.is_causal) {
    refuse(
        "{} is {}, but the model's attention sees the very tokens that it is to predict. Use "
        "masked.",
        spec.keys.name("train.objective"), objective.name);
  }
  if (objective.data != Objective::Data::masked_tokens) return std::nullopt;
  if (spec.seq_len <= masked_frame_tokens) {
    refuse(
        "{} is {}, but a masked sample needs a start token, text and an end token. Use {} or more.",
        spec.keys.name("data.seq_len"), spec.seq_len, masked_frame_tokens + 1);
  }
  return masking_for(model.vocabulary.tokenizer->traits(), spec.keys.name("data.tokenizer"),
                     site_key(spec.seed, data_key));
}

// A tokenizer's template that is missing or unreadable matters only once a conversation comes.
RecordOptions record_options(const DataSpec& spec, const Model& model) {
  RecordOptions options = spec.records;
  options.has_preferences = model.network.objective.data == Objective::Data::preference_pairs;
  options.shares_prompts = model.network.objective.shares_prompts;
  options.end_of_text = model.vocabulary.ends.document_end;
  try {
    options.chat_template = model.vocabulary.chat_template();
  } catch (const InputError& error) {
    if (spec.chat_template) throw;
    options.why_no_template = error.what();
  }
  return options;
}

// A thousand sources could each have the same thing to say.
Reporter first_few_lines(const Reporter& all) {
  const auto say = [&all, lines = std::make_shared<Index>(0)](const std::string& line) {
    constexpr Index max_lines = 12;
    all.note("{}", ++*lines <= max_lines ? line : "Further notes on the data are left out.");
  };
  return {say, all.progress};
}

bool any_token_counts(const Samples& samples) {
  for (Index sample = 0; sample < samples.count(); ++sample) {
    if (samples.counted_tokens({sample, sample + 1}) > 0) return true;
  }
  return false;
}

class SampleMaker {
 public:
  SampleMaker(const DataSpec& spec, const Model& model, const Reporter& reporter)
      : spec_(spec),
        model_(model),
        options_(corpus_options(spec, model, first_few_lines(reporter))) {}

  const CorpusOptions& options() const { return options_; }

  Blend training(const std::vector<SourceTokens>& streams) const {
    std::optional<std::uint64_t> shuffle_seed;
    if (spec_.shuffle) shuffle_seed = spec_.seed;
    std::vector<Source> sources;
    for (const SourceTokens& stream : streams) {
      Samples samples = make(stream, "data.train", shuffle_seed);
      samples.set_salt(sources.size());
      sources.push_back({stream.name, std::move(samples), stream.weight});
    }
    if (std::ranges::none_of(sources, [](const Source& source) {
          return source.weight > 0 && any_token_counts(source.samples);
        })) {
      refuse_as_uncounted(sources.front().samples);
    }
    return Blend(std::move(sources));
  }

  // A fraction that suits the large sources may leave a small one nothing to validate on.
  Blend validation(const std::vector<SourceTokens>& streams) const {
    std::vector<Source> sources;
    for (const SourceTokens& stream : streams) {
      if (std::optional<Samples> samples = validation_samples(stream)) {
        sources.push_back({stream.name, std::move(*samples)});
      } else if (streams.size() > 1) {
        options_.reporter.warn(
            "{} gets no validation loss, since its {} make no sample in which one counts. "
            "Hold out more.",
            stream.name, counted(stream.tokens.size(), "held-out token"));
      }
    }
    if (!sources.empty()) return Blend(std::move(sources));
    refuse("{} has no token that counts in the loss. Give more {}.",
           spec_.keys.name("data.validation"),
           streams.front().tokens.counts_every_token() ? "text" : "records with completions");
  }

 private:
  [[noreturn]] void refuse_as_uncounted(const Samples& samples) const {
    const bool is_cut = samples.records() != nullptr && samples.records()->cut_records() > 0;
    refuse("{} has no token that counts in the loss{}.", spec_.keys.name("data.train"),
           is_cut ? fmt::format(
                        ", since samples of {} end before any answer starts. Raise data.seq_len",
                        counted(samples.seq_len(), "token"))
                  : ". Give more text, or records with completions");
  }

  // None if no token counts, since a mean over none would be logged as a perfect loss.
  std::optional<Samples> validation_samples(const SourceTokens& stream) const {
    const Index tokens = stream.tokens.size();
    const SampleSpacing spacing(spec_.seq_len,
                                masking_of(spec_, model_, "data.validation").has_value());
    const Index least =
        stream.packing == PackingMode::records ? 2 : spacing.stride + spacing.overlap;
    if (!stream.name.empty() && tokens < least) return std::nullopt;
    Samples samples = make(stream, "data.validation", std::nullopt);
    if (100 * samples.tail() > tokens) {
      options_.reporter.note(
          "Validation{} leaves out the last {} of its {}, which do not fill a sample. With "
          "data.packing=records it covers every record.",
          stream.name.empty() ? "" : " on " + stream.name, format_count(samples.tail()),
          counted(tokens, "token"));
    }
    return any_token_counts(samples) ? std::optional(std::move(samples)) : std::nullopt;
  }

  Samples make(const SourceTokens& stream, std::string_view key,
               std::optional<std::uint64_t> shuffle_seed) const {
    const std::optional<Masking> masking = masking_of(spec_, model_, key);
    if (masking && stream.packing == PackingMode::records) {
      refuse("{} comes to records, which the masked objective does not have. Use documents.",
             spec_.keys.name("data.packing"));
    }
    Samples samples(stream.tokens, spec_.seq_len, shuffle_seed, spec_.keys.name(key), masking,
                    packing(stream));
    if (samples.records() != nullptr) {
      report_cuts(
          *samples.records(), stream.tokens,
          stream.name.empty() ? std::string(key) : fmt::format("{} in {}", stream.name, key));
    }
    return samples;
  }

  SamplePacking packing(const SourceTokens& source) const {
    const TokenStream& tokens = source.tokens;
    const PackingMode mode = source.packing;
    SamplePacking packing = {.mode = mode,
                             .end_of_text = options_.end_of_text(),
                             .streams = source.streams,
                             .rejected = tokens.rejected_answers()};
    if (options_.records.has_preferences && mode != PackingMode::records) {
      refuse("{} must be records for preference pairs. Leave it out.",
             spec_.keys.name("data.packing"));
    }
    if (mode == PackingMode::records ||
        (mode == PackingMode::documents && tokens.has_conversations())) {
      packing.record_bounds = tokens.record_bounds(packing.end_of_text, options_.reporter.progress);
    } else if (mode == PackingMode::documents && !packing.end_of_text) {
      refuse("{} is documents, but nothing says what ends one. Give that id as data.end_of_text.",
             spec_.keys.name("data.packing"));
    }
    return packing;
  }

  void report_cuts(const PackedRecords& records, const TokenStream& tokens,
                   std::string_view key) const {
    if (records.cut_records() == 0) return;
    if (options_.records.has_preferences) {
      return options_.reporter.warn(
          "{} of the {} of {} {} left out, since a pair is never cut and data.seq_len is {}. Raise "
          "it to keep them.",
          format_count(records.cut_records()),
          counted(records.records() + records.cut_records(), "pair"), key,
          records.cut_records() == 1 ? "is" : "are", spec_.seq_len);
    }
    // Such as a text without any end-of-text.
    if (records.records() == 1 && records.cut_tokens() > 100 * records.filled_places()) {
      refuse("{} comes to records, but all of {} is one record of {}. Use stream.",
             spec_.keys.name("data.packing"), tokens.name(), counted(tokens.size(), "token"));
    }
    options_.reporter.warn(
        "{} of the {} of {} {} cut to fit data.seq_len {}, which leaves out "
        "{}. Raise it to keep them whole.",
        format_count(records.cut_records()), counted(records.records(), "record"), key,
        records.cut_records() == 1 ? "is" : "are", spec_.seq_len,
        counted(records.cut_tokens(), "token"));
  }

  const DataSpec& spec_;
  const Model& model_;
  CorpusOptions options_;
};

}  // namespace

CorpusOptions corpus_options(const DataSpec& spec, const Model& model, const Reporter& reporter) {
  return {.tokenizer = model.vocabulary.tokenizer,
          .vocabulary = model.network.config.vocab,
          .reporter = reporter,
          .records = record_options(spec, model),
          .packs_pairs = model.network.objective.data != Objective::Data::masked_tokens};
}

void prepare_for(const Blend& data, Workload& workload) {
  for (const Source& source : data.sources()) {
    workload.has_documents |= source.samples.packing() != PackingMode::stream;
    workload.counts_every_token &= source.samples.counts_every_token();
  }
}

void prepare_for(const TrainingData& data, Workload& workload) {
  prepare_for(data.train, workload);
  if (data.validation) prepare_for(*data.validation, workload);
}

TrainingData open_training_data(const DataSpec& spec, const Model& model,
                                const Reporter& reporter) {
  masking_of(spec, model, "data.train");  // Its refusals come before the long work.
  const SampleMaker maker(spec, model, reporter);
  const Corpus corpus = open_train_and_validation(spec.sources, maker.options());
  TrainingData data{.train = maker.training(corpus.train)};
  if (!corpus.validation.empty()) data.validation = maker.validation(corpus.validation);
  if (std::ranges::any_of(corpus.train, &TokenStream::has_conversations, &SourceTokens::tokens)) {
    data.end_of_turn =
        maker.options().records.chat_template->end_of_turn(*model.vocabulary.tokenizer);
  }
  return data;
}

Blend open_validation_data(const DataSpec& spec, const Model& model, const Reporter& reporter) {
  const SampleMaker maker(spec, model, reporter);
  return maker.validation(open_validation(spec.sources, maker.options()));
}

}  // namespace plait
