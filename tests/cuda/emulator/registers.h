#pragma once

// Which elements of a tensor core's operands a lane holds. With group = lane / 4 and
// place = lane % 4, they are these, and bf16 come two to a register:
//   a_i: row group, + 8 if i is 2, 3, 6 or 7;  column 2 place + i % 2, + 8 if i >= 4
//   b_i: row 2 place + i % 2, + 8 if i >= 2;   column group
//   c_i: row group, + 8 if i % 4 >= 2;         column 2 place + i % 2 + 8 (i / 4)

#include "kernels/cuda/simt/primitives.h"
#include "tests/cuda/emulator/tensor_core.h"

namespace plait::cuda::emulator {

inline std::uint16_t half_of(const std::uint32_t* registers, int i) {
  return registers[i / 2] >> (i % 2 * 16);
}

inline void read_left_operand(int lane, const Words& held, std::array<Bf16Line, step_rows>& a) {
  for (int i = 0; i < 8; ++i) {
    a[lane / 4 + i / 2 % 2 * 8][lane % 4 * 2 + i % 2 + i / 4 * 8] = half_of(held.at, i);
  }
}

inline void read_right_operand(int lane, const std::uint32_t* held, std::span<Bf16Line> b) {
  for (int i = 0; i < 4; ++i) b[lane / 4][lane % 4 * 2 + i % 2 + i / 2 * 8] = half_of(held, i);
}

inline float& sum_of(int lane, unsigned i, std::span<SumColumn> sums) {
  return sums[lane % 4 * 2 + i % 2 + i / 4 * 8][lane / 4 + i / 2 % 2 * 8];
}

inline void read_sums(int lane, const float* held, std::span<SumColumn> sums) {
  for (unsigned i = 0; i < sums.size() / 2; ++i) sum_of(lane, i, sums) = held[i];
}

inline void write_sums(int lane, std::span<SumColumn> sums, float* held) {
  for (unsigned i = 0; i < sums.size() / 2; ++i) held[i] = sum_of(lane, i, sums);
}

}  // namespace plait::cuda::emulator
