#include <fmt/format.h>

#include "core/rotary.h"
#include "kernels/check/builder.h"

namespace plait::check {
namespace {

using namespace kernel;

constexpr int tokens = 13;

TabulateAngles table_of(CaseBuilder& b, const Rotary& rotary) {
  const std::vector<float> speeds = rotary_frequencies(rotary, 1);
  return {b.ids(tokens, [](Index r) { return r * r * 57; }),
          b.contiguous(DType::f32, 1, std::ssize(speeds),
                       [&](Index, Index pair) { return speeds[pair]; }),
          static_cast<float>(rotary.amplitude), b.matrix(DType::f32, tokens, rotary.features)};
}

Rotate rotation_of(CaseBuilder& b, const Rotary& rotary, int size, bool inverse, const Tensor& x,
                   const Tensor& out) {
  const TabulateAngles table = table_of(b, rotary);
  b.run_before(table);
  return {table.out, rotary.interleaved, size, inverse, x, out};
}

void add_rotations(CaseBuilder& b) {
  const int size = b.width(38);
  b.add("scaled", table_of(b, {.features = size, .theta = 5e5, .amplitude = 1.2}));
  const auto add = [&](const char* options, const Rotary& rotary, bool inverse) {
    const Tensor x = b.input(tokens, 3 * size);
    b.add(options, rotation_of(b, rotary, size, inverse, x, b.output(tokens, 3 * size)));
    const Tensor both = b.input(tokens, 3 * size);
    b.add(fmt::format("{},in_place", options), rotation_of(b, rotary, size, inverse, both, both));
  };
  add("halves", {.features = size}, false);
  add("halves,partial,inverse", {.features = 10, .theta = 5e5}, true);
  add("interleaved,partial", {.features = 22, .interleaved = true}, false);
  add("interleaved,inverse", {.features = size, .interleaved = true}, true);
}

Normalize norm_into(CaseBuilder& b, NormKind kind, int size, const Tensor& out) {
  return {kind,
          1e-2F,
          b.input(tokens, out.columns, 1, 0.5),
          b.input(1, size, 0.5, 1),
          kind == NormKind::layer ? b.input(1, size) : Tensor{},
          out,
          b.matrix(DType::f32, tokens, 2 * out.columns / size)};
}

enum class Sums { none, overwrite, accumulate, grid };

constexpr std::pair<Sums, const char*> all_sums[] = {{Sums::none, "frozen"},
                                                     {Sums::overwrite, "overwrite"},
                                                     {Sums::accumulate, "accumulate"},
                                                     {Sums::grid, "grid"}};

NormalizeBackward norm_backward(CaseBuilder& b, NormKind kind, int size, Sums sums,
                                const Tensor& dy, const Tensor& dx) {
  const Normalize forward = norm_into(b, kind, size, b.output(tokens, dy.columns));
  b.run_before(forward);
  NormalizeBackward k{kind, dy, forward.x, forward.weight, forward.statistics, {}, dx};
  if (sums == Sums::none) return k;
  k.accumulate = sums == Sums::accumulate;
  const auto gradient = [&] {
    return sums == Sums::grid ? b.steps(1, size) : b.sum(1, size, k.accumulate);
  };
  k.weight_gradient = gradient();
  if (forward.bias) k.bias_gradient = gradient();
  if (sums == Sums::grid) k.grid = b.grid(0x1p40F);
  return k;
}

void add_norms(CaseBuilder& b, const char* name, NormKind kind, int size) {
  const int width = 3 * size;
  b.add(name, norm_into(b, kind, size, b.output(tokens, width)));
  for (const auto& [sums, of_sums] : all_sums) {
    const Tensor dy = b.input(tokens, width);
    NormalizeBackward k =
        norm_backward(b, kind, size, sums, dy, sums == Sums::grid ? dy : b.output(tokens, width));
    if (sums == Sums::accumulate) k.residual_gradient = b.input(tokens, width);
    b.add(fmt::format("{},{}", name, of_sums), k);
  }
}

// Of five query heads and two key heads.
void add_norms_with_rotation(CaseBuilder& b, const char* name, NormKind kind, int size,
                             const Rotary& rotary) {
  const Range queries = {0, 5 * size};
  const Range keys = {queries.end, 7 * size};
  const Tensor out = b.output(tokens, keys.end);
  b.add_rounding(name, NormalizeRotate{norm_into(b, kind, size, out.slice_columns(queries)),
                                       norm_into(b, kind, size, out.slice_columns(keys)),
                                       rotation_of(b, rotary, size, false, out, out)});
  for (const auto& [sums, of_sums] : all_sums) {
    const Tensor dy = b.input(tokens, keys.end);
    const Tensor dx = sums == Sums::overwrite ? b.output(tokens, keys.end) : dy;
    const auto in_place = [&, sums = sums](Range heads) {
      return norm_backward(b, kind, size, sums, dx.slice_columns(heads), dx.slice_columns(heads));
    };
    b.add_rounding(fmt::format("{},{}", name, of_sums),
                   NormalizeRotateBackward{rotation_of(b, rotary, size, true, dy, dx),
                                           in_place(queries), in_place(keys)});
  }
}

void add_sums(CaseBuilder& b) {
  for (const auto& [size, group] : {std::pair{b.width(19), 5}, {8, 2}}) {
    const SumHeads k{size, b.input(tokens, 3 * group * size), b.output(tokens, 3 * size)};
    b.add(fmt::format("groups_of_{}", group), k).tolerance = 0;
  }
}

}  // namespace

void add_head_cases(CaseBuilder& b) {
  using enum NormKind;
  add_rotations(b);
  add_norms(b, "heads,rms", rms, b.width(5));
  add_norms(b, "heads,layer", layer, b.width(19));
  add_norms(b, "wide_heads", layer, b.width(261));
  // A GPU has one kernel for the first three, and runs the parts of the others.
  add_norms_with_rotation(b, "rms", rms, 128, {.features = 128});
  add_norms_with_rotation(b, "widest", rms, 256, {.features = 256, .amplitude = 1.2});
  add_norms_with_rotation(b, "layer,partial", layer, b.width(37), {.features = 16});
  add_norms_with_rotation(b, "odd_pairs", rms, b.width(22), {.features = 22});
  add_norms_with_rotation(b, "interleaved", layer, 16, {.features = 16, .interleaved = true});
  add_sums(b);
}

}  // namespace plait::check
