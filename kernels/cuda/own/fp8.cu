// Quantizing to fp8, which is compiled for Hopper alone. A block takes a tile of 128 x 128 from one
// read, and writes it in both orientations. Each of its threads holds 8 x 8 of it.

#include "kernels/cuda/own/activation_functions.h"
#include "kernels/cuda/own/kernels.h"
#include "kernels/cuda/simt/launch.h"

namespace plait::cuda::own {
namespace {

using kernel::fp8_block;
using kernel::fp8_scale;

constexpr int side = fp8_block / vec_size;  // In threads.
constexpr int threads = side * side;
// A tile's bytes on their way to be transposed, and before that the largest of each column.
constexpr Index shared_bytes = fp8_block * fp8_block;

PLAIT_DEVICE float inverse_of(float power_of_two) {
  return bits_as<float>((254U << 23) - bits_as<std::uint32_t>(power_of_two));
}

// The bytes of element(0) to element(7).
template <class Element>
PLAIT_DEVICE std::uint64_t pack_vec(Element element) {
  std::uint64_t bytes = 0;
  PLAIT_UNROLL
  for (int i = 0; i < vec_size; i += 2) {
    bytes |= std::uint64_t{pack_fp8(element(i), element(i + 1))} << (8 * i);
  }
  return bytes;
}

PLAIT_DEVICE float unpack(std::uint64_t bytes, int i) {
  return fp8_to_float(static_cast<std::uint8_t>(bytes >> (8 * i)));
}

PLAIT_DEVICE std::uint64_t& vec_at(const Tensor& fp8, Index row, Index column) {
  return *reinterpret_cast<std::uint64_t*>(fp8.row<std::uint8_t>(row) + column);
}

// A thread's part of a tile. Its rows past the tile's last are zeros.
struct Square {
  Range rows;          // Of the tile.
  Index first_column;  // Likewise.
  int down = thread_index() / side;
  int across = thread_index() % side;
  Vec8<Bf16> values[vec_size];
  float of_row[vec_size];  // The largest magnitudes, over the whole tile.
  float of_column[vec_size];
  float of_tile;

  PLAIT_DEVICE Index row(int i) const { return rows.begin + down * vec_size + i; }
  PLAIT_DEVICE Index column() const { return first_column + across * vec_size; }

  PLAIT_DEVICE void find_largest() {
    auto* by_group = reinterpret_cast<float*>(shared_memory());  // [side + 1, 8, side]
    for_vec([&](int i) {
      float in_row = 0, in_column = 0;
      for_vec([&](int j) {
        in_row = fmaxf(in_row, fabsf(values[i][j]));
        in_column = fmaxf(in_column, fabsf(values[j][i]));
      });
      of_row[i] = reduce_lanes(in_row, side, Largest{});
      by_group[down * fp8_block + i * side + across] = in_column;
    });
    sync_block();
    float* whole = by_group + side * fp8_block;
    if (thread_index() < fp8_block) {
      float largest = 0;
      PLAIT_UNROLL
      for (int group = 0; group < side; ++group) {
        largest = fmaxf(largest, by_group[group * fp8_block + thread_index()]);
      }
      whole[thread_index()] = largest;
    }
    sync_block();
    float largest = 0;
    for_vec([&](int j) { largest = fmaxf(largest, of_column[j] = whole[j * side + across]); });
    of_tile = reduce_lanes(largest, side, Largest{});
  }

  // For an output without scales.
  template <class Scale>
  PLAIT_DEVICE void write_rounded(const Matrix<Bf16>& out, Scale scale) const {
    for_vec([&](int i) {
      if (row(i) >= rows.end) return;
      const auto bytes = pack_vec([&](int j) { return values[i][j] * inverse_of(scale(i, j)); });
      out.fill(row(i), column(), [&](int j) { return unpack(bytes, j) * scale(i, j); });
    });
  }

  PLAIT_DEVICE void write_across(const kernel::Fp8Matrix& out, const Matrix<Bf16>& wide) const {
    const auto scale = [&](int i, int /*j*/) {
      return fp8_scale(out.has_blocks ? of_tile : of_row[i]);
    };
    if (out.scales.columns == 0) return write_rounded(wide, scale);
    for_vec([&](int i) {
      if (row(i) >= rows.end) return;
      const float inverse = inverse_of(scale(i, 0));
      vec_at(out.values, row(i), column()) =
          pack_vec([&](int j) { return values[i][j] * inverse; });
      if (across == 0 && (!out.has_blocks || row(i) == rows.begin)) {
        out.scale(row(i), column()) = scale(i, 0);
      }
    });
  }

  // Through shared memory, so that adjacent threads write adjacent bytes. The XOR keeps both the
  // stores and the loads there free of bank conflicts.
  PLAIT_DEVICE void write_down(const kernel::Fp8Matrix& out, const Matrix<Bf16>& wide,
                               Index leaf) const {
    const auto scale = [&](int /*i*/, int j) {
      return fp8_scale(out.has_blocks ? of_tile : of_column[j]);
    };
    if (out.scales.columns == 0) return write_rounded(wide, scale);
    auto* tile = reinterpret_cast<std::uint64_t*>(shared_memory());
    sync_block();
    for_vec([&](int j) {
      const float inverse = inverse_of(scale(0, j));
      tile[(across * vec_size + j) * side + (down ^ across)] =
          pack_vec([&](int i) { return values[i][j] * inverse; });
      if (down == 0 && (!out.has_blocks || (across == 0 && j == 0))) {
        out.scale(column() + j, leaf * fp8_block) = scale(0, j);
      }
    });
    sync_block();
    for_vec([&](int turn) {
      const int line = turn * side + down;
      vec_at(out.values, first_column + line, leaf * fp8_block + across * vec_size) =
          tile[line * side + (across ^ (line / vec_size))];
    });
  }
};

// source(row, column) gives a vector of what is to be quantized.
template <class Quantize, class Source>
struct QuantizeTiles {
  Quantize k;
  Source source;
  Matrix<Bf16> wide_across = Matrix<Bf16>::of(k.across.values);
  Matrix<Bf16> wide_down = Matrix<Bf16>::of(k.down.values);
  int tiles_across = k.columns() / fp8_block;

  PLAIT_DEVICE void operator()() const {
    const auto tile = static_cast<int>(block_index());
    Square square{k.rows_of(tile / tiles_across), tile % tiles_across * fp8_block};
    if (square.rows.empty()) return;
    for_vec([&](int i) {
      if (square.row(i) < square.rows.end)
        square.values[i] = source(square.row(i), square.column());
    });
    square.find_largest();
    if (wide_across) square.write_across(k.across, wide_across);
    if (wide_down) square.write_down(k.down, wide_down, tile / tiles_across);
  }
};

template <class Quantize, class Source>
void quantize(Queue& queue, const Quantize& k, const Source& source) {
  const QuantizeTiles<Quantize, Source> body{k, source};
  launch<threads, 2>(queue, {k.leaf_count() * body.tiles_across, threads, shared_bytes}, body);
}

struct Stored {
  Matrix<Bf16> x;

  PLAIT_DEVICE Vec8<Bf16> operator()(Index row, Index column) const { return x.load(row, column); }
};

// A gate's tile and its value's run at about the same time, so the second reads the L2 cache.
struct GradientOf {
  Activation function;
  Halves<Bf16> x;
  Matrix<Bf16> out_gradient;

  PLAIT_DEVICE Vec8<Bf16> operator()(Index row, Index column) const {
    const bool is_of_value = column >= out_gradient.columns;
    const Index own = is_of_value ? column - out_gradient.columns : column;
    const Vec8<Bf16> input = x.gate.load(row, own), dy = out_gradient.load(row, own);
    const Vec8<Bf16> value = is_of_value ? Vec8<Bf16>{} : x.value.load(row, own);
    const Activated gate = evaluate(function, input);
    return Vec8<Bf16>::of([&](int i) {
      if (is_of_value) return dy[i] * gate.value[i];
      return dy[i] * gate.derivative[i] * (x.value ? value[i] : 1);
    });
  }
};

}  // namespace

void run(Queue& queue, const kernel::Quantize& k) {
  quantize(queue, k, Stored{Matrix<Bf16>::of(k.x)});
}

void run(Queue& queue, const kernel::QuantizeRouted& k) {
  quantize(queue, k, Stored{Matrix<Bf16>::of(k.x)});
}

void run(Queue& queue, const kernel::ActivateQuantize& k) {
  quantize<kernel::Quantize>(queue, k,
                             ActivationOf<Bf16>{k.function, Halves<Bf16>::of(k.x, k.gated)});
}

void run(Queue& queue, const kernel::ActivateBackwardQuantize& k) {
  quantize<kernel::Quantize>(
      queue, k,
      GradientOf{k.function, Halves<Bf16>::of(k.x, k.gated), Matrix<Bf16>::of(k.out_gradient)});
}

void widen_fp8(Queue& queue, const kernel::Fp8Matrix& x, const Tensor& wide) {
  const auto out = Matrix<Bf16>::of(wide);
  for_each_vec(queue, wide, [=] PLAIT_LAMBDA(Index row, Index column) {
    const std::uint64_t bytes = vec_at(x.values, row, column);
    const float scale = x.scale(row, column);
    out.fill(row, column, [&](int i) { return unpack(bytes, i) * scale; });
  });
}

}  // namespace plait::cuda::own
