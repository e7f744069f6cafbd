#include "data/dataset/corpus.h"

#include <algorithm>
#include <cmath>

#include <glob.h>

#include "core/error.h"
#include "core/file.h"
#include "data/dataset/bin_files.h"
#include "data/dataset/encode_file.h"
#include "data/dataset/text_reader.h"
#include "data/dataset/token_cache.h"

namespace plait {
namespace {

namespace fs = std::filesystem;

// In the order of their bytes, which unlike glob's own does not depend on the locale.
std::vector<fs::path> matches(const fs::path& pattern) {
  glob_t found{};
  glob(pattern.c_str(), GLOB_NOSORT, nullptr, &found);
  std::vector<std::string> names(found.gl_pathv, found.gl_pathv + found.gl_pathc);
  globfree(&found);
  std::ranges::sort(names);
  return {names.begin(), names.end()};
}

std::vector<fs::path> files_of(const fs::path& path) {
  if (path.extension() == ".idx") return {fs::path(path).replace_extension(".bin")};
  if (is_there(path)) return {path};
  if (is_there(path.string() + ".idx")) return {path.string() + ".bin"};
  std::vector<fs::path> files = find_numbered_files(path);
  if (files.empty()) files = matches(path);
  std::erase_if(files, [](const fs::path& file) { return file.extension() == ".idx"; });
  return files.empty() ? std::vector{path} : files;
}

TokenFile open_tokens(const fs::path& path, const CorpusOptions& options, const Notify& notify) {
  const Tokenizer::Traits& traits = options.tokenizer->traits();
  const DataFormat format = inspect_format(path, options.records, traits.rules, notify);
  if (format == DataFormat::tokens) return open_bin_file(path, traits.rules, notify);
  if (traits.rules == TokenRules::version_0_1 &&
      (!traits.is_bytes || holds_records(data_format(path)))) {
    notify(fmt::format("Plait 0.1 may have given {} other tokens than Plait does now. {}",
                       path.string(), keeps_rules_of_0_1));
  }
  if (format == DataFormat::text && traits.is_bytes) {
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
  std::vector<TokenFile> files;
  files.emplace_back("The built-in corpus", options.tokenizer->encode(built_in_corpus()));
  return checked_stream(std::move(files), options);
}

// The start of the record nearest to `offset` that leaves records on both sides.
Index nearest_record(const TokenStream& tokens, Index offset, const CorpusOptions& options) {
  const std::vector<Index> bounds = tokens.record_bounds(options.end_of_text(), options.progress);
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

PackingMode packing_for(std::optional<PackingMode> wanted, const TokenStream& tokens) {
  return wanted.value_or(tokens.has_conversations() ? PackingMode::records : PackingMode::stream);
}

std::vector<SourceTokens> open_entries(const std::vector<DataEntry>& entries,
                                       const DataSources& sources, CorpusOptions options) {
  if (!sources.has_weights()) {
    const TokenStream all =
        entries.empty() ? open_built_in_corpus(options) : open_corpus(paths_of(entries), options);
    return {{"", all, packing_for(sources.packing, all)}};
  }
  options.open_files = std::make_shared<OpenFiles>();
  std::vector<SourceTokens> opened;
  for (const DataEntry& entry : entries) {
    const TokenStream tokens = open_corpus({entry.path}, options);
    opened.push_back(
        {entry.name, tokens, packing_for(sources.packing, tokens), entry.weight.value_or(1)});
  }
  return opened;
}

// Takes the end off `source`, and returns it.
SourceTokens hold_out(SourceTokens& source, double fraction, const CorpusOptions& options) {
  const TokenStream all = source.tokens;
  Index split = all.size() - static_cast<Index>(fraction * static_cast<double>(all.size()));
  if (source.packing == PackingMode::records) split = nearest_record(all, split, options);
  source.tokens = all.slice({0, split});
  return {source.name, all.slice({split, all.size()}), source.packing};
}

}  // namespace

std::vector<fs::path> files_named(const std::vector<fs::path>& names) {
  std::vector<fs::path> files;
  for (const fs::path& name : names) std::ranges::move(files_of(name), std::back_inserter(files));
  return files;
}

TokenStream open_corpus(const std::vector<fs::path>& paths, const CorpusOptions& options) {
  constexpr Index max_notes = 3;
  Index notes = 0;
  const Notify notify = [&](const std::string& line) {
    if (++notes <= max_notes && options.notify) options.notify(line);
  };
  std::vector<TokenFile> files;
  for (const fs::path& path : files_named(paths))
    files.push_back(open_tokens(path, options, notify));
  if (notes > max_notes && options.notify) {
    options.notify(fmt::format("There are such notes on {} more of the files.", notes - max_notes));
  }
  return checked_stream(std::move(files), options);
}

std::vector<fs::path> paths_of(const std::vector<DataEntry>& entries) {
  std::vector<fs::path> paths(entries.size());
  std::ranges::transform(entries, paths.begin(), &DataEntry::path);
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
