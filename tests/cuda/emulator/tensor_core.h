#pragma once

// The arithmetic of an H100's tensor cores, to the bit. mma.sync and wgmma share it.
//
// One step adds 16 products to a sum. Each product has the sum of its factors' exponents, and is
// not normalised. All 17 terms are aligned to the largest exponent among them, and each loses what
// lies more than 25 bits after the point. Their total is then rounded to fp32, toward zero.

#include <array>
#include <cstdint>
#include <span>

namespace plait::cuda::emulator {

constexpr int step_depth = 16;
constexpr int step_rows = 16;

using Bf16Line = std::array<std::uint16_t, step_depth>;  // A row of a, or a column of b.
using SumColumn = std::array<float, step_rows>;

// sums[c][r] += a[r] . b[c]
void multiply_step(const std::array<Bf16Line, step_rows>& a, std::span<const Bf16Line> b,
                   std::span<SumColumn> sums);

}  // namespace plait::cuda::emulator
