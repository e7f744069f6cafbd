#pragma once

// What every variant has, built on the primitives that each defines for itself:
//  - Floats and Longs: vectors of `lanes` floats, and of half as many 64-bit integers;
//  - tile_vectors: the width of the tile of a product that fits in the registers;
//  - splat, multiply_add and square_root;
//  - maximum and minimum, which return their second operand if either is NaN;
//  - zip_low and zip_high, which interleave the first or last two lanes of each four;
//  - multiply_halves: the full products of the low 32 bits of each integer;
//  - load_quads(x, stride): four floats from x, four from x + stride, and so on;
//  - load_bf16 and load_f16, which widen `lanes` elements;
//  - look_up(table, indices), in 16 floats, by the lowest four of each lane's 32 bits;
//  - multiply_add_pairs(a, b, sums), where each lane of a and b holds two bf16, and both products
//    are added;
//  - round_to_longs, for floats below `roundable`, and load_longs, which rounds the other way;
//  - any_sign_bit;
//  - load_first and store_first, for 1 to lanes - 1 floats. The other lanes load as zero.

#include "kernels/cpu/simd/prelude.h"

namespace plait::cpu {
namespace {

using Ints = std::int32_t __attribute__((vector_size(4 * lanes)));
using Words = std::uint32_t __attribute__((vector_size(4 * lanes)));

constexpr float infinity = std::numeric_limits<float>::infinity();
constexpr Index cache_line = 16;  // In floats.

template <class Vector = Floats>
inline Vector load(const void* x) {
  Vector vector;
  std::memcpy(&vector, x, sizeof vector);
  return vector;
}

// Unlike memcpy, this store is known not to change any pointer or index.
inline void store(float* out, Floats x) {
  using Unaligned [[gnu::aligned(4)]] = Floats;
  *reinterpret_cast<Unaligned*>(out) = x;
}

inline Ints lane_numbers() {
  static constexpr std::int32_t numbers[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
  return load<Ints>(numbers);
}

// By halves, so that a wider vector's sum begins as two narrower vectors' would.
inline float sum_of_lanes(Floats x) {
  using Quad = float __attribute__((vector_size(16)));
  Quad quads[lanes / 4];
  std::memcpy(quads, &x, sizeof x);
  PLAIT_UNROLLED
  for (int half = lanes / 8; half > 0; half /= 2) {
    PLAIT_UNROLLED
    for (int i = 0; i < half; ++i) quads[i] += quads[i + half];
  }
  return (quads[0][0] + quads[0][2]) + (quads[0][1] + quads[0][3]);
}

// A sum along a row, in 32 chains however wide the vectors are. So additions overlap, and AVX2 and
// AVX-512 give the same bits.
class RowSum {
 public:
  void add(Floats x) { rotate_in(chains_[0] + x); }
  void add_product(Floats a, Floats b) { rotate_in(multiply_add(a, b, chains_[0])); }

  // Adding by halves gives the same wherever the rotation has stopped.
  float total() {
    PLAIT_UNROLLED
    for (int half = vectors / 2; half > 0; half /= 2) {
      PLAIT_UNROLLED
      for (int i = 0; i < half; ++i) chains_[i] += chains_[i + half];
    }
    return sum_of_lanes(chains_[0]);
  }

 private:
  static constexpr int vectors = 32 / lanes;

  void rotate_in(Floats last) {
    PLAIT_UNROLLED
    for (int i = 1; i < vectors; ++i) chains_[i - 1] = chains_[i];
    chains_[vectors - 1] = last;
  }

  Floats chains_[vectors] = {};
};

inline float largest_lane(Floats x) {
  float largest = x[0];
  for (int i = 1; i < lanes; ++i) largest = std::max(largest, float{x[i]});
  return largest;
}

// The elements of 16-bit tensors.
enum class Bf16 : std::uint16_t {};
enum class F16 : std::uint16_t {};

inline Floats load_converted(const Bf16* x) { return load_bf16(x); }
inline Floats load_converted(const F16* x) { return load_f16(x); }
inline Floats load_converted(const std::int64_t* x) { return load_longs(x); }

// One vector's worth of a row, or what is left at its end. Both compute with whole vectors, so an
// element's result does not depend on which one it falls in.
struct WholeVector {
  Index first;

  Floats read(const float* row) const { return load(row + first); }
  template <class Stored>
  Floats read_converted(const Stored* row) const {
    return load_converted(row + first);
  }
  void write(float* row, Floats x) const { store(row + first, x); }
  static Floats padded(Floats x, float /*padding*/) { return x; }
};

struct RowEnd {
  Index first;
  Index count;

  Floats read(const float* row) const { return load_first(row + first, count); }
  template <class Stored>
  Floats read_converted(const Stored* row) const {
    Stored padded[lanes] = {};
    std::copy_n(row + first, count, padded);
    return load_converted(padded);
  }
  void write(float* row, Floats x) const { store_first(row + first, x, count); }
  Floats padded(Floats x, float padding) const {
    return lane_numbers() < static_cast<std::int32_t>(count) ? x : splat(padding);
  }
};

template <class Element>
[[gnu::always_inline]] inline Floats read_as_floats(auto part, const Element* row) {
  if constexpr (std::is_same_v<Element, float>) {
    return part.read(row);
  } else {
    return part.read_converted(row);
  }
}

template <class Step>
[[gnu::always_inline, gnu::flatten]] inline void for_vectors(Index count, Step step) {
  Index first = 0;
  for (; first + lanes <= count; first += lanes) step(WholeVector{first});
  if (first < count) step(RowEnd{first, count - first});
}

// The sum of term(part) over a row.
template <class Term>
[[gnu::always_inline]] inline float sum_of(Index count, Term term) {
  RowSum sum;
  for_vectors(count, [&](auto part) { sum.add(part.padded(term(part), 0)); });
  return sum.total();
}

inline float dot(const float* x, const float* y, Index count) {
  return sum_of(count, [=](auto part) { return part.read(x) * part.read(y); });
}

inline void add_row(const float* x, float* out, Index count) {
  for_vectors(count, [=](auto part) { part.write(out, part.read(out) + part.read(x)); });
}

inline void scale_row(const float* x, float factor, float* out, Index width) {
  for_vectors(width, [=](auto part) { part.write(out, part.read(x) * factor); });
}

// out += x, or out = x.
inline void sum_into(const float* x, float* out, Index count, bool accumulate) {
  accumulate ? add_row(x, out, count) : void(std::copy_n(x, count, out));
}

inline float* take_zeros(Worker& worker, Index count) {
  float* zeros = worker.take(count);
  std::fill_n(zeros, count, 0.0F);
  return zeros;
}

// Elements in memory, without a size.
template <class Element>
struct MatrixOf {
  Element* data = nullptr;
  Index stride = 0;

  Element* row(Index r) const { return data + r * stride; }
  MatrixOf from(Index r, Index c) const { return {row(r) + c, stride}; }
};

using Matrix = MatrixOf<float>;

template <class Element = float>
inline MatrixOf<Element> matrix_of(const Tensor& x) {
  return {x.data<Element>(), x.stride};
}

// Calls `use` with the tensor as a matrix of its own type of element.
template <class Use>
inline void with_elements(const Tensor& x, Use use) {
  if (x.type == DType::bf16) return use(matrix_of<Bf16>(x));
  if (x.type == DType::f16) return use(matrix_of<F16>(x));
  use(matrix_of(x));
}

inline Matrix take_matrix(Worker& worker, Index rows, Index stride) {
  return {worker.take(rows * stride), stride};
}

// Copies rows, and pads each with zeros to whole vectors.
template <class Element>
inline void copy_padded(MatrixOf<Element> x, Matrix out, Index rows, Index columns) {
  for (Index r = 0; r < rows; ++r) {
    const Element* from = x.row(r);
    float* to = out.row(r);
    for_vectors(columns, [=](auto part) { store(to + part.first, read_as_floats(part, from)); });
  }
}

// Transposes the 4 x 4 blocks that the same four lanes of the four vectors form.
inline void transpose_quads(Floats (&x)[4]) {
  const Floats low_even = zip_low(x[0], x[2]);
  const Floats low_odd = zip_low(x[1], x[3]);
  const Floats high_even = zip_high(x[0], x[2]);
  const Floats high_odd = zip_high(x[1], x[3]);
  x[0] = zip_low(low_even, low_odd);
  x[1] = zip_high(low_even, low_odd);
  x[2] = zip_low(high_even, high_odd);
  x[3] = zip_high(high_even, high_odd);
}

// out[c, r] = x[r, c]. Writes nothing else.
[[gnu::noinline]] void transpose(Matrix x, Matrix out, Index rows, Index columns) {
  const Index whole_rows = rows / lanes * lanes;
  const Index whole_columns = columns / 4 * 4;
  for (Index r = 0; r < whole_rows; r += lanes) {
    for (Index c = 0; c < whole_columns; c += 4) {
      Floats block[4];
      PLAIT_UNROLLED
      for (int i = 0; i < 4; ++i) block[i] = load_quads(x.row(r + i) + c, 4 * x.stride);
      transpose_quads(block);
      PLAIT_UNROLLED
      for (int i = 0; i < 4; ++i) store(out.row(c + i) + r, block[i]);
    }
  }
  for (Index r = whole_columns < columns ? 0 : whole_rows; r < rows; ++r) {
    for (Index c = r < whole_rows ? whole_columns : 0; c < columns; ++c) {
      out.row(c)[r] = x.row(r)[c];
    }
  }
}

// Transposes, and pads each of out's rows with zeros to whole vectors.
inline void transpose_padded(Matrix x, Matrix out, Index rows, Index columns) {
  if (rows % lanes != 0) {
    for (Index c = 0; c < columns; ++c) store(out.row(c) + rows / lanes * lanes, Floats{});
  }
  transpose(x, out, rows, columns);
}

// Calls job(row, worker) for each row, each of which takes about so many cycles.
template <class Job>
void for_rows(const Team& team, Index rows, Index cycles, Job job) {
  team.run(std::min<Index>(team.workers_for(rows * cycles), rows), [&](const Worker& worker) {
    const Range own = worker.share(rows);
    for (Index r = own.begin; r < own.end; ++r) job(r, worker);
  });
}

// Adds what job(worker) returns for each of `workers` to `total`, in a fixed order.
template <class Job>
void add_up(const Team& team, int workers, const Tensor& total, Job job) {
  team.run(workers, [&](Worker& worker) {
    const double sum = job(worker);
    std::memcpy(worker.take(2), &sum, sizeof sum);
  });
  for (int index = 0; index < workers; ++index) {
    *total.data<double>() += load<double>(team.worker(index, workers).take(2));
  }
}

}  // namespace
}  // namespace plait::cpu
