#include "parallel/runtime/feeder.h"

#include <algorithm>
#include <vector>

namespace plait {
namespace {

// Takes the `own` positions of each sample.
template <class T>
void copy_and_pad(std::span<const T> from, Index sequence, Range own, std::span<T> to) {
  auto next = to.begin();
  for (Index first = 0; first < std::ssize(from); first += sequence) {
    next = std::copy_n(from.begin() + first + own.begin, own.size(), next);
  }
  std::fill(next, to.end(), 0);
}

}  // namespace

Feeder::Feeder(Executor& executor, Index sequence)
    : executor_(executor),
      sequence_(sequence),
      own_(ports().positions),
      tokens_(executor.device(), ports()[input::tokens]),
      targets_(executor.device(), ports()[input::targets]),
      weights_(executor.device(), ports()[input::loss_weights]),
      positions_(executor.device(), ports()[input::positions]),
      documents_(optional_mirror(executor, ports()[input::documents])),
      counted_tokens_(optional_mirror(executor, ports()[input::counted_tokens])),
      counted_numbers_(optional_mirror(executor, ports()[input::counted_numbers])),
      dropout_origins_(optional_mirror(executor, ports()[input::dropout_origin])),
      samples_(optional_mirror(executor, ports()[input::samples])),
      balance_weights_(optional_mirror<float>(executor, ports()[input::balance_weights])) {
  const Index count = std::ssize(tokens_.host()) / own_.size();
  places_ = Range{0, count}.shifted(count * executor.program().here.index(data_axis));

  const std::span<std::int32_t> positions = positions_.host();
  for (Index token = 0; token < std::ssize(positions); ++token) {
    positions[token] = own_.begin + token % own_.size();
  }
  positions_.upload();
  executor.wait();
}

void Feeder::feed(const LocalBatch& batch, float token_weight) const {
  copy_and_pad(batch.tokens, sequence_, own_, tokens_.host());
  copy_and_pad(batch.targets, sequence_, own_, targets_.host());
  copy_and_pad(batch.weights, sequence_, own_, weights_.host());
  for (float& weight : weights_.host()) weight *= token_weight;
  tokens_.upload();
  targets_.upload();
  weights_.upload();
  if (documents_) feed_documents(batch.positions);
  if (counted_tokens_) feed_counted_tokens();
}

void Feeder::feed_documents(std::span<const std::int32_t> positions) const {
  copy_and_pad(positions, sequence_, own_, positions_.host());
  const std::span<std::int32_t> documents = documents_->host();
  const auto position = [&](Index token) {
    return token < std::ssize(positions) ? positions[token] : 0;
  };
  for (Index token = std::ssize(documents) / 2 - 1, end = 0; token >= 0; --token) {
    const Index place = token % sequence_;
    if (place + 1 == sequence_ || position(token + 1) == 0) end = place + 1;
    documents[2 * token] = place - position(token);
    documents[2 * token + 1] = end;
  }
  positions_.upload();
  documents_->upload();
}

void Feeder::feed_counted_tokens() const {
  const Index size = ports().micro_batch_tokens;
  const std::span<std::int32_t> tokens = counted_tokens_->host(),
                                numbers = counted_numbers_->host();
  std::ranges::fill(tokens, -1);
  std::ranges::fill(numbers, -1);
  std::vector<Index> counts(tokens.size() / size);
  for (Index token = 0; token < std::ssize(tokens); ++token) {
    if (weights_.host()[token] == 0) continue;
    numbers[token] = counts[token / size]++;
    tokens[token / size * size + numbers[token]] = token % size;
  }
  counted_tokens_->upload();
  counted_numbers_->upload();
  executor_.set_counted_tokens(std::move(counts), size);
}

void Feeder::feed_samples(const LocalBatch& batch, double sample_weight) const {
  if (!samples_ || !balance_weights_) return;
  const Index per_micro_batch = ports().micro_batch_tokens / own_.size();
  for (Index sample = 0, token = 0; sample < places_.size(); ++sample) {
    Index length = 0;
    if (sample * sequence_ < std::ssize(batch.tokens)) {
      length = batch.lengths.empty() ? sequence_ : batch.lengths[sample];
    }
    for (Index position = own_.begin; position < own_.end; ++position, ++token) {
      samples_->host()[token] = position < length ? sample % per_micro_batch : -1;
      balance_weights_->host()[token] = position < length ? sample_weight / length / length : 0;
    }
  }
  samples_->upload();
  balance_weights_->upload();
}

void Feeder::feed_dropout_origins(Index step) const {
  if (!dropout_origins_) return;
  const std::span<std::int32_t> origins = dropout_origins_->host();
  const Index micro_batches = std::ssize(origins) / 2;
  for (Index index = 0; index < micro_batches; ++index) {
    origins[2 * index] = step;
    origins[2 * index + 1] = places_.begin + index * places_.size() / micro_batches;
  }
  dropout_origins_->upload();
}

}  // namespace plait
