#pragma once

// How documents share a sample.

#include <optional>
#include <span>
#include <vector>

#include "core/range.h"
#include "data/tokenizer/tokenizer.h"

namespace plait {

// The values of `data.packing`.
enum class PackingMode {
  stream,     // Samples are cut from the joined tokens, and attention crosses documents.
  documents,  // The same samples, but attention and positions start anew with each document.
  records,    // Sequence packing: each sample has whole records, and then padding.
};

struct RejectedAnswer {
  Index start = 0;          // In the stream, within its pair's record.
  Index shared_prompt = 0;  // The record's first tokens that come before it too.
};

struct SamplePacking {
  PackingMode mode = PackingMode::stream;
  std::optional<TokenId> end_of_text;
  // Where each record starts, and then the stream's end. With `documents` they may stand in for the
  // end-of-text, which some chat templates also put after every turn.
  std::vector<Index> record_bounds;
  // For `records`: a record in one of these is split among samples, where others are cut off.
  std::vector<Range> streams = {};
  std::vector<RejectedAnswer> rejected = {};  // If the records are pairs.
};

// Whether one of the ranges, which are in order, has the token.
bool is_in_any(std::span<const Range> ranges, Index token);

struct RecordLength {
  Index number = 0;  // From 1.
  Index places = 0;  // Its tokens but one: the positions that it takes in a sample.
};

// Among the records outside `packing.streams`. Of 0 places if there is none.
RecordLength longest_record(const SamplePacking& packing);

// Whole records in as few samples as best-fit decreasing finds. A record of n tokens has n - 1
// targets, and takes that many places. The samples, and each one's records, keep the stream's
// order as far as they can. Users' loss curves depend on every choice.
class PackedRecords {
 public:
  // A record that is too long is cut off, or with `whole_or_none` left out.
  PackedRecords(std::span<const Index> bounds, Index seq_len, std::span<const Range> streams = {},
                bool whole_or_none = false);

  Index samples() const { return std::ssize(starts_) - 1; }
  // The tokens of each of a sample's records.
  std::span<const Range> operator[](Index sample) const {
    return std::span(records_).subspan(starts_[sample], starts_[sample + 1] - starts_[sample]);
  }

  Index records() const { return std::ssize(records_); }
  Index cut_records() const { return cut_records_; }
  Index cut_tokens() const { return cut_tokens_; }
  bool splits_texts() const { return splits_texts_; }
  Index filled_places() const { return filled_places_; }

 private:
  std::vector<Range> records_;  // Sample after sample.
  std::vector<Index> starts_;   // Of each sample in `records_`, and then their end.
  Index cut_records_ = 0;
  Index cut_tokens_ = 0;
  Index filled_places_ = 0;
  bool splits_texts_ = false;
};

}  // namespace plait
