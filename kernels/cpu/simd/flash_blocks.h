#pragma once

// What flash attention's two passes share.
//
// Scores are held transposed, with one query in each lane. The softmax then never looks across
// lanes, keys and values are broadcast as they lie, so any head size works, and Philox's bits come
// out in the order that the scores need.

#include "kernels/cpu/simd/textbook.h"

namespace plait::cpu {
namespace {

constexpr Index query_block = 128;
// The queries whose scores are computed and used together. Unseen keys are skipped by panel.
constexpr Index query_panel = std::max<Index>(16, tile_columns);
// Few enough for a panel's scores to stay in the L1 cache.
constexpr Index key_block = (query_panel == 16 ? 32 : 16) * tile_rows;

// The keys that are taken together. The exact mode has one number for all vector widths.
inline Index keys_at_once(const Context& context) {
  return context.exact ? 16 * tile_rows : key_block;
}

// Scratch of `rows` rows, with one column per query. An odd number of cache lines spreads over all
// cache sets.
inline Matrix take_per_query(Worker& worker, Index rows) {
  return take_matrix(worker, rows, query_block + cache_line);
}

// Scratch for a block's rows of any operand, where that is in bf16.
inline Matrix take_staging(const kernel::HeadLayout& layout, Worker& worker) {
  return take_matrix(worker, query_block, round_up(layout.larger_size(), lanes));
}

inline void transpose_into(const Tensor& out, Matrix x, Matrix staging) {
  transpose(x, floats_for(out, staging), out.columns, out.rows);
  round_into(out, staging);
}

// Up to `query_block` queries of one head. Blocks are numbered by sample, then head, then query.
class QueryBlock {
 public:
  static Index per_head(const kernel::HeadLayout& layout) {
    return divide_up(layout.queries, query_block);
  }

  QueryBlock(const kernel::FlashAttention& k, Index number)
      : sample(number / per_head(k.layout) / k.layout.heads),
        head(number / per_head(k.layout) % k.layout.heads),
        first(number % per_head(k.layout) * query_block),
        count(std::min(query_block, k.layout.queries - first)),
        k_(k) {
    for (Index q = 0; q < query_block; ++q) {
      const Index query = first + std::min(q, count - 1);
      const Range seen = seen_keys(k.softmax_options.visibility, k.layout.keys,
                                   sample * k.layout.queries + query, query);
      first_keys_[q] = seen.begin;
      key_ends_[q] = seen.end;
    }
  }

  const Index sample;
  const int head;
  const Index first;
  const Index count;

  bool starts_key_value_head() const { return first == 0 && k_.layout.starts_group(head); }
  Range panel(Index q) const { return {q, std::min(q + query_panel, count)}; }

  // The block's part of a matrix that has a row for each query, and `size` features a head.
  Tensor rows_of(const Tensor& x, Index size) const {
    return x.slice({Range{0, count}.shifted(sample * k_.layout.queries + first),
                    Range{0, size}.shifted(head * size)});
  }
  Tensor keys() const { return head_of_keys(k_.k, k_.layout, sample, head); }
  Tensor values() const { return head_of_keys(k_.v, k_.layout.of_values(), sample, head); }
  float* log_sum_exp() const {
    return k_.log_sum_exp.row<float>(sample * k_.layout.heads + head) + first;
  }

  // The keys that any of these queries needs computed.
  Range keys_for(Range queries) const {
    if (k_.softmax_options.explicit_mask) return {0, k_.layout.keys};
    return {first_keys_[queries.begin], key_ends_[queries.end - 1]};
  }

  // The queries that need any of these keys computed.
  Range queries_for(Range keys) const {
    if (k_.softmax_options.explicit_mask) return {0, count};
    return {std::upper_bound(key_ends_, key_ends_ + count, keys.begin) - key_ends_,
            std::lower_bound(first_keys_, first_keys_ + count, keys.end) - first_keys_};
  }

  // The queries, transposed from their `rows`. Unless the scores are capped, they are scaled so
  // that their scores are logits in base 2.
  void load_queries(Matrix rows, Matrix out) const {
    transpose_padded(rows, out, count, k_.layout.head_size);
    if (k_.softmax_options.soft_cap > 0) return;
    const float scale = k_.softmax_options.scale * log2_e;
    for (Index f = 0; f < k_.layout.head_size; ++f) {
      for (Index q = 0; q < count; q += lanes) store(out.row(f) + q, load(out.row(f) + q) * scale);
    }
  }

  // Makes logits in base 2 of `scores`, which starts at the first of these keys and queries.
  void cap_and_mask(Matrix scores, Range keys, Range queries) const {
    if (k_.softmax_options.soft_cap > 0) cap(scores, keys.size(), queries.size());
    if (k_.softmax_options.explicit_mask) return add_explicit_mask(scores, keys, queries);
    const Range seen_by_all = {first_keys_[queries.end - 1], key_ends_[queries.begin]};
    for (const Range partly_seen :
         {Range{0, seen_by_all.begin},
          Range{std::max(seen_by_all.begin, seen_by_all.end), keys.end}}) {
      const Range rows = intersect(partly_seen, keys);
      for (Index key = rows.begin; key < rows.end; ++key) {
        hide(scores.row(key - keys.begin), key, queries);
      }
    }
  }

  // `bits` starts at the key `origin`, a multiple of 16, and at the block's first query.
  void draw(const Dropout& dropout, Range keys, Range queries, Index origin, Matrix bits) const {
    for (Index key = keys.begin / 16 * 16; key < keys.end; key += 16) {
      for (Index q = queries.begin; q < queries.end; q += 16) {
        dropout.draw_tile(sample, k_.softmax_options.first_dropout_head + head, (first + q) / 16,
                          key / 16, bits.from((key - origin) / 2, q));
      }
    }
  }

 private:
  void cap(Matrix scores, Index keys, Index queries) const {
    const float limit = k_.softmax_options.soft_cap * log2_e;
    for (Index key = 0; key < keys; ++key) {
      for (float* x = scores.row(key); x < scores.row(key) + queries; x += lanes) {
        store(x, limit * capped(k_.softmax_options, load(x)).value);
      }
    }
  }

  void hide(float* scores, std::int32_t key, Range queries) const {
    for (Index q = 0; q < queries.size(); q += lanes) {
      const Ints first_key = load<Ints>(first_keys_ + queries.begin + q);
      const Ints key_end = load<Ints>(key_ends_ + queries.begin + q);
      // An earlier key's distance wraps around to a huge one.
      store(scores + q, Words(key - first_key) < Words(key_end - first_key) ? load(scores + q)
                                                                            : splat(-infinity));
    }
  }

  void add_explicit_mask(Matrix scores, Range keys, Range queries) const {
    const Tensor& mask = k_.softmax_options.explicit_mask;
    // A sample's rows are adjacent: the mask has one sample's, or those of all.
    const Index row = (sample * k_.layout.queries + first + queries.begin) % mask.rows;
    float transposed[key_block * query_panel];
    transpose_padded(matrix_of(mask).from(row, keys.begin), {transposed, query_panel},
                     queries.size(), keys.size());
    for (Index key = 0; key < keys.size(); ++key) {
      add_row(transposed + key * query_panel, scores.row(key), round_up(queries.size(), lanes));
    }
  }

  const kernel::FlashAttention& k_;
  // The keys that each query sees. Neither bound falls from one query to the next.
  std::int32_t first_keys_[query_block];
  std::int32_t key_ends_[query_block];
};

// Contiguous copies of one head's keys and values. In place their rows lie a multiple of a large
// power of two apart, and would crowd into a few cache sets.
class HeadCopy {
 public:
  HeadCopy(const kernel::FlashAttention& k, Worker& worker)
      : keys(take_matrix(worker, k.layout.keys, round_up(k.layout.head_size, lanes))),
        values(take_matrix(worker, k.layout.keys, round_up(k.layout.value_size, lanes))) {}

  const Matrix keys;
  const Matrix values;

  // Copies the keys below `end` that this block's head does not have here yet.
  void extend(const QueryBlock& block, Index end) {
    const Tensor source = block.keys();
    if (std::exchange(source_, source.data()) != source.data()) copied_ = 0;
    if (end <= copied_) return;
    copy_padded(source.slice_rows({copied_, end}), keys.from(copied_, 0));
    copy_padded(block.values().slice_rows({copied_, end}), values.from(copied_, 0));
    copied_ = end;
  }

 private:
  const void* source_ = nullptr;
  Index copied_ = 0;
};

int attention_workers(const kernel::HeadLayout& layout, const Team& team) {
  const Index heads = layout.samples * layout.heads;
  const Index cycles = heads * layout.queries * (layout.keys + 64) * layout.head_size / 8;
  return std::min<Index>(team.workers_for(cycles), heads * QueryBlock::per_head(layout));
}

// The worker's run of blocks. Later queries see more keys, so runs are equal in keys, not blocks.
Range blocks_of(const kernel::FlashAttention& k, const Worker& worker) {
  const Index per_head = QueryBlock::per_head(k.layout);
  const auto cost = [&](Index number) {
    const QueryBlock block(k, number);
    return block.count * (block.keys_for({0, block.count}).size() + 16);
  };
  Index head_cost = 0;
  for (Index number = 0; number < per_head; ++number) head_cost += cost(number);
  const auto start = [&](Index index) {
    const Index wanted = head_cost * k.layout.samples * k.layout.heads * index / worker.count();
    Index number = 0;
    for (Index left = wanted % head_cost; number < per_head && left > cost(number) / 2; ++number) {
      left -= cost(number);
    }
    return wanted / head_cost * per_head + number;
  };
  return {start(worker.index()), start(worker.index() + 1)};
}

// Cuts the worker's run where the keys change, and calls job(blocks, runner) on each piece. Idle
// workers may steal pieces.
template <class Job>
void for_stealable_blocks(const kernel::FlashAttention& k, const Worker& worker, Job job) {
  const Range run = blocks_of(k, worker);
  if (run.empty()) return;
  const Index per_head = QueryBlock::per_head(k.layout);
  const Range heads{run.begin / per_head, divide_up(run.end, per_head)};
  const auto follows = [&](Index head) { return !k.layout.starts_group(head % k.layout.heads); };
  worker.run_stealable(heads.size(), [&](Index piece, Worker runner) {
    const Index first = heads.begin + piece;
    if (piece > 0 && follows(first)) return;
    Index end = first + 1;
    while (follows(end)) ++end;
    job(intersect(run, {first * per_head, end * per_head}), runner);
  });
}

}  // namespace
}  // namespace plait::cpu
