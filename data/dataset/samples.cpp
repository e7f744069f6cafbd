#include "data/dataset/samples.h"

#include <algorithm>
#include <bit>
#include <numeric>
#include <utility>

#include "core/error.h"
#include "core/random.h"
#include "core/units.h"

namespace plait {
namespace {

// A permutation of the numbers below `count` that needs no table: a Feistel network permutes the
// numbers below a power of four, and is applied again until it lands below `count`.
// Users' loss curves depend on every bit of it.
Index permute(Index index, Index count, std::uint64_t key) {
  constexpr int rounds = 8;
  const int bits = std::bit_width(static_cast<std::uint64_t>(count - 1));
  const int half_bits = std::max(2, (bits + 1) / 2);
  const std::uint64_t mask = (std::uint64_t{1} << half_bits) - 1;
  do {
    std::uint64_t left = index >> half_bits;
    std::uint64_t right = index & mask;
    for (int round = 0; round < rounds; ++round) {
      left = std::exchange(right, left ^ (mix(mix(key, round), right) & mask));
    }
    index = static_cast<Index>(left << half_bits | right);
  } while (index >= count);
  return index;
}

}  // namespace

void Batch::reset(Index rows, Index seq_len) {
  const Index places = rows * seq_len;
  lengths.assign(rows, 0);
  inputs.assign(places, 0);
  targets.assign(places, 0);
  weights.assign(places, 0.0F);
  positions.assign(places, 0);
  preferences.assign(places, 0);
  references.clear();
}

// Some adjacent places of a batch.
struct Samples::Row {
  Batch& batch;
  Range places;

  template <class T>
  std::span<T> of(std::vector<T> Batch::* matrix) const {
    return std::span(batch.*matrix).subspan(places.begin, places.size());
  }
};

Samples::Samples(TokenStream tokens, Index seq_len, std::optional<std::uint64_t> shuffle_seed,
                 std::string_view key, std::optional<Masking> masking, SamplePacking packing)
    : tokens_(std::move(tokens)),
      seq_len_(seq_len),
      spacing_(seq_len, masking.has_value()),
      packing_(std::make_shared<SamplePacking>(std::move(packing))),
      records_(packing_->mode == PackingMode::records
                   ? std::make_shared<PackedRecords>(packing_->record_bounds, seq_len,
                                                     packing_->streams, !packing_->rejected.empty())
                   : nullptr),
      count_(records_ ? records_->samples() : spacing_.samples_in(tokens_.size())),
      shuffle_seed_(shuffle_seed),
      masking_(masking) {
  if (count_ < 1 && !packing_->rejected.empty()) {
    refuse("{}: no pair of {} fits in data.seq_len {}. The longest needs {}.", key, tokens_.name(),
           seq_len, longest_record(*packing_).places);
  }
  if (count_ < 1 && records_) {
    refuse("{} gets no record of two tokens or more from {}. Give more data.", key, tokens_.name());
  }
  if (count_ < 1) {
    refuse(
        "{} is too short: it gets {} from {}, but one sample needs {}. Give more data, or "
        "lower data.seq_len.",
        key, counted(tokens_.size(), "token"), tokens_.name(), spacing_.stride + spacing_.overlap);
  }
}

Index Samples::tail() const {
  return records_ ? 0 : tokens_.size() - spacing_.overlap - count_ * spacing_.stride;
}

Index Samples::sample_at(Index position) const {
  if (!shuffle_seed_) return position % count_;
  const Index epoch = position / count_;
  const std::uint64_t key = salted(site_key(*shuffle_seed_, "data.shuffle"));
  return permute(position % count_, count_, mix(key, epoch));
}

std::vector<Index> Samples::records_at(Index position) const {
  const std::vector<Index>& bounds = packing_->record_bounds;
  std::vector<Index> numbers;
  for (const Range record : (*records_)[sample_at(position)]) {
    numbers.push_back(std::ranges::upper_bound(bounds, record.begin) - bounds.begin() - 1);
  }
  return numbers;
}

// The first source is drawn as it would be alone, so a run can gain sources and keep its order.
std::uint64_t Samples::salted(std::uint64_t key) const {
  return salt_ == 0 ? key : mix(site_key(key, "source"), salt_);
}

Masking Samples::salted_masking() const {
  Masking masking = *masking_;
  masking.key = salted(masking.key);
  return masking;
}

void Samples::read(Range positions, Batch& batch) const {
  batch.reset(positions.size(), seq_len_);
  for (Index row = 0; row < positions.size(); ++row) read_row(positions.begin + row, batch, row);
}

void Samples::read_row(Index position, Batch& batch, Index row_number) const {
  const Row row = {batch, Range{0, seq_len_}.shifted(row_number * seq_len_)};
  const Index sample = sample_at(position);
  const Index start = sample * spacing_.stride;
  batch.lengths[row_number] = seq_len_;
  if (records_) {
    batch.lengths[row_number] = read_records(sample, row);
    if (references_) read_references(position, row);
  } else if (masking_) {
    const Row text = {batch, {row.places.begin + 1, row.places.end - 1}};
    tokens_.read(start, text.of(&Batch::targets), text.of(&Batch::weights));
    // The start token is not of the text, and so ends no document.
    row.of(&Batch::targets).front() = -1;
    number_documents(start - 1, row.of(&Batch::targets), row);
    salted_masking().apply(position, row.of(&Batch::inputs), row.of(&Batch::targets),
                           row.of(&Batch::weights));
  } else {
    read_run(start, row);
    number_documents(start, row.of(&Batch::inputs), row);
  }
}

// Each target is the next token.
void Samples::read_run(Index start, const Row& row) const {
  const std::span inputs = row.of(&Batch::inputs), targets = row.of(&Batch::targets);
  tokens_.read(start, inputs.first(1));
  tokens_.read(start + 1, targets, row.of(&Batch::weights));
  std::copy(targets.begin(), targets.end() - 1, inputs.begin() + 1);
}

// Each place of the padding stays a document of its own, which costs attention the least.
Index Samples::read_records(Index sample, const Row& row) const {
  Row part = {row.batch, {row.places.begin, row.places.begin}};
  for (const Range record : (*records_)[sample]) {
    part.places = Range{0, record.size() - 1}.shifted(part.places.end);
    read_run(record.begin, part);
    const std::span positions = part.of(&Batch::positions);
    std::iota(positions.begin(), positions.end(), 0);
    if (packing_->rejected.empty()) continue;
    const RejectedAnswer& answer =
        *std::ranges::lower_bound(packing_->rejected, record.begin, {}, &RejectedAnswer::start);
    const Index chosen = answer.start - record.begin;
    std::iota(positions.begin() + chosen, positions.end(), answer.shared_prompt);
    std::ranges::fill(part.of(&Batch::preferences).first(chosen), 1);
    std::ranges::fill(part.of(&Batch::preferences).subspan(chosen), -1);
  }
  return part.places.end - row.places.begin;
}

void Samples::read_references(Index position, const Row& row) const {
  const Index width = std::ssize(*references_) / record_count();
  row.batch.references.resize(row.batch.inputs.size() * width);
  const std::vector<Index>& bounds = packing_->record_bounds;
  Index place = row.places.begin;
  for (const Index record : records_at(position)) {
    std::copy_n(&(*references_)[record * width], width, &row.batch.references[place * width]);
    place += bounds[record + 1] - bounds[record] - 1;
  }
}

// `text` has the stream's tokens from `start` on.
void Samples::number_documents(Index start, std::span<const TokenId> text, const Row& row) const {
  const std::span positions = row.of(&Batch::positions);
  if (packing() == PackingMode::stream) return std::iota(positions.begin(), positions.end(), 0);
  const std::vector<Index>& bounds = packing_->record_bounds;
  for (Index place = 1; place < seq_len_; ++place) {
    const bool starts = bounds.empty() ? text[place - 1] == packing_->end_of_text
                                       : std::ranges::binary_search(bounds, start + place);
    positions[place] = starts ? 0 : positions[place - 1] + 1;
  }
}

Index Samples::counted_tokens(Range positions) const {
  if (counts_every_token()) return positions.size() * seq_len_;
  Index sum = 0;
  Batch row;
  for (Index position = positions.begin; position < positions.end; ++position) {
    if (!tokens_.counts_every_token()) {
      read({position, position + 1}, row);
      sum += std::ranges::count(row.weights, 1.0F);
    } else if (masking_) {
      sum += salted_masking().chosen_tokens(position, seq_len_);
    } else {
      for (const Range record : (*records_)[sample_at(position)]) sum += record.size() - 1;
    }
  }
  return sum;
}

}  // namespace plait
