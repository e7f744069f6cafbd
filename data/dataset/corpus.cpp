#include "data/dataset/corpus.h"

#include <algorithm>
#include <cmath>

#include "core/error.h"
#include "core/file.h"
#include "data/dataset/bin_files.h"
#include "data/dataset/record.h"
#include "data/dataset/text_reader.h"
#include "data/dataset/token_cache.h"

namespace plait {
namespace {

namespace fs = std::filesystem;

TokenFile open_tokens(const fs::path& path, const CorpusOptions& options,
                      const Reporter& reporter) {
  const Tokenizer::Traits& traits = options.tokenizer->traits();
  const DataFormat format = inspect_format(path, options.records, reporter);
  if (options.records.has_preferences && !holds_records(format)) {
    refuse("{}: holds no records. {}", path.string(), how_to_make_a_record(options.records));
  }
  if (format == DataFormat::tokens) return open_bin_file(path, reporter);
  if (format == DataFormat::text && traits.is_bytes && !traits.is_missing) {
    const TextReader text(path);
    if (const std::optional<Index> start = text.verbatim_start()) {
      const FileStamp stamp = text.file().stamp();
      return {path, stamp, {.offset = *start, .count = stamp.size - *start, .width = 1}};
    }
  }
  return open_through_cache(path, format, options);
}

TokenStream checked_stream(std::vector<TokenFile> files, const CorpusOptions& options) {
  const Index vocabulary =
      options.vocabulary > 0 ? options.vocabulary : options.tokenizer->traits().vocabulary_size;
  TokenStream stream(std::move(files), vocabulary, options.open_files);
  // Reading checks the ids. Most wrong ones thus show now, on every rank, and not hours into a run.
  stream.fingerprint();
  return stream;
}

TokenStream open_built_in_corpus(const CorpusOptions& options) {
  if (options.records.has_preferences) {
    refuse("data.train is not set. {}", how_to_make_a_record(options.records));
  }
  std::vector<TokenFile> files;
  files.emplace_back("The built-in corpus", options.tokenizer->encode(built_in_corpus()));
  return checked_stream(std::move(files), options);
}

// The start of the record nearest to `offset` that leaves records on both sides.
Index nearest_record(const TokenStream& tokens, Index offset, const CorpusOptions& options) {
  const std::vector<Index> bounds =
      tokens.record_bounds(options.end_of_text(), options.reporter.progress);
  if (bounds.size() < 3) {
    refuse(
        "data.validation holds out whole records, but {} has only {}. Give more, or name other "
        "files to validate on.",
        tokens.name(), bounds.size() - 1);
  }
  return *std::min_element(bounds.begin() + 1, bounds.end() - 1, [&](Index a, Index b) {
    return std::abs(a - offset) < std::abs(b - offset);
  });
}

TokenStream open_files(const std::vector<DataEntry>& entries, CorpusOptions options) {
  constexpr Index max_notes = 3;
  Index notes = 0;
  const Reporter first_few{[&](const std::string& line) {
    if (++notes <= max_notes) options.reporter.note("{}", line);
  }};
  const RecordOptions usual = options.records;
  std::vector<TokenFile> files;
  for (const DataEntry& entry : entries) {
    options.records = entry.record_options(usual);
    for (const fs::path& path : entry.files()) {
      files.push_back(open_tokens(path, options, first_few));
    }
  }
  if (notes > max_notes) {
    options.reporter.note("There are such notes on {} more of the files.", notes - max_notes);
  }
  return checked_stream(std::move(files), options);
}

void choose_packing(std::vector<SourceTokens>& opened, std::optional<PackingMode> wanted,
                    const CorpusOptions& options) {
  const bool has_records =
      std::ranges::any_of(opened, &TokenStream::lists_records, &SourceTokens::tokens);
  for (SourceTokens& source : opened) {
    const TokenStream& tokens = source.tokens;
    const bool has_pairs = options.packs_pairs && !tokens.counts_every_token();
    source.packing = wanted.value_or(has_pairs || tokens.has_conversations() ? PackingMode::records
                                                                             : PackingMode::stream);
    if (has_records && source.packing == PackingMode::records) {
      source.streams = tokens.plain_files(/*with_records=*/!wanted);
    }
  }
}

std::vector<SourceTokens> open_entries(const std::vector<DataEntry>& entries,
                                       const DataSources& sources, CorpusOptions options) {
  std::vector<SourceTokens> opened;
  if (sources.has_weights()) {
    options.open_files = std::make_shared<OpenFiles>();
    for (const DataEntry& entry : entries) {
      opened.push_back({.name = entry.name,
                        .tokens = open_files({entry}, options),
                        .weight = entry.weight.value_or(1)});
    }
  } else {
    opened.push_back(
        {"", entries.empty() ? open_built_in_corpus(options) : open_files(entries, options)});
  }
  choose_packing(opened, sources.packing, options);
  return opened;
}

SourceTokens slice(SourceTokens source, Range range) {
  source.tokens = source.tokens.slice(range);
  for (Range& stream : source.streams) stream = intersect(stream, range).shifted(-range.begin);
  std::erase_if(source.streams, std::mem_fn(&Range::empty));
  return source;
}

// Takes the end off `source`, and returns it.
SourceTokens hold_out(SourceTokens& source, double fraction, const CorpusOptions& options) {
  const Index size = source.tokens.size();
  Index split = size - static_cast<Index>(fraction * static_cast<double>(size));
  if (source.packing == PackingMode::records && !is_in_any(source.streams, split)) {
    split = nearest_record(source.tokens, split, options);
  }
  SourceTokens end = slice(source, {split, size});
  end.weight = 1;
  source = slice(source, {0, split});
  return end;
}

}  // namespace

RecordOptions DataEntry::record_options(RecordOptions usual) const {
  if (!field && !columns) return usual;
  usual.field = field.value_or(RecordOptions().field);
  usual.columns = columns.value_or(Columns());
  return usual;
}

std::vector<fs::path> DataEntry::files() const {
  return split_files.empty() ? files_named({path}) : split_files;
}

std::vector<fs::path> paths_of(const std::vector<DataEntry>& entries) {
  std::vector<fs::path> paths;
  for (const DataEntry& entry : entries) {
    if (entry.split_files.empty() && !entry.split) paths.push_back(entry.path);
    paths.insert(paths.end(), entry.split_files.begin(), entry.split_files.end());
  }
  return paths;
}

bool DataSources::has_weights() const {
  return std::ranges::any_of(train,
                             [](const DataEntry& entry) { return entry.weight.has_value(); });
}

Corpus open_train_and_validation(const DataSources& sources, const CorpusOptions& options) {
  const double fraction = sources.validation_fraction;
  if (std::isnan(fraction) || fraction < 0 || fraction >= 1) {
    refuse("data.validation is {}, but a fraction must be at least 0 and below 1.", fraction);
  }
  Corpus corpus{.train = open_entries(sources.train, sources, options)};
  if (!sources.validation.empty()) {
    corpus.validation = open_entries(sources.validation, sources, options);
  } else if (fraction > 0) {
    for (SourceTokens& source : corpus.train) {
      corpus.validation.push_back(hold_out(source, fraction, options));
    }
  }
  return corpus;
}

std::vector<SourceTokens> open_validation(const DataSources& sources,
                                          const CorpusOptions& options) {
  if (sources.validation.empty()) return open_train_and_validation(sources, options).validation;
  return open_entries(sources.validation, sources, options);
}

}  // namespace plait
