#include "launcher/training/sample_length.h"

#include "core/error.h"
#include "launcher/checkpoint/data_position.h"
#include "launcher/checkpoint/own_sources.h"
#include "launcher/run/run_folder.h"
#include "launcher/training/training_data.h"

namespace plait {
namespace {

// Only the files' names and starts are looked at, so that text and token files cost nothing more.
bool may_pack_records(const Config& config, DataUse use) {
  const DataSources& sources = config.data.sources;
  if (sources.packing.value_or(PackingMode::records) != PackingMode::records) return false;
  if (sources.packing && use != DataUse::planning) return true;
  for (const std::vector<DataEntry>* entries : {&sources.train, &sources.validation}) {
    for (const DataEntry& entry : *entries) {
      const RecordOptions options = entry.record_options(config.data.records);
      for (const std::filesystem::path& file : files_named({entry.path})) {
        if (use == DataUse::planning ? starts_with_prompts(file, options)
                                     : holds_records(likely_format(file, options))) {
          return true;
        }
      }
    }
  }
  return false;
}

// A run keeps the packing that it began with, as it keeps its length, unless the config names one.
bool streams_its_pairs(const Config& config, const CheckpointInfo& run) {
  const auto is_packed = [](const SavedSource& source) { return source.order.packs_records; };
  const auto has_prompts = [&](const DataEntry& entry) {
    return std::ranges::any_of(files_named({entry.path}), [&](const std::filesystem::path& file) {
      return starts_with_prompts(file, entry.record_options(config.data.records));
    });
  };
  return !config.data.sources.packing && !config.checkpoint.allow_changed_data &&
         std::ranges::none_of(run.sources, is_packed) &&
         std::ranges::any_of(config.data.sources.train, has_prompts);
}

// What its records need, and at least `usual` if some of it is cut into samples of any length. A
// record that needs more than `most` is refused.
Index needed_length(const std::vector<SourceTokens>& sources, const CorpusOptions& options,
                    Index usual, Index most) {
  Index needed = 1;
  for (const SourceTokens& source : sources) {
    if (source.packing != PackingMode::records || !source.streams.empty())
      needed = std::max(needed, usual);
    if (source.packing != PackingMode::records) continue;
    const SamplePacking packing{.record_bounds = source.tokens.record_bounds(
                                    options.end_of_text(), options.reporter.progress),
                                .streams = source.streams};
    // A text without any end-of-text is no record to make room for.
    const bool is_one_text = packing.record_bounds.size() <= 2 && !source.tokens.lists_records();
    const RecordLength longest = is_one_text ? RecordLength{} : longest_record(packing);
    if (longest.places > most) {
      refuse(
          "record {} of {} needs {} positions, but the model has {}. Shorten it, raise "
          "model.max_positions, or set data.seq_len={} to cut off the ends of such records.",
          longest.number, source.tokens.name(), longest.places, most, most);
    }
    needed = std::max(needed, is_one_text ? usual : longest.places);
  }
  return needed;
}

}  // namespace

Config with_fitted_seq_len(Config config, DataUse use, const Registry& registry, World& world) {
  const std::optional<CheckpointInfo> run =
      config.output ? newest_checkpoint_info(*config.output) : std::nullopt;
  if (run && streams_its_pairs(config, *run)) config.data.sources.packing = PackingMode::stream;
  if (!config.data.fits_seq_len) return config;
  const Index kept = run ? run->sources.front().order.seq_len : 0;
  if (kept > 0) config.data.seq_len = static_cast<int>(std::min(kept, max_seq_len));
  const bool resumes = kept > 0 && use != DataUse::validation;
  if ((resumes && !config.checkpoint.allow_changed_data) || !may_pack_records(config, use))
    return config;

  // With a length of 1, a model that takes its positions from the length shows by having one.
  ModelSpec spec = resumes ? model_spec_of_run(config) : model_spec(config);
  spec.needs_weights = false;
  spec.seq_len = 1;
  const Model model = load_model(spec, registry, world.reporter());
  Index positions = model.config.max_positions;
  if (positions == 1) positions = resumes && !takes_any_length(model) ? kept : max_seq_len;

  const CorpusOptions options = corpus_options(config, model, world);
  Corpus corpus;
  if (use == DataUse::validation) {
    corpus.validation = open_validation(data_sources(config), options);
  } else {
    corpus = open_train_and_validation(data_sources(config), options);
  }
  std::vector<SourceTokens>& all = corpus.train;
  all.insert(all.end(), corpus.validation.begin(), corpus.validation.end());
  if (std::ranges::count(all, PackingMode::records, &SourceTokens::packing) == 0) return config;
  const Index needed =
      std::min(needed_length(all, options, config.data.seq_len, positions), positions);
  config.data.seq_len = static_cast<int>(resumes ? std::max(needed, kept) : needed);
  return config;
}

Config as_planned(const Config& given, const Registry& registry, World& world) {
  Config config = with_fitted_seq_len(given, DataUse::planning, registry, world);
  if (may_pack_records(config, DataUse::planning))
    config.data.sources.packing = PackingMode::records;
  return config;
}

}  // namespace plait
