#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "core/reporter.h"
#include "data/dataset/data_format.h"
#include "data/dataset/file_names.h"
#include "data/dataset/packing.h"
#include "data/dataset/token_stream.h"
#include "data/tokenizer/tokenizer.h"

namespace plait {

// How files become tokens.
struct CorpusOptions {
  std::shared_ptr<const Tokenizer> tokenizer = byte_tokenizer();
  Index vocabulary = 0;                // the model's; 0 for the tokenizer's
  std::filesystem::path cache_folder;  // default: $PLAIT_CACHE, else the XDG cache folder's plait/
  Reporter reporter;
  RecordOptions records;
  std::shared_ptr<OpenFiles> open_files = {};  // default: each stream has its own
  // Whether records of a prompt and a completion are packed by default, as conversations always
  // are.
  bool packs_pairs = true;

  std::optional<TokenId> end_of_text() const {
    return records.end_of_text ? records.end_of_text : tokenizer->traits().end_of_text;
  }
};

// An entry of `data.train` or `data.validation`.
struct DataEntry {
  std::filesystem::path path;
  std::string name = path.string();  // The path as the user wrote it, unless they gave a name.
  std::optional<double> weight = {};
  // If either is set, both `data.field` and `data.columns` are ignored for this entry.
  std::optional<std::string> field = {};
  std::optional<Columns> columns = {};
  std::optional<std::string> split = {};
  // Of a folder or a hub's data set, once `with_splits` has chosen them.
  std::vector<std::filesystem::path> split_files = {};

  std::vector<std::filesystem::path> files() const;

  // How its records are read, where the others are read by `usual`.
  RecordOptions record_options(RecordOptions usual) const;
};

// Each entry's path, or the files that have been chosen of its split.
std::vector<std::filesystem::path> paths_of(const std::vector<DataEntry>& entries);

// What the data section of a config names.
struct DataSources {
  std::vector<DataEntry> train;  // none: the built-in corpus
  std::vector<DataEntry> validation;
  double validation_fraction = 0;  // of each source, from its end, if there are no such files
  std::optional<PackingMode> packing = {};  // default: records if there are prompts, else stream

  // If so, every entry of both lists is a source. Otherwise each list is joined into one.
  bool has_weights() const;
  bool has_validation() const { return !validation.empty() || validation_fraction > 0; }
};

struct SourceTokens {
  std::string name;  // Empty for a joined list.
  TokenStream tokens;
  PackingMode packing = PackingMode::stream;
  double weight = 1;
  // The tokens of plain texts among records. They are split among samples, and never truncated.
  std::vector<Range> streams = {};
};

struct Corpus {
  std::vector<SourceTokens> train;
  std::vector<SourceTokens> validation;
};

// Opens text, record and token files, and tokenizes what the cache lacks. Any number of processes
// may do so at once. Where they are packed as records, a validation fraction starts at the nearest
// one.
Corpus open_train_and_validation(const DataSources& sources, const CorpusOptions& options);

// Opens the training data only if the validation data is a fraction of it.
std::vector<SourceTokens> open_validation(const DataSources& sources, const CorpusOptions& options);

// The project's own text, as it was when the program was built.
std::string_view built_in_corpus();

}  // namespace plait
