#include "data/dataset/samples.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "core/error.h"
#include "core/random.h"
#include "core/units.h"
#include "data/dataset/token_file.h"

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

Samples::Samples(TokenStream tokens, Index seq_len, std::optional<std::uint64_t> shuffle_seed,
                 std::string_view key, std::optional<Masking> masking)
    : tokens_(std::move(tokens)),
      seq_len_(seq_len),
      spacing_(seq_len, masking.has_value()),
      count_(spacing_.samples_in(tokens_.size())),
      shuffle_seed_(shuffle_seed),
      masking_(masking) {
  if (count_ < 1) {
    refuse(
        "{} is too short: it gets {} from {}, but one sample needs {}. Give more data, or "
        "lower data.seq_len.",
        key, counted(tokens_.size(), "token"), tokens_.name(), spacing_.stride + spacing_.overlap);
  }
}

Index Samples::sample_at(Index position) const {
  if (!shuffle_seed_) return position % count_;
  const Index epoch = position / count_;
  return permute(position % count_, count_, mix(site_key(*shuffle_seed_, "data.shuffle"), epoch));
}

void Samples::read(Range positions, Batch& batch) const {
  read_rows(positions, positions.size(), batch);
}

void Samples::read_once(Range positions, Batch& batch) const {
  read_rows(intersect(positions, {0, count_}), positions.size(), batch);
}

void Samples::read_rows(Range positions, Index rows, Batch& batch) const {
  batch.inputs.assign(rows * seq_len_, 0);
  batch.targets.assign(rows * seq_len_, 0);
  batch.weights.assign(rows * seq_len_, 0.0F);
  for (Index row = 0; row < positions.size(); ++row) {
    const Index start = sample_at(positions.begin + row) * spacing_.stride;
    const std::span inputs = std::span(batch.inputs).subspan(row * seq_len_, seq_len_);
    const std::span targets = std::span(batch.targets).subspan(row * seq_len_, seq_len_);
    const std::span weights = std::span(batch.weights).subspan(row * seq_len_, seq_len_);
    if (masking_) {
      tokens_.read(start, targets.subspan(1, spacing_.stride), weights.subspan(1, spacing_.stride));
      masking_->apply(positions.begin + row, inputs, targets, weights);
    } else {
      tokens_.read(start, inputs.first(1));
      tokens_.read(start + 1, targets, weights);
      std::copy(targets.begin(), targets.end() - 1, inputs.begin() + 1);
    }
  }
}

Index Samples::counted_tokens(Range positions) const {
  const bool has_prompts = !tokens_.counts_every_token();
  if (!has_prompts && !masking_) return positions.size() * seq_len_;
  Index sum = 0;
  Batch row;
  for (Index position = positions.begin; position < positions.end; ++position) {
    if (has_prompts) read({position, position + 1}, row);
    sum += has_prompts ? std::ranges::count(row.weights, 1.0F)
                       : masking_->chosen_tokens(position, seq_len_);
  }
  return sum;
}

BatchReader::BatchReader(Samples samples, Index global_batch, Range rows)
    : samples_(std::move(samples)), global_batch_(global_batch), rows_(rows) {}

const Batch& BatchReader::read(Index position) {
  prefetch(position);
  next_is_ready_.get();
  std::swap(current_, next_);
  prefetch(position + global_batch_);
  return current_;
}

std::optional<std::string> BatchReader::find_fault(Index position) {
  // Reading checks the files that it needs. The others take turns, to spare a shared file system.
  constexpr Index files_at_a_time = 4;
  prefetch(position);
  try {
    next_is_ready_.get();
  } catch (const InputError& fault) {
    return fault.what();
  }
  return samples_.tokens().find_change(files_at_a_time);
}

void BatchReader::prefetch(Index position) {
  if (position == next_position_) return;
  if (next_is_ready_.valid()) next_is_ready_.wait();
  next_position_ = position;
  next_is_ready_ = std::async(std::launch::async, [this, position] { fill(position, next_); });
}

void BatchReader::fill(Index position, Batch& batch) const {
  samples_.read(rows_.shifted(position), batch);
  batch.counted_in_step = samples_.counted_tokens({position, position + global_batch_});
}

}  // namespace plait
