#pragma once

#include <cstdint>
#include <limits>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "core/range.h"
#include "core/reporter.h"
#include "data/dataset/packing.h"
#include "data/tokenizer/tokenizer.h"

namespace plait {

class OpenFiles;
class TokenFile;

// The tokens of some files, end to end, read by offset. Cheap to copy. Threads may share one.
class TokenStream {
 public:
  // Reading an id of `vocabulary` or more is refused, with its file and place. Streams that are
  // given the same `open_files` share its limit on descriptors.
  TokenStream(std::vector<TokenFile> files, Index vocabulary,
              std::shared_ptr<OpenFiles> open_files = {});

  Index size() const { return range_.size(); }
  // The first file's name, and how many follow it, for messages.
  std::string name() const;
  // False if some tokens may be prompts.
  bool counts_every_token() const;
  bool has_conversations() const;
  // Whether any of the files was one of records.
  bool lists_records() const;
  // The tokens of each file without prompts. Files of records are among them if `with_records`.
  std::vector<Range> plain_files(bool with_records) const;
  // Where each record starts, and then the stream's end. A file that does not list its records is
  // read whole, and has one up to each `end_of_text`.
  std::vector<Index> record_bounds(std::optional<TokenId> end_of_text,
                                   const Progress& progress = {}) const;
  // For each record between those `bounds`: its file's name, and its number there, from 1.
  std::vector<std::pair<std::string, Index>> places_of(std::span<const Index> bounds,
                                                       std::optional<TokenId> end_of_text) const;

  // One for each preference pair. Empty for any other data.
  std::vector<RejectedAnswer> rejected_answers() const;

  TokenStream slice(Range range) const;

  // Reads the ids from `offset` on. Unless `weights` is empty it gets, for each id, 1 if
  // predicting that token counts in the loss, and else 0. It never gives other tokens than the
  // files had when they were opened: it throws CorpusChanged instead.
  void read(Index offset, std::span<TokenId> ids, std::span<float> weights = {}) const;

  // What to tell the user, if a file has changed since it was opened. It costs one `stat` a file.
  // Calls with fewer `max_files` than there are take the files in turn.
  std::optional<std::string> find_change(Index max_files = std::numeric_limits<Index>::max()) const;

  // A hash of the tokens that does not depend on where the files are. It covers every token of
  // tokenized text and of a short stream, and the size and spread-out parts of a long token file.
  std::uint64_t fingerprint() const;

 private:
  struct Files;

  std::shared_ptr<const Files> files_;
  Range range_;
};

}  // namespace plait
