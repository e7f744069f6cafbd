#pragma once

// A row of logits that a block passes over several times, and reads from memory once.
//
// Its first columns are held in shared memory, and if that is too small, the next ones in
// registers. On an H100 those take 227 and 80 KiB, which is 157,000 logits in bf16. Any others are
// read again in each pass.

#include "kernels/cuda/simt/launch.h"

namespace plait::cuda::own {

constexpr int most_holding_threads = 1024;
// The vectors that each of so many threads has registers for, beside those that it computes in.
template <class T>
constexpr int spare_vecs = 80 / sizeof(Vec8<T>);

// The most columns of a row of T that fit a block's shared memory, in whole vectors.
template <class T>
Index columns_that_fit(const Chip& chip, Index columns) {
  const auto room = (chip.shared_bytes - reduction_bytes) / static_cast<Index>(sizeof(Vec8<T>));
  return std::min(vecs_in(columns), room) * vec_size;
}

// A block for each row, with shared memory for `shared` of its columns.
inline Grid block_per_held_row(const Chip& chip, const Tensor& shape, Index shared) {
  Grid grid = block_per_row(shape);
  grid.shared_bytes += shared * size_of(shape.type);
  // Alone on its multiprocessor, a block needs more warps to hide their waits.
  if (2 * grid.shared_bytes > chip.shared_bytes) grid.threads = most_holding_threads;
  return grid;
}

// Holds `shared` columns in shared memory, and `Spare` vectors in each thread's registers. A thread
// only ever touches its own vectors, so it waits for no other.
template <class T, int Spare = 0>
class HeldRow {
 public:
  PLAIT_DEVICE HeldRow(const Matrix<T>& logits, Index row, Index shared = 0)
      : row_{&logits.at(row, 0), 1, logits.columns}, shared_(static_cast<int>(shared)) {
    for_spare([&](int i, int c) { spare_[i] = load(c); });
    const bool aligned = reinterpret_cast<std::uintptr_t>(row_.data) % sizeof(Words) == 0;
    for (int c = own_column(0); c < shared_; c += step()) {
      if (aligned && c + vec_size <= row_.columns) {
        PLAIT_UNROLL
        for (int p = 0; p < Vec8<T>::part_count; ++p) {
          copy_async(reinterpret_cast<std::byte*>(&slot(c).parts[p]), row_.data + c + 4 * p, true);
        }
      } else {
        slot(c) = load(c);
      }
    }
  }

  // Calls visit(column, vector) for this thread's vectors. Logits past the last are -infinity.
  // `visit` may overwrite its vector in memory, if no pass follows.
  template <class Visit>
  PLAIT_DEVICE void for_each(Visit visit) const {
    // Shared memory comes last, so that in the first pass it fills meanwhile.
    for_spare([&](int i, int c) { visit(c, spare_[i]); });
    for (int c = shared_ + own_column(Spare); c < row_.columns; c += step()) visit(c, load(c));
    wait_for_copies();
    for (int c = own_column(0); c < shared_; c += step()) visit(c, Vec8<T>(slot(c)));
  }

 private:
  PLAIT_DEVICE static int step() { return thread_count() * vec_size; }
  PLAIT_DEVICE static int own_column(int turn) { return turn * step() + thread_index() * vec_size; }
  PLAIT_DEVICE static Vec8<T>& slot(int column) {
    return *reinterpret_cast<Vec8<T>*>(shared_memory() + reduction_bytes + column * sizeof(T));
  }

  template <class Visit>
  PLAIT_DEVICE void for_spare(Visit visit) const {
    PLAIT_UNROLL
    for (int i = 0; i < Spare; ++i) {
      if (shared_ + own_column(i) < row_.columns) visit(i, shared_ + own_column(i));
    }
  }

  PLAIT_DEVICE Vec8<T> load(int column) const {
    const Vec8<T> vec = row_.load(0, column);
    if (column + vec_size <= row_.columns) return vec;
    return Vec8<T>::of([&](int i) { return column + i < row_.columns ? vec[i] : -infinity; });
  }

  Matrix<T> row_;
  int shared_;
  Vec8<T> spare_[Spare > 0 ? Spare : 1];
};

// The denominator of a row's softmax.
struct ExponentialSum {
  float largest;
  float sum;  // Of exp(logit - largest).
};

// The whole block makes one pass over the row, with a running maximum in each thread.
template <class T, int Spare>
PLAIT_DEVICE ExponentialSum exponential_sum(const HeldRow<T, Spare>& logits) {
  float own_largest = lowest_score;
  float sum = 0;
  logits.for_each([&](int /*column*/, const Vec8<T>& logit) {
    const float before = own_largest;
    for_vec([&](int i) { own_largest = fmaxf(own_largest, logit[i]); });
    sum *= fast_exp(before - own_largest);
    for_vec([&](int i) { sum += fast_exp(logit[i] - own_largest); });
  });
  const float largest = reduce_block(own_largest, Largest{});
  return {largest, reduce_block(sum * fast_exp(own_largest - largest), Add{})};
}

template <class T>
PLAIT_DEVICE ExponentialSum exponential_sum(const Matrix<T>& logits, Index row) {
  return exponential_sum(HeldRow<T>(logits, row));
}

}  // namespace plait::cuda::own
