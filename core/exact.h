#pragma once

// The exact mode's leaves and grids. Every number here decides the bits of users' runs.
// docs/exact.md has the measurements behind them.

#include <algorithm>
#include <bit>
#include <cstdint>

#include "core/kernels/fp8.h"
#include "core/kernels/sum_grid.h"
#include "core/leaves.h"

namespace plait::exact {

// Larger leaves cost less, and smaller ones let more ranks share a sum. A GPU's tensor cores stand
// idle while a leaf is rounded, so it has coarse ones. Beyond 512 terms it gains nothing more.
enum class LeafSize { fine, coarse };

// What a kind of sum can hold. Its 63 bits lie below `most`.
struct SumRange {
  float most = 0;

  constexpr float steps_per_unit() const { return 0x1p63F / most; }
  // Each of the sum's `leaves` gets an equal share, so that no order of adding them overflows.
  constexpr SumGrid grid(Index leaves) const {
    return {steps_per_unit(), most / std::bit_ceil<std::uint64_t>(leaves)};
  }
  // For a sum over so many tokens, each of which has this range.
  constexpr SumRange times(Index tokens) const {
    return {most * std::bit_ceil<std::uint64_t>(tokens)};
  }
};

// Gradients are those of the tokens' summed loss, and become those of the mean in the optimizer. So
// no range depends on how many tokens count.
constexpr SumRange activations = {0x1p28F};
constexpr SumRange activation_gradients = {0x1p24F};
constexpr SumRange parameter_gradients_per_token = {0x1p19F};
constexpr SumRange losses_per_token = {0x1p24F};

}  // namespace plait::exact

namespace plait {

// How the sums that a layout can split are added: in floating point and in any order, or exactly,
// as integers on a grid, in leaves that no layout divides. Operations ask this, and not which it
// is.
struct Summation {
  bool is_exact = false;
  exact::LeafSize leaf_size = exact::LeafSize::fine;
  bool in_fp8 = false;  // Then the terms that share a scale are leaves too. Never if it is exact.

  // Whether a pass may regroup sums, although which it can regroup depends on the layout.
  constexpr bool may_reorder() const { return !is_exact; }
  constexpr DType accumulator(DType floating) const { return is_exact ? DType::i64 : floating; }
  // Null in floating point, and for a sum of no `leaves`.
  constexpr SumGrid grid(exact::SumRange range, Index leaves) const {
    return is_exact && leaves > 0 ? range.grid(leaves) : SumGrid{};
  }

  // Along tokens, for a matrix's gradient.
  constexpr Leaves token_leaves(Index sequence, Index first_token = 0) const {
    const Index on_a_grid = leaf_size == exact::LeafSize::fine ? 256 : 512;
    return {.size = in_fp8 ? kernel::fp8_block : on_a_grid,
            .period = sequence,
            .first = first_token % sequence};
  }
  // Whether a layout must keep those leaves whole.
  constexpr bool has_leaves() const { return is_exact || in_fp8; }
  // Where that sum may be split: between those leaves, or else anywhere.
  constexpr Leaves token_units(Index sequence) const {
    return has_leaves() ? token_leaves(sequence) : Leaves{};
  }

  // Along features that are not heads, or 0 in floating point. Each of eight ranks gets at least
  // one leaf, and about as many features as the others.
  constexpr Index feature_leaf(Index features) const {
    if (!is_exact) return 0;
    const Index of_one_rank = features / 8;
    if (leaf_size == exact::LeafSize::coarse && of_one_rank >= 128) {
      return of_one_rank / divide_up(of_one_rank, 512) / 64 * 64;
    }
    if (features >= 16384) return 256;
    if (features >= 3072) return 128;
    return std::clamp<Index>(std::bit_floor<std::uint64_t>(of_one_rank), 8, 64);
  }
};

}  // namespace plait
