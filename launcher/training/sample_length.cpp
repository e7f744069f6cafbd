#include "launcher/training/sample_length.h"

#include "core/error.h"
#include "launcher/checkpoint/own_sources.h"
#include "launcher/run/run_folder.h"
#include "launcher/training/training_data.h"

namespace plait {
namespace {

// Only the files' names and starts are looked at, so that text and token files cost nothing more.
bool may_pack_records(const DataConfig& data, DataUse use) {
  const DataSources& sources = data.sources;
  if (sources.packing.value_or(PackingMode::records) != PackingMode::records) return false;
  if (sources.packing && use != DataUse::planning) return true;
  for (const std::vector<DataEntry>* entries : {&sources.train, &sources.validation}) {
    for (const DataEntry& entry : *entries) {
      const RecordOptions options = entry.record_options(data.records);
      for (const std::filesystem::path& file : entry.files()) {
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
bool keeps_streaming(const DataSpec& data, const CheckpointInfo& run) {
  const auto is_packed = [](const SavedSource& source) { return source.order.packs_records; };
  const auto has_prompts = [&](const DataEntry& entry) {
    return std::ranges::any_of(entry.files(), [&](const std::filesystem::path& file) {
      return starts_with_prompts(file, entry.record_options(data.records));
    });
  };
  return !data.sources.packing && !data.may_change &&
         std::ranges::none_of(run.sources, is_packed) &&
         std::ranges::any_of(data.sources.train, has_prompts);
}

// A record may be a preference pair and a document at once. A run that has read such records as
// documents goes on so.
bool implies_dpo(const DataSpec& data, DataUse use, bool resumes_without_dpo) {
  const bool only_validates = use == DataUse::validation && !data.sources.validation.empty();
  for (const DataEntry& entry : only_validates ? data.sources.validation : data.sources.train) {
    const RecordOptions options = entry.record_options(data.records);
    const std::vector<std::filesystem::path> files = entry.files();
    if (!files.empty() && starts_with_preferences(files.front(), options))
      return !resumes_without_dpo || !starts_with_document(files.front(), options);
  }
  return false;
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
          "model.max_positions, or set data.seq_len={} to {}.",
          longest.number, source.tokens.name(), longest.places, most, most,
          options.records.has_preferences ? "leave such pairs out"
                                          : "cut off the ends of such records");
    }
    needed = std::max(needed, is_one_text ? usual : longest.places);
  }
  return needed;
}

}  // namespace

Config with_fitted_seq_len(Config config, DataUse use, const Registry& registry,
                           const Reporter& reporter) {
  config.data = with_splits(config.data, use, config.keys, reporter);
  const std::optional<CheckpointInfo> run =
      config.output ? newest_checkpoint_info(*config.output) : std::nullopt;
  std::optional<PackingMode>& packing = config.data.sources.packing;
  if (run && keeps_streaming(data_spec(config), *run)) packing = PackingMode::stream;
  const bool resumes_without_dpo =
      run && !std::filesystem::exists(std::filesystem::path(*config.output) / reference_file_name);
  config.data.has_pairs = implies_dpo(data_spec(config), use, resumes_without_dpo);
  const DataSpec data = data_spec(config);
  if (use == DataUse::planning && may_pack_records(data, use)) packing = PackingMode::records;
  if (!config.data.fits_seq_len) return config;
  const Index kept = run ? run->sources.front().order.seq_len : 0;
  if (kept > 0) config.data.seq_len = static_cast<int>(std::min(kept, max_seq_len));
  const bool resumes = kept > 0 && use != DataUse::validation;
  if ((resumes && !data.may_change) || !may_pack_records(data, use)) return config;

  // A fresh model takes max_positions from seq_len. So with seq_len 1, max_positions 1 means that
  // the model sets no limit of its own.
  ModelSpec spec = as_resumed(model_spec(config), resumes ? config.output : std::nullopt);
  spec.network.seq_len = 1;
  const Model model = outline_model(spec, registry, reporter);
  Index positions = model.network.config.max_positions;
  if (positions == 1) positions = resumes && !model.network.takes_any_length() ? kept : max_seq_len;

  const CorpusOptions options = corpus_options(data, model, {.progress = reporter.progress});
  Corpus corpus;
  if (use == DataUse::validation) {
    corpus.validation = open_validation(data.sources, options);
  } else {
    corpus = open_train_and_validation(data.sources, options);
  }
  std::vector<SourceTokens>& all = corpus.train;
  all.insert(all.end(), corpus.validation.begin(), corpus.validation.end());
  if (std::ranges::count(all, PackingMode::records, &SourceTokens::packing) == 0) return config;
  const Index needed =
      std::min(needed_length(all, options, config.data.seq_len, positions), positions);
  config.data.seq_len = static_cast<int>(resumes ? std::max(needed, kept) : needed);
  return config;
}

}  // namespace plait
