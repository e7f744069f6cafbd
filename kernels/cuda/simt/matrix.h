#pragma once

// Kernels move memory in vectors: eight adjacent elements of a row. A vector that is whole and
// aligned takes 16-byte accesses, and any other goes element by element, so one kernel serves
// every shape and stride.

#include <type_traits>

#include "core/tensor.h"
#include "kernels/cuda/simt/warp.h"

namespace plait::cuda {

constexpr int vec_size = 8;

using Bf16 = std::uint16_t;

PLAIT_DEVICE float widen(float value) { return value; }
PLAIT_DEVICE float widen(Bf16 value) { return bits_as<float>(std::uint32_t{value} << 16); }

template <class T>
PLAIT_DEVICE T narrow(float value) {
  if constexpr (std::is_same_v<T, Bf16>) {
    return static_cast<Bf16>(pack_bf16(value, 0));
  } else {
    return value;
  }
}

// Elements stay as they are stored until they are used, so that several loads can be in flight.
template <class T>
struct Vec8 {
  static constexpr int per_word = 4 / sizeof(T);
  static constexpr int part_count = 2 / per_word;
  Words parts[part_count] = {};

  // The vector of element(0) to element(7).
  template <class Element>
  PLAIT_DEVICE static Vec8 of(Element element) {
    Vec8 vec;
    PLAIT_UNROLL
    for (int i = 0; i < vec_size; i += per_word) {
      const float low = element(i);
      vec.word(i) = per_word == 2 ? pack_bf16(low, element(i + 1)) : bits_as<std::uint32_t>(low);
    }
    return vec;
  }

  // The word that holds element i.
  PLAIT_DEVICE std::uint32_t& word(int i) { return parts[i / per_word / 4].at[i / per_word % 4]; }

  PLAIT_DEVICE T stored(int i) const {
    const std::uint32_t bits = parts[i / per_word / 4].at[i / per_word % 4];
    if constexpr (per_word == 2) {
      return static_cast<Bf16>(bits >> (16 * (i % 2)));
    } else {
      return bits_as<float>(bits);
    }
  }

  PLAIT_DEVICE float operator[](int i) const { return widen(stored(i)); }
};

// Calls visit(0) to visit(7).
template <class Visit>
PLAIT_DEVICE void for_vec(Visit visit) {
  PLAIT_UNROLL
  for (int i = 0; i < vec_size; ++i) visit(i);
}

PLAIT_PORTABLE Index vecs_in(Index columns) { return (columns + vec_size - 1) / vec_size; }

// A Tensor of fp32 or bf16, in global memory. Columns past the last read as zero and ignore
// stores, and so does all of an operand that is null.
template <class T>
struct Matrix {
  T* data = nullptr;
  Index rows = 0;
  Index columns = 0;
  Index stride = 0;

  static Matrix of(const Tensor& t) { return {t.data<T>(), t.rows, t.columns, t.stride}; }

  PLAIT_DEVICE explicit operator bool() const { return columns > 0; }
  PLAIT_DEVICE T& at(Index row, Index column) const { return data[row * stride + column]; }
  PLAIT_DEVICE Matrix slice_columns(Index first, Index count) const {
    return {data + first, rows, count, stride};
  }

  PLAIT_DEVICE Vec8<T> load(Index row, Index column) const {
    Vec8<T> vec;
    if (column >= columns) return vec;
    const T* from = &at(row, column);
    if (whole(from, column)) return *reinterpret_cast<const Vec8<T>*>(from);
    const auto count = static_cast<int>(smaller<Index>(columns - column, vec_size));
    for_vec([&](int i) {
      if (i >= count) return;
      if constexpr (std::is_same_v<T, Bf16>) {
        vec.word(i) |= std::uint32_t{from[i]} << (16 * (i % 2));
      } else {
        vec.word(i) = bits_as<std::uint32_t>(from[i]);
      }
    });
    return vec;
  }

  PLAIT_DEVICE void store(Index row, Index column, const Vec8<T>& vec) const {
    if (column >= columns) return;
    T* to = &at(row, column);
    if (whole(to, column)) {
      PLAIT_UNROLL
      for (int p = 0; p < Vec8<T>::part_count; ++p) store_words(to + 4 * p, vec.parts[p]);
      return;
    }
    const auto count = static_cast<int>(smaller<Index>(columns - column, vec_size));
    for_vec([&](int i) {
      if (i < count) to[i] = vec.stored(i);
    });
  }

  // Stores element(0) to element(7).
  template <class Element>
  PLAIT_DEVICE void fill(Index row, Index column, Element element) const {
    store(row, column, Vec8<T>::of(element));
  }

 private:
  PLAIT_DEVICE bool whole(const T* first, Index column) const {
    return column + vec_size <= columns &&
           reinterpret_cast<std::uintptr_t>(first) % sizeof(Words) == 0;
  }
};

// Calls `run` with a value of the C++ type of `type`'s elements.
template <class Run>
void with_element(DType type, Run run) {
  if (type == DType::bf16) {
    run(Bf16{});
  } else {
    run(float{});
  }
}

}  // namespace plait::cuda
