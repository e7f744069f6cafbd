#pragma once

// Workers take equal runs of query blocks, as in the forward pass, so several may hold parts of one
// head's key and value gradients. The one with the head's first block stores its part. Each other
// sets its part aside, and these are added afterwards in a fixed order. Where the gradients
// go by query head, workers take whole heads instead.

#include "kernels/cpu/simd/flash_blocks.h"

namespace plait::cpu {
namespace {

// One worker's sums for the keys and values of one head.
struct KeyGradients {
  KeyGradients(const kernel::HeadLayout& layout, Worker& worker)
      : keys(take_matrix(worker, layout.keys, round_up(layout.head_size, lanes))),
        values(take_matrix(worker, layout.keys, round_up(layout.value_size, lanes))) {}

  void clear(Index rows) const {
    for (const Matrix& sums : {keys, values}) std::fill_n(sums.data, rows * sums.stride, 0.0F);
  }

  void write_to(const kernel::FlashAttentionBackward& k, const QueryBlock& block, Range rows,
                bool add, const Worker& worker) const {
    const auto write = [&](Matrix sums, const Tensor& gradient, const kernel::HeadLayout& layout) {
      const Tensor out = head_of_keys(gradient, layout, block.sample, block.head);
      for (Index r = rows.begin; r < rows.end; ++r) {
        Staging row(worker);
        sum_into(sums.row(r), add ? row.update(out, r) : row.write(out, r), layout.head_size, add);
      }
    };
    write(keys, k.k_gradient, k.gradient_layout());
    write(values, k.v_gradient, k.gradient_layout().of_values());
  }

  Matrix keys;
  Matrix values;
};

// One worker's backward pass.
class FlashBackward {
 public:
  FlashBackward(const kernel::FlashAttentionBackward& k, Index keys_at_once, Worker& worker)
      : k_(k),
        keys_at_once_(keys_at_once),
        size_(k.forward.layout.head_size),
        value_size_(k.forward.layout.value_size),
        dropout_(k.forward.softmax_options.dropout),
        head_(k.forward, worker),
        query_rows_(take_matrix(worker, query_block, head_.keys.stride)),
        gradient_rows_(take_matrix(worker, query_block, head_.values.stride)),
        queries_(take_per_query(worker, size_)),
        out_gradient_(take_per_query(worker, value_size_)),
        q_gradient_(take_per_query(worker, size_)),
        weights_(take_per_query(worker, key_block)),
        score_gradients_(take_per_query(worker, key_block)),
        bits_(take_per_query(worker, key_block / 2)),
        staging_(take_staging(k.forward.layout, worker)) {}

  // Stores the block's query gradients, and adds to those of its keys.
  void differentiate(const QueryBlock& block, const KeyGradients& sums) {
    load_block(block);
    const Range all = block.keys_for({0, block.count});
    for (Index origin = all.begin / 16 * 16; origin < all.end; origin += keys_at_once_) {
      const Range keys{origin, std::min(origin + keys_at_once_, all.end)};
      head_.extend(block, keys.end);
      for (Index q = 0; q < block.count; q += query_panel) {
        differentiate_panel(block, block.panel(q), keys);
      }
      add_to_keys(block, keys, weights_, gradient_rows_, sums.values, value_size_);
      add_to_keys(block, keys, score_gradients_, query_rows_, sums.keys, size_);
    }
    transpose_into(block.rows_of(k_.q_gradient, size_), q_gradient_, staging_);
  }

 private:
  void load_block(const QueryBlock& block) {
    const Matrix out = as_floats(block.rows_of(k_.forward.out, value_size_), staging_);
    copy_padded(block.rows_of(k_.forward.q, size_), query_rows_);
    copy_padded(block.rows_of(k_.out_gradient, value_size_), gradient_rows_);
    block.load_queries(query_rows_, queries_);
    transpose_padded(gradient_rows_, out_gradient_, block.count, value_size_);
    std::fill_n(q_gradient_.data, size_ * q_gradient_.stride, 0.0F);
    const float* log_sum_exp = block.log_sum_exp();
    for (Index q = 0; q < block.count; ++q) {
      normalizers_[q] = log_sum_exp[q] * std::numbers::log2e;
      deltas_[q] = dot(out.row(q), gradient_rows_.row(q), value_size_);
    }
  }

  void differentiate_panel(const QueryBlock& block, Range queries, Range block_keys) {
    const Index origin = block_keys.begin;
    const Range keys = intersect(block.keys_for(queries), block_keys);
    clear(queries, {0, std::min(keys.begin, block_keys.end) - origin});
    clear(queries, {keys.end - origin, block_keys.size()});
    if (keys.empty()) return;
    const Matrix head_keys = head_.keys.from(keys.begin, 0);
    const Matrix weights = weights_.from(keys.begin - origin, queries.begin);
    const Matrix score_gradients = score_gradients_.from(keys.begin - origin, queries.begin);
    const Matrix q_gradient = q_gradient_.from(0, queries.begin);
    multiply_padded({as_factor(head_.values.from(keys.begin, 0)),
                     out_gradient_.from(0, queries.begin), value_size_, score_gradients},
                    keys.size(), queries.size());
    multiply_padded({as_factor(head_keys), queries_.from(0, queries.begin), size_, weights},
                    keys.size(), queries.size());
    block.cap_and_mask(weights, keys, queries);
    if (dropout_) block.draw(dropout_, keys, queries, origin, bits_);
    const Range rows = keys.shifted(-origin);
    for (Index q = queries.begin; q < queries.end; q += lanes) {
      k_.forward.softmax_options.soft_cap > 0 ? softmax_backward<true>(q, rows)
                                              : softmax_backward<false>(q, rows);
    }
    multiply_padded(
        {as_transposed_factor(head_keys), score_gradients, keys.size(), q_gradient, q_gradient},
        size_, queries.size());
  }

  // Keys that a panel skips add nothing to the products over the whole block.
  void clear(Range queries, Range rows) const {
    for (Index r = rows.begin; r < rows.end; ++r) {
      for (Index q = queries.begin; q < queries.end; q += lanes) {
        store(weights_.row(r) + q, Floats{});
        store(score_gradients_.row(r) + q, Floats{});
      }
    }
  }

  // Turns logits into weights after dropout, and the weights' gradients into the scores'.
  template <bool is_capped>
  void softmax_backward(Index q, Range rows) const {
    const Floats normalizer = load(normalizers_ + q);
    const Floats delta = load(deltas_ + q);
    const Floats scale = splat(k_.forward.softmax_options.scale);
    const float to_tanh = is_capped ? 1 / (k_.forward.softmax_options.soft_cap * log2_e) : 0;
    const bool fast = k_.forward.softmax_options.fast_exponential;
    const Dropout dropout = dropout_;
    const Matrix bits = bits_.from(0, q);
    for (Index r = rows.begin; r < rows.end; ++r) {
      float* weight = weights_.row(r) + q;
      float* gradient = score_gradients_.row(r) + q;
      const Floats probability = power_of_two(load(weight) - normalizer, fast);
      const Floats factor = dropout ? dropout.tile_factors(bits, r) : splat(1);
      Floats slope = scale;
      if constexpr (is_capped) {
        // A masked logit is -infinity, and gets a slope of 0.
        const Floats tanh = load(weight) * to_tanh;
        slope *= maximum(Floats{}, 1 - tanh * tanh);
      }
      store(weight, probability * factor);
      store(gradient, multiply_add(load(gradient), factor, -delta) * (probability * slope));
    }
  }

  // sums[key] += the sum over the queries that see it of per_score[key, query] * per_query[query].
  void add_to_keys(const QueryBlock& block, Range keys, Matrix per_score, Matrix per_query,
                   Matrix sums, Index size) const {
    for (Index key = keys.begin; key < keys.end; key += tile_rows) {
      const Range tile = {key, std::min<Index>(key + tile_rows, keys.end)};
      const Range queries = block.queries_for(tile);
      if (queries.empty()) continue;
      const Matrix out = sums.from(key, 0);
      multiply_padded({as_factor(per_score.from(key - keys.begin, queries.begin)),
                       per_query.from(queries.begin, 0), queries.size(), out, out},
                      tile.size(), size);
    }
  }

  const kernel::FlashAttentionBackward& k_;
  Index keys_at_once_;
  Index size_;
  Index value_size_;
  Dropout dropout_;
  HeadCopy head_;
  Matrix query_rows_;  // [query, feature], like the next.
  Matrix gradient_rows_;
  Matrix queries_;  // [feature, query], like the next two.
  Matrix out_gradient_;
  Matrix q_gradient_;
  Matrix weights_;  // [key, query], like the next.
  Matrix score_gradients_;
  Matrix bits_;
  Matrix staging_;
  float normalizers_[query_block] = {};
  float deltas_[query_block] = {};  // The dot product of each output and its gradient.
};

// For blocks that share a key-value head. If they start in the middle of that head, their sums stay
// in `partial` for the caller to add. Only a run's first piece can, and that one is never stolen,
// so the caller finds `partial` in its own worker's scratch.
void differentiate_blocks(const kernel::FlashAttentionBackward& k, Range blocks,
                          const Context& context, Worker runner) {
  const kernel::FlashAttention& forward = k.forward;
  const KeyGradients partial(forward.layout, runner);
  const KeyGradients own(forward.layout, runner);
  FlashBackward pass(k, keys_at_once(context), runner);
  const QueryBlock first(forward, blocks.begin);
  const bool starts = k.by_query_head || first.starts_key_value_head();
  const KeyGradients& sums = starts ? own : partial;
  sums.clear(forward.layout.keys);
  for (Index number = blocks.begin; number < blocks.end; ++number) {
    pass.differentiate({forward, number}, sums);
  }
  if (starts) sums.write_to(k, first, {0, forward.layout.keys}, /*add=*/false, runner);
}

void run(const kernel::FlashAttentionBackward& k, const Context& context) {
  const kernel::FlashAttention& forward = k.forward;
  const int workers = attention_workers(forward.layout, context.team);
  if (k.by_query_head) {
    return context.team.run(workers, [&](const Worker& worker) {
      const Range heads = worker.share(Index{forward.layout.samples} * forward.layout.heads);
      const Index per_head = QueryBlock::per_head(forward.layout);
      worker.run_stealable(heads.size(), [&](Index piece, Worker runner) {
        differentiate_blocks(k, Range{0, per_head}.shifted((heads.begin + piece) * per_head),
                             context, runner);
      });
    });
  }
  context.team.run(workers, [&](const Worker& worker) {
    for_stealable_blocks(forward, worker, [&](Range blocks, Worker runner) {
      differentiate_blocks(k, blocks, context, runner);
    });
  });
  context.team.run(workers, [&](Worker& worker) {
    // Skips this worker's own partial sums, which others are reading, so that staging follows them.
    const KeyGradients set_aside(forward.layout, worker);
    for (int index = 1; index < workers; ++index) {
      Worker other = context.team.worker(index, workers);
      const Range blocks = blocks_of(forward, other);
      if (blocks.empty()) continue;
      const QueryBlock first(forward, blocks.begin);
      if (first.starts_key_value_head()) continue;
      KeyGradients(forward.layout, other)
          .write_to(k, first, worker.share(forward.layout.keys), /*add=*/true, worker);
    }
  });
}

}  // namespace
}  // namespace plait::cpu
