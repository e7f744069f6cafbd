#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "data/dataset/masking.h"
#include "data/dataset/packing.h"
#include "data/dataset/token_stream.h"

namespace plait {

// One sample to a row. Each vector is [rows, seq_len], unless it says otherwise.
struct Batch {
  std::vector<TokenId> inputs;
  std::vector<TokenId> targets;
  std::vector<float> weights;            // the loss mask: 1 where the target counts, else 0
  std::vector<std::int32_t> positions;   // within each token's document, or a plain stream's sample
  std::vector<std::int32_t> lengths;     // [rows]: the tokens before the padding
  std::vector<std::int8_t> preferences;  // 1 in a pair's chosen document, -1 in its rejected one
  // [rows, seq_len, any]: each pair's values under the reference, at its first place
  std::vector<float> references;
  Index counted_in_step = 0;  // from a BatchReader: the loss mask's sum over the whole global batch

  // Makes it so many rows of padding. It allocates only if it has to grow.
  void reset(Index rows, Index seq_len);
};

// How a stream is cut into samples.
struct SampleSpacing {
  Index stride = 1;   // From one sample's first token to the next one's.
  Index overlap = 0;  // Tokens that a sample shares with the next.

  SampleSpacing(Index seq_len, bool is_masked)
      : stride(is_masked ? seq_len - masked_frame_tokens : seq_len), overlap(is_masked ? 0 : 1) {}

  Index samples_in(Index tokens) const { return (tokens - overlap) / stride; }
};

// The endless sequence of one stream's samples, epoch after epoch. A position in it is a count of
// samples, and any of them can be read directly. Cheap to copy.
class Samples {
 public:
  // Without a seed, the samples come in the stream's order. Without `masking`, each target is the
  // next token. Masked samples are not packed as records. Refuses a stream that is too short for
  // one sample, in a message that calls it `key`.
  Samples(TokenStream tokens, Index seq_len, std::optional<std::uint64_t> shuffle_seed,
          std::string_view key = "data.train", std::optional<Masking> masking = std::nullopt,
          SamplePacking packing = {});

  const TokenStream& tokens() const { return tokens_; }
  Index seq_len() const { return seq_len_; }
  // The number of samples in an epoch.
  Index count() const { return count_; }
  PackingMode packing() const { return packing_->mode; }
  // Null unless they are packed as records.
  const PackedRecords* records() const { return records_.get(); }
  // The tokens after the last sample, which no sample has.
  Index tail() const;
  bool counts_every_token() const { return tokens_.counts_every_token() && !masking_ && !records_; }
  // Which sample of the stream comes at a position.
  Index sample_at(Index position) const;

  // Of samples that are packed as records: how many the stream has, and the number among those,
  // from 0, of each that lies in the sample at a position.
  Index record_count() const { return std::ssize(packing_->record_bounds) - 1; }
  std::vector<Index> records_at(Index position) const;
  // The file that each of the stream's records comes from, and its number there, from 1.
  std::vector<std::pair<std::string, Index>> record_places() const {
    return tokens_.places_of(packing_->record_bounds, packing_->end_of_text);
  }
  // [record_count(), any], for Batch::references.
  void set_references(std::shared_ptr<const std::vector<float>> references) {
    references_ = std::move(references);
  }

  // Sources of one seed are shuffled and masked differently if their salts differ.
  std::uint64_t salt() const { return salt_; }
  void set_salt(std::uint64_t salt) { salt_ = salt; }

  // Fills one row for each position.
  void read(Range positions, Batch& batch) const;
  // Fills a row that is padding so far.
  void read_row(Index position, Batch& batch, Index row_number) const;
  // The number of targets that count in the loss. It reads nothing unless there are prompts.
  Index counted_tokens(Range positions) const;

 private:
  struct Row;

  std::uint64_t salted(std::uint64_t key) const;
  Masking salted_masking() const;
  void read_run(Index start, const Row& row) const;
  // Returns how many places they fill.
  Index read_records(Index sample, const Row& row) const;
  void read_references(Index position, const Row& row) const;
  void number_documents(Index start, std::span<const TokenId> text, const Row& row) const;

  TokenStream tokens_;
  Index seq_len_;
  SampleSpacing spacing_;
  std::shared_ptr<const SamplePacking> packing_;
  std::shared_ptr<const PackedRecords> records_;
  Index count_;
  std::optional<std::uint64_t> shuffle_seed_;
  std::optional<Masking> masking_;
  std::shared_ptr<const std::vector<float>> references_;
  std::uint64_t salt_ = 0;
};

}  // namespace plait
