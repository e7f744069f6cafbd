#pragma once

// Ampere's flash attention is written once, over two kinds of tile arithmetic with the same
// members.
//
// A block keeps `rows()` tokens in shared memory, `strips` strips for each warp, and streams
// others past them `step` at a time. It computes `width` features of its result; a wider head
// takes several blocks.

#include "kernels/cuda/own/fragment.h"

namespace plait::cuda::own {

// One head of one sample: `rows` tokens of `size` features.
struct Head {
  std::byte* data = nullptr;
  Index stride = 0;  // In elements.
  int rows = 0;
  int size = 0;
  bool bf16 = false;

  // The first head of the first sample.
  static Head of(const Tensor& tensor, int rows, int size) {
    return {tensor.data<std::byte>(), tensor.stride, rows, size, tensor.type == DType::bf16};
  }

  PLAIT_DEVICE Head of_head(int sample, int head) const {
    const Index offset = Index{sample} * rows * stride + Index{head} * size;
    return {data + offset * (bf16 ? 2 : 4), stride, rows, size, bf16};
  }
  template <class T>
  PLAIT_DEVICE T* at(int row, int feature) const {
    return reinterpret_cast<T*>(data) + row * stride + feature;
  }
};

// Two such blocks leave each thread all 255 registers.
constexpr int most_flash_threads = 128;
constexpr int flash_blocks = 2;

// For bf16 heads of up to `padded_size` features, whose rows are whole, aligned vectors. The first
// `held` of the block's own matrices stay in registers: as many as there is room for.
template <int padded_size, int strip_count, int step_rows, int held, int result_width = padded_size>
struct TensorCoreTiles {
  static constexpr int strips = strip_count;
  static constexpr int step = step_rows;
  static constexpr int width = result_width;
  using Scores = Fragment<strips, step>;
  using Result = Fragment<strips, width>;

  PLAIT_PORTABLE static int warps() { return most_flash_threads / warp_size; }
  PLAIT_PORTABLE static int rows() { return warps() * strips * strip_rows; }
  PLAIT_PORTABLE static int row_bytes() { return padded_size * sizeof(Bf16); }

  // The whole block starts copying `count` tokens from `first`. Zeros stand for what is not there.
  PLAIT_DEVICE void fetch(std::byte* tile, int count, const Head& head, int first) const {
    constexpr unsigned vecs = padded_size / vec_size;
    constexpr int rows_at_once = most_flash_threads / vecs;
    const int vec = thread_index() % vecs, own_row = thread_index() / vecs;
    const int end = vec * vec_size < head.size ? head.rows - first - own_row : 0;
    const Bf16* from = head.at<Bf16>(first + own_row, vec * vec_size);
    PLAIT_UNROLL
    for (int row = 0; row < count; row += rows_at_once) {
      copy_async(tile + row / 8 * 8 * row_bytes() + offset(own_row + row % 8, vec), from,
                 row < end);
      from += rows_at_once * head.stride;
    }
  }

  // The warp's rows of one of the block's own matrices, which are a left operand in every step.
  struct OwnInMemory {
    const std::byte* rows;

    PLAIT_DEVICE Words tile(int strip, int across) const {
      const int start = offset(lane_index() & 15, lane_index() >> 4);
      return load_matrices(rows + moved(start, strip, across), false);
    }
  };

  struct OwnInRegisters {
    Words tiles[strips][padded_size / 16];

    PLAIT_DEVICE explicit OwnInRegisters(const std::byte* rows) {
      PLAIT_UNROLL
      for (int i = 0; i < strips * padded_size / 16; ++i) {
        tiles[i % strips][i / strips] = OwnInMemory{rows}.tile(i % strips, i / strips);
      }
    }
    PLAIT_DEVICE Words tile(int strip, int across) const { return tiles[strip][across]; }
  };

  template <int which>
  using Own = std::conditional_t<(which < held), OwnInRegisters, OwnInMemory>;

  // scores += own streamedᵀ
  template <class OwnRows>
  PLAIT_DEVICE void multiply_transposed(Scores& scores, const OwnRows& own,
                                        const std::byte* streamed) const {
    const int lane = lane_index();
    const int streamed_start = offset((lane & 7) + 8 * (lane >> 4), lane >> 3 & 1);
    PLAIT_UNROLL
    for (int across = 0; across < padded_size / 16; ++across) {
      Words a[strips];
      PLAIT_UNROLL
      for (int s = 0; s < strips; ++s) a[s] = own.tile(s, across);
      PLAIT_UNROLL
      for (int down = 0; down < step / 16; ++down) {
        add_products(scores, down, a,
                     load_matrices(streamed + moved(streamed_start, down, across), false));
      }
    }
  }

  // result += weights streamed, in the features from `first_feature`.
  PLAIT_DEVICE void multiply(Result& result, const Scores& weights, const std::byte* streamed,
                             int first_feature) const {
    const int start = offset(lane_index() & 15, lane_index() >> 4);
    if (width < padded_size) streamed += first_feature * sizeof(Bf16);
    PLAIT_UNROLL
    for (int down = 0; down < step / 16; ++down) {
      Words a[strips];
      PLAIT_UNROLL
      for (int s = 0; s < strips; ++s) a[s] = weights.as_operand(s, down);
      PLAIT_UNROLL
      for (int across = 0; across < width / 16; ++across) {
        add_products(result, across, a, load_matrices(streamed + moved(start, down, across), true));
      }
    }
  }

  // Writes the warp's result to the tokens from `first`. It passes through `own`, which is
  // overwritten, so that each lane writes whole vectors.
  PLAIT_DEVICE void store(Result& result, std::byte* own, const Head& head, int first,
                          int first_feature) const {
    sync_warp();
    result.for_each([&](float value, Slot slot) {
      if (slot.element % 2 == 1) return;
      auto* vec = own + offset(row_of_line(slot.line()), slot.tile);
      reinterpret_cast<std::uint32_t*>(vec)[place_in_quad()] =
          pack_bf16(value, result[slot.next()]);
    });
    sync_warp();
    constexpr unsigned vecs = width / vec_size;
    const int vec = lane_index() % vecs, feature = first_feature + vec * vec_size;
    const int end = feature < head.size ? smaller(strips * strip_rows, head.rows - first) : 0;
    for (int row = lane_index() / vecs; row < end; row += warp_size / vecs) {
      *reinterpret_cast<Words*>(head.at<Bf16>(first + row, feature)) =
          *reinterpret_cast<const Words*>(own + offset(row, vec));
    }
  }

 private:
  // Each row's vectors are permuted, so that the eight rows of one matrix lie in different banks.
  PLAIT_DEVICE static int offset(int row, int vec) {
    return row * row_bytes() + (vec ^ (row & 7)) * 16;
  }

  // The offset `down` and `across` 16 x 16 tiles from `start`, which lies in the first. In this
  // form all tiles are constant distances from four addresses, which spares registers.
  PLAIT_DEVICE static int moved(int start, int down, int across) {
    return (start ^ (across % 4 * 32)) + across / 4 * 128 + down * 16 * row_bytes();
  }

  // Adds a b to the 16 columns `across` of each strip.
  template <class Sum>
  PLAIT_DEVICE static void add_products(Sum& sum, int across, const Words (&a)[strips],
                                        const Words& b) {
    PLAIT_UNROLL
    for (int s = 0; s < strips; ++s) {
      mma(sum.at[s][2 * across], a[s], b.at[0], b.at[1]);
      mma(sum.at[s][2 * across + 1], a[s], b.at[2], b.at[3]);
    }
  }
};

// For any type, head size and alignment, in fp32 throughout.
struct PlainTiles {
  static constexpr int strips = 1;
  static constexpr int step = 16;
  static constexpr int width = 64;
  using Scores = Fragment<strips, step>;
  using Result = Fragment<strips, width>;

  template <int which>
  using Own = const std::byte*;

  int padded_size = 0;  // In whole vectors.
  int warp_count = 0;

  PLAIT_PORTABLE int warps() const { return warp_count; }
  PLAIT_PORTABLE int rows() const { return warp_count * strip_rows; }
  PLAIT_PORTABLE int row_bytes() const { return pitch() * sizeof(float); }

  PLAIT_DEVICE void fetch(std::byte* tile, int count, const Head& head, int first) const {
    for (int row = warp_index(); row < count; row += warp_count) {
      for (int feature = lane_index(); feature < padded_size; feature += warp_size) {
        float value = 0;
        if (first + row < head.rows && feature < head.size) {
          value = head.bf16 ? widen(*head.at<Bf16>(first + row, feature))
                            : *head.at<float>(first + row, feature);
        }
        reinterpret_cast<float*>(tile)[row * pitch() + feature] = value;
      }
    }
  }

  PLAIT_DEVICE void multiply_transposed(Scores& scores, const std::byte* own,
                                        const std::byte* streamed) const {
    for (int feature = 0; feature < padded_size; feature += 4) {
      scores.for_each([&](float& score, Slot slot) {
        const auto a = read<4>(own, row_of_line(slot.line()), feature);
        const auto b = read<4>(streamed, slot.column(), feature);
        PLAIT_UNROLL
        for (int i = 0; i < 4; ++i) score += a.at[i] * b.at[i];
      });
    }
  }

  PLAIT_DEVICE void multiply(Result& result, const Scores& weights, const std::byte* streamed,
                             int first_feature) const {
    PLAIT_ROLLED
    for (int holder = 0; holder < 4; ++holder) {
      PLAIT_UNROLL
      for (int held = 0; held < step / 4; ++held) {
        const int tile = held / 2, odd = held % 2, from = 4 * quad_index() + holder;
        const float weight[] = {shuffle(weights.at[0][tile][odd], from),
                                shuffle(weights.at[0][tile][2 + odd], from)};
        result.for_each([&](float& sum, Slot slot) {
          // Features past the head's repeat its last vector, and are never stored.
          const int vec = smaller(first_feature + 8 * slot.tile, padded_size - vec_size);
          const auto b = read<2>(streamed, 8 * tile + 2 * holder + odd, vec + 2 * place_in_quad());
          sum += weight[slot.line()] * b.at[slot.element % 2];
        });
      }
    }
  }

  PLAIT_DEVICE void store(Result& result, std::byte* /*own*/, const Head& head, int first,
                          int first_feature) const {
    result.for_each([&](float value, Slot slot) {
      const int row = first + row_of_line(slot.line()), feature = first_feature + slot.column();
      if (row >= head.rows || feature >= head.size) return;
      if (head.bf16) {
        *head.at<Bf16>(row, feature) = narrow<Bf16>(value);
      } else {
        *head.at<float>(row, feature) = value;
      }
    });
  }

 private:
  template <int count>
  struct alignas(count * sizeof(float)) Floats {
    float at[count];
  };

  // An odd number of 16-byte units, so that eight rows lie in different banks.
  PLAIT_PORTABLE int pitch() const { return padded_size + 4; }

  template <int count>
  PLAIT_DEVICE Floats<count> read(const std::byte* tile, int row, int feature) const {
    return *reinterpret_cast<const Floats<count>*>(tile + row * row_bytes() +
                                                   feature * sizeof(float));
  }
};

}  // namespace plait::cuda::own
