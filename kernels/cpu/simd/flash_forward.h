#pragma once

#include "kernels/cpu/simd/decode.h"
#include "kernels/cpu/simd/flash_blocks.h"

namespace plait::cpu {
namespace {

// One worker's forward pass.
class FlashForward {
 public:
  FlashForward(const kernel::FlashAttention& k, Index keys_at_once, Worker& worker)
      : k_(k),
        keys_at_once_(keys_at_once),
        size_(k.layout.head_size),
        value_size_(k.layout.value_size),
        dropout_(k.softmax_options.dropout),
        head_(k, worker),
        queries_(take_per_query(worker, size_)),
        out_(take_per_query(worker, value_size_)),
        scores_(take_matrix(worker, key_block, query_panel)),
        bits_(take_per_query(worker, key_block / 2)),
        staging_(take_staging(k.layout, worker)) {}

  void attend(const QueryBlock& block) {
    block.load_queries(as_floats(block.rows_of(k_.q, size_), staging_), queries_);
    std::fill_n(out_.data, value_size_ * out_.stride, 0.0F);
    // Finite, so that a query that has seen no key yet subtracts no infinity from another.
    std::fill_n(largest_, query_block, std::numeric_limits<float>::lowest());
    std::fill_n(sums_, query_block, 0.0F);
    if (k_.softmax_options.sinks) start_from_sinks(block);
    const Range all = block.keys_for({0, block.count});
    for (Index origin = all.begin / 16 * 16; origin < all.end; origin += keys_at_once_) {
      head_.extend(block, std::min(origin + keys_at_once_, all.end));
      for (Index q = 0; q < block.count; q += query_panel) {
        const Range keys =
            intersect(block.keys_for(block.panel(q)), {origin, origin + keys_at_once_});
        if (!keys.empty()) attend_panel(block, block.panel(q), keys, origin);
      }
    }
    finish(block);
  }

 private:
  // A sink is a key that comes before all others, and whose value is zero.
  void start_from_sinks(const QueryBlock& block) {
    const Tensor sinks = block.rows_of(k_.softmax_options.sinks, 1);
    for (Index q = 0; q < block.count; ++q) {
      largest_[q] = std::max(largest_[q], element(sinks, q, 0) * log2_e);
      sums_[q] = 1;
    }
  }

  void attend_panel(const QueryBlock& block, Range queries, Range keys, Index origin) {
    const Matrix out = out_.from(0, queries.begin);
    multiply_padded({as_factor(head_.keys.from(keys.begin, 0)), queries_.from(0, queries.begin),
                     size_, scores_},
                    keys.size(), queries.size());
    block.cap_and_mask(scores_, keys, queries);
    if (dropout_) block.draw(dropout_, keys, queries, origin, bits_);
    for (Index q = queries.begin; q < queries.end; q += lanes) {
      update_softmax(scores_.data + q - queries.begin, q, keys.shifted(-origin));
    }
    multiply_padded(
        {as_transposed_factor(head_.values.from(keys.begin, 0)), scores_, keys.size(), out, out},
        value_size_, queries.size());
  }

  // One step of the online softmax, for the vector of queries at q: turns the scores into weights
  // relative to the largest so far, and rescales what was summed relative to an earlier one.
  void update_softmax(float* scores, Index q, Range keys) {
    const Index count = keys.size();
    const Floats before = load(largest_ + q);
    Floats chains[4] = {before, before, before, before};
    for (Index key = 0; key < count; key += 4) {
      PLAIT_UNROLLED
      for (int i = 0; i < 4; ++i) {
        chains[i] = maximum(chains[i], load(scores + std::min(key + i, count - 1) * query_panel));
      }
    }
    const Floats largest = maximum(maximum(chains[0], chains[1]), maximum(chains[2], chains[3]));
    const bool fast = k_.softmax_options.fast_exponential;
    const Dropout dropout = dropout_;
    const Matrix bits = bits_.from(0, q);
    Floats sum = {};
    for (Index key = keys.begin; key < keys.end; ++key, scores += query_panel) {
      const Floats weight = power_of_two(load(scores) - largest, fast);
      sum += weight;
      store(scores, dropout ? weight * dropout.tile_factors(bits, key) : weight);
    }
    const Floats kept = power_of_two(before - largest);
    store(largest_ + q, largest);
    store(sums_ + q, multiply_add(load(sums_ + q), kept, sum));
    rescale(q, kept);
  }

  void rescale(Index q, Floats factors) const {
    const Matrix out = out_.from(0, q);
    for (Index f = 0; f < value_size_; ++f) store(out.row(f), load(out.row(f)) * factors);
  }

  void finish(const QueryBlock& block) const {
    for (Index q = 0; q < block.count; q += lanes) rescale(q, 1 / load(sums_ + q));
    transpose_into(block.rows_of(k_.out, value_size_), out_, staging_);
    float* log_sum_exp = block.log_sum_exp();
    for (Index q = 0; q < block.count; ++q) {
      log_sum_exp[q] = largest_[q] * std::numbers::ln2 + std::log(sums_[q]);
    }
  }

  const kernel::FlashAttention& k_;
  Index keys_at_once_;
  Index size_;
  Index value_size_;
  Dropout dropout_;
  HeadCopy head_;
  Matrix queries_;  // [feature, query], like `out_`.
  Matrix out_;
  Matrix scores_;  // [key, query of the panel]
  Matrix bits_;
  Matrix staging_;
  float largest_[query_block];
  float sums_[query_block];
};

void run(const kernel::FlashAttention& k, const Context& context) {
  if (k.layout.queries < 4 && k.softmax_options.dropout.probability == 0 && !context.exact) {
    return decode(k, context.team);
  }
  context.team.run(attention_workers(k.layout, context.team), [&](const Worker& worker) {
    for_stealable_blocks(k, worker, [&](Range blocks, Worker runner) {
      FlashForward pass(k, keys_at_once(context), runner);
      for (Index number = blocks.begin; number < blocks.end; ++number) pass.attend({k, number});
    });
  });
}

}  // namespace
}  // namespace plait::cpu
