#pragma once

// A matrix product's operands in shared memory, and what a warp does with them: on tensor cores in
// bf16, and with one fused multiply-add after another in fp32.

#include "kernels/cuda/own/fragment.h"

namespace plait::cuda::own {

constexpr int product_threads = 256;

// `extent` rows of the left operand, or columns of the right, by one step of the depth. They lie as
// in global memory: in lines of one depth each if `depth_major`, and else in lines along the depth.
template <class T, int extent, bool depth_major>
struct OperandTile {
  static constexpr int per_copy = sizeof(Words) / sizeof(T);
  static constexpr int depth = 8 * per_copy;
  static constexpr int lines = depth_major ? depth : extent;
  static constexpr int width = depth_major ? extent : depth;
  // An odd number of 16-byte units, so that eight lines lie in different banks.
  static constexpr int pitch = width + per_copy;
  static constexpr int bytes = lines * pitch * sizeof(T);

  T* data;

  PLAIT_DEVICE T& at(int index, int term) const {
    return depth_major ? data[term * pitch + index] : data[index * pitch + term];
  }

  // The whole block starts copying the depths from `begin` to `end`. Zeros stand for the rest.
  PLAIT_DEVICE void fetch(const Matrix<T>& x, Index first, int begin, int end) const {
    constexpr int copies_per_line = width / per_copy;
    constexpr int lines_at_once = product_threads / copies_per_line;
    const int line = thread_index() / copies_per_line;
    const int column = thread_index() % copies_per_line * per_copy;
    const Index lines_left = (depth_major ? end - begin : x.rows - first) - line;
    const Index columns_left = (depth_major ? x.columns - first : end - begin) - column;
    const T* from =
        depth_major ? &x.at(begin + line, first + column) : &x.at(first + line, begin + column);
    T* to = data + line * pitch + column;
    const bool aligned =
        (reinterpret_cast<std::uintptr_t>(from) | x.stride * sizeof(T)) % sizeof(Words) == 0;
    if (aligned && (columns_left >= per_copy || columns_left <= 0)) {
      PLAIT_UNROLL
      for (int down = 0; down < lines; down += lines_at_once) {
        copy_async(reinterpret_cast<std::byte*>(to + down * pitch), from + down * x.stride,
                   down < lines_left && columns_left > 0);
      }
      return;
    }
    PLAIT_ROLLED
    for (int down = 0; down < lines; down += lines_at_once) {
      for (int i = 0; i < per_copy; ++i) {
        to[down * pitch + i] =
            down < lines_left && i < columns_left ? from[down * x.stride + i] : T{};
      }
    }
  }

  // The 16 x 16 elements from there, as mma takes them. A left operand's four 8 x 8 matrices go
  // along the extent first, and a right operand's along the depth.
  PLAIT_DEVICE Words matrices(int index, int term, bool is_left) const {
    const int lane = lane_index();
    const int first_half = lane & 8, second_half = lane >> 1 & 8;
    index += (is_left ? first_half : second_half) + (depth_major ? 0 : lane & 7);
    term += (is_left ? second_half : first_half) + (depth_major ? lane & 7 : 0);
    return load_matrices(reinterpret_cast<const std::byte*>(&at(index, term)), depth_major);
  }
};

// sums += the warp's rows of a, from `row`, times its columns of b, over the first `terms` depths.
template <int strips, int columns, class Left, class Right>
PLAIT_DEVICE void add_products(Fragment<strips, columns>& sums, const Left& a, const Right& b,
                               int row, int column, int terms) {
  if constexpr (std::is_same_v<decltype(a.data), Bf16*>) {
    PLAIT_UNROLL
    for (int term = 0; term < Left::depth; term += 16) {
      if (term >= terms) break;
      Words left[strips];
      PLAIT_UNROLL
      for (int s = 0; s < strips; ++s) left[s] = a.matrices(row + s * strip_rows, term, true);
      PLAIT_UNROLL
      for (int across = 0; across < columns / 16; ++across) {
        const Words right = b.matrices(column + 16 * across, term, false);
        PLAIT_UNROLL
        for (int s = 0; s < strips; ++s) {
          mma(sums.at[s][2 * across], left[s], right.at[0], right.at[1]);
          mma(sums.at[s][2 * across + 1], left[s], right.at[2], right.at[3]);
        }
      }
    }
  } else {
    for (int term = 0; term < terms; ++term) {
      sums.for_each([&](float& sum, Slot slot) {
        sum = fmaf(a.at(row + row_of_line(slot.line()), term), b.at(column + slot.column(), term),
                   sum);
      });
    }
  }
}

}  // namespace plait::cuda::own
