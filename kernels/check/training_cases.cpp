#include <cmath>

#include <fmt/format.h>

#include "kernels/check/builder.h"

namespace plait::check {
namespace {

using namespace kernel;

// The loss on the middle one of `ranks` shards of `width` ids each.
Loss loss_of(CaseBuilder& b, int rows, int width, int ranks, double spread) {
  const Index first_id = ranks / 2 * width;
  // This shard's first and last id, its neighbours', and others from all over.
  const Index edges[] = {first_id, first_id + width - 1, first_id + width,
                         first_id - 1 + ranks * width};
  const Tensor targets =
      b.ids(rows, [&](Index r) { return (r < 4 ? edges[r] : r * 7919) % (ranks * width); });
  const Tensor statistics = b.contiguous(DType::f32, ranks * rows, 3);
  Tensor own;
  for (int rank = 0; rank < ranks; ++rank) {
    const Tensor logits = b.input(rows, width, spread, -spread / 2);
    const Range lines{rank * rows, (rank + 1) * rows};
    b.run_before(LossStatistics{logits, targets, rank * width, statistics.slice_rows(lines)});
    if (rank == ranks / 2) own = logits;
  }
  const auto weight = [](Index r, Index) { return r % 5 == 4 ? 0 : 0.25 + r % 3; };
  return {own,
          targets,
          first_id,
          statistics.reshaped(ranks, 3 * rows),
          b.contiguous(DType::f32, rows, 1, weight),
          b.scalar(2.5)};
}

void add_losses(CaseBuilder& b, const char* name, int rows, int width, int ranks, double spread) {
  const auto loss = [&] {
    Loss k = loss_of(b, rows, width, ranks, spread);
    if (ranks == 1) k.statistics = {};
    return k;
  };
  Loss k = loss();
  b.add(name, LossStatistics{k.logits, k.targets, k.first_id, b.contiguous(DType::f32, rows, 3)});
  b.add(fmt::format("{},no_gradient", name), loss());
  k = loss();
  k.gradient = b.output(rows, width);
  b.add(name, k);
  k = loss();
  k.gradient = k.logits;
  b.add(fmt::format("{},in_place", name), k);
  k = loss();
  k.gradient = b.output(rows, width);
  k.z_loss = 0.05F;
  k.log_z = b.matrix(DType::f32, rows, 1);
  b.add(fmt::format("{},z_loss", name), k);
  k = loss();
  k.total = {};
  k.log_p = b.matrix(DType::f32, rows, 1);
  b.add(fmt::format("{},log_probabilities", name), k);
  k = loss();
  k.total = {};
  k.gradient = k.logits;
  k.log_p_gradient = b.matrix(DType::f32, rows, 1, b.uniform());
  k.log_z_gradient = b.matrix(DType::f32, rows, 1, b.uniform());
  b.add(fmt::format("{},log_probabilities_backward", name), k);
}

void add_divergences(CaseBuilder& b, const char* name, int rows, int width, double spread) {
  const auto weight = [](Index r, Index) { return r % 5 == 4 ? 0 : 0.25 + r % 3; };
  // Other ranks have the rest of the vocabulary, so any log Z above the logits is possible.
  const auto log_z = [&] { return b.matrix(DType::f32, rows, 1, b.uniform(1, spread + 1)); };
  const auto divergence = [&] {
    return Divergence{b.input(rows, width, spread), b.input(rows, width, spread), log_z(), log_z(),
                      b.matrix(DType::f32, rows, 1, weight)};
  };
  Divergence k = divergence();
  k.out = b.matrix(DType::f32, rows, 1);
  b.add(name, k);
  for (const bool in_place : {false, true}) {
    k = divergence();
    k.out_gradient = b.matrix(DType::f32, rows, 1, b.uniform());
    k.gradient = in_place ? k.logits : b.output(rows, width);
    b.add(fmt::format("{},backward{}", name, in_place ? ",in_place" : ""), k);
  }
}

void add_weighted_sums(CaseBuilder& b, int rows, int width) {
  const auto weight = [](Index r, Index) { return r % 5 == 1 ? 0 : 0.3 + r % 3; };
  // Rows of weight 0 must not be read into the total.
  const auto value = [&](Index r, Index c) { return weight(r, c) == 0 ? NAN : b.draw() + 0.5; };
  for (const bool gradient : {false, true}) {
    b.add(fmt::format("{}x{}{}", rows, width, gradient ? "" : ",no_gradient"),
          WeightedSum{b.matrix(b.type(), rows, width, value), b.matrix(DType::f32, rows, 1, weight),
                      b.scalar(2.5), gradient ? b.output(rows, width) : Tensor{}});
  }
}

void add_adamw(CaseBuilder& b, const char* name, int count, float clip_norm, double squared_norm) {
  constexpr double rates[] = {0.1, 1 - 0.9 * 0.9, 1 - 0.999 * 0.999};
  AdamW k{.beta1 = 0.9,
          .beta2 = 0.999,
          .epsilon = 1e-2F,
          .weight_decay = 0.2F,
          .clip_norm = clip_norm,
          .rates = b.contiguous(DType::f32, 1, 3, [&](Index, Index c) { return rates[c]; }),
          .squared_norm = b.scalar(squared_norm),
          .gradient = b.gradient(1, count),
          .weight = b.gradient(1, count),
          .first_moment = b.matrix(DType::f32, 1, count, b.uniform(0.1)),
          .second_moment = b.matrix(DType::f32, 1, count, b.uniform(1e-4, 1e-4))};
  if (b.type() == DType::bf16) k.rounded_weight = b.input(1, count);
  b.add(name, k).tolerance = std::isfinite(squared_norm) ? 2e-6 : 0;
}

void add_muon(CaseBuilder& b, const char* name, int count, double squared_norm) {
  const auto number = [&](double value) {
    return b.contiguous(DType::f32, 1, 3, [=](Index, Index) { return value; });
  };
  b.add(name, NesterovMomentum{0.95, 1, b.scalar(squared_norm), b.gradient(1, count),
                               b.gradient(1, count), b.gradient(1, count)});
  b.add(fmt::format("{},grid", name),
        NesterovMomentum{0.95, 1, b.scalar(squared_norm),
                         b.matrix(DType::i64, 1, count, b.uniform(0x1p40)), b.gradient(1, count),
                         b.gradient(1, count), number(0x1p-40).slice_columns({0, 1})});
  b.add(name,
        Descend{0.2F, number(0.1), b.scalar(squared_norm), b.gradient(1, count),
                b.gradient(1, count), b.type() == DType::bf16 ? b.input(1, count) : Tensor{}});
}

// Each matrix has a size of its own, and the first one's norm is below the least.
void add_divisions_by_norm(CaseBuilder& b) {
  const auto add = [&](const char* name, int batches, int rows, int width) {
    const auto value = [&](Index r, Index) { return b.draw() * std::pow(30, r / rows) * 1e-3; };
    b.add(name,
          DivideByNorm{batches, 1.2F, 0.3F, b.matrix(DType::f32, batches * rows, width, value),
                       b.output(batches * rows, width)});
  };
  add("three", 3, 19, b.width(53));
  add("large", 2, 23, b.width(1101));
}

void add_batched_products(CaseBuilder& b) {
  const int side = b.width(21), length = b.width(37);
  for (const int batches : {1, 5}) {
    const auto stack = [&](int rows, int columns) { return b.input(batches * rows, columns); };
    const auto add = [&](const char* name, Matmul k, int columns, float diagonal) {
      k.out = b.output(batches * side, columns);
      const std::string options = fmt::format("{},{}_batches", name, batches);
      const BatchedMatmul batched{k, batches, diagonal};
      diagonal == 0 ? b.add(options, batched) : b.add_rounding(options, batched);
    };
    add("plain", {.a = stack(side, side), .b = stack(side, length)}, length, 0);
    add("transpose_a", {.a = stack(length, side), .transpose_a = true, .b = stack(length, side)},
        side, -1.7F);
    add("transpose_b", {.a = stack(side, length), .b = stack(side, length), .transpose_b = true},
        side, 0.6F);
  }
}

}  // namespace

void add_training_cases(CaseBuilder& b) {
  add_losses(b, "one_rank", 19, b.width(101), 1, 4);
  add_losses(b, "one_rank,wide,steep", 9, b.width(5003), 1, 60);
  add_losses(b, "three_ranks", 19, b.width(3), 3, 4);
  add_losses(b, "wide,steep", 9, b.width(5003), 2, 60);
  if (b.storage() == Storage::round) {
    // A GPU holds some of a row in shared memory, some in registers, and reads the rest twice.
    Loss k = loss_of(b, 2, 170000, 1, 8);
    k.statistics = {};
    k.gradient = k.logits;
    b.add("one_rank,very_wide", k).large = true;
  }
  add_divergences(b, "narrow", 19, b.width(3), 4);
  add_divergences(b, "wide,steep", 9, b.width(5003), 30);
  add_weighted_sums(b, 67, 1);
  add_weighted_sums(b, 19, b.width(5003));
  for (const int count : {1, b.width(70001)}) {
    b.add(fmt::format("{}_elements", count), SquareSum{b.gradient(1, count), b.scalar(0.5)});
  }
  add_adamw(b, "no_clipping", b.width(40003), 0, 16);
  add_adamw(b, "clipped", b.width(101), 1, 16);
  add_adamw(b, "below_the_clip", 3, 5, 16);
  add_adamw(b, "infinite_norm", b.width(101), 1, HUGE_VAL);
  add_adamw(b, "nan_norm", b.width(101), 0, std::nan(""));
  add_muon(b, "clipped", b.width(40003), 16);
  add_muon(b, "infinite_norm", b.width(101), HUGE_VAL);
  add_divisions_by_norm(b);
  add_batched_products(b);
}

}  // namespace plait::check
