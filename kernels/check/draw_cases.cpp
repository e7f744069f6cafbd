#include <cmath>

#include <fmt/format.h>

#include "kernels/check/builder.h"

namespace plait::check {
namespace {

using namespace kernel;

void add_fresh_weights(CaseBuilder& b, const char* name, const WeightDistribution& distribution,
                       Index first_column, int rows, int columns) {
  b.add(name, DrawWeights{distribution, 70001, first_column, b.output(rows, columns)}).tolerance =
      0;
}

// Each row has logits of another kind. Those of a bf16 case have that type's many ties.
constexpr int kinds_of_row = 10;

double logit_of(CaseBuilder& b, Index row, Index id, Index width) {
  const double noise = b.draw();
  switch (row % kinds_of_row) {
    case 0: return 0.3 * noise;                                // Flat, like a fresh model's.
    case 1: return 20 * noise * noise * noise + 5 * b.draw();  // Peaked, like a trained one's.
    case 2: return -700 + 90 * noise;                          // Most weigh nothing.
    case 3: return 0.3;
    case 4: return noise < 0 ? -0.0 : id % 3 == 0 ? 0.0 : -noise;
    case 5: return id == width - 1 || noise > 0.9 ? b.draw() : -HUGE_VAL;
    case 6: return 3e38 * noise;
    // Nothing can be drawn from these.
    case 7: return id == width / 2 ? std::copysign(NAN, noise) : noise;
    case 8: return id == width - 1 ? HUGE_VAL : noise;
    default: return -HUGE_VAL;
  }
}

KernelCase& add_sample(CaseBuilder& b, Sample k, int rows, int width) {
  k.logits = b.matrix(DType::f32, rows, width, [&](Index r, Index id) {
    const auto logit = static_cast<float>(logit_of(b, r, id, width));
    return b.type() == DType::bf16 ? bf16_to_float(float_to_bf16(logit)) : logit;
  });
  // The second and the third row of each kind draw the first and the last id that is kept.
  k.uniforms = b.contiguous(DType::f64, rows, 1, [&](Index r, Index) {
    return r < kinds_of_row ? (b.draw() + 1) / 2 : r < 2 * kinds_of_row ? 0 : 1 - 0x1p-53;
  });
  k.ids = b.contiguous(DType::i32, rows, 1, [](Index, Index) { return -2; });
  KernelCase& added = b.add(fmt::format("{}_ids,temperature_{},top_k_{},top_p_{}", width,
                                        k.temperature, k.top_k, k.top_p),
                            k);
  added.tolerance = 0;
  return added;
}

}  // namespace

void add_draw_cases(CaseBuilder& b) {
  add_fresh_weights(b, "normal", {11, 0, 0.02F}, 0, 9, b.width(3001));
  add_fresh_weights(b, "normal,inside_a_quad", {12, 1, 0.3F}, 127, 37, b.width(131));
  add_fresh_weights(b, "uniform", {13, -0.5F, 0.1F, /*uniform=*/true}, 2, 5, b.width(259));
  add_fresh_weights(b, "constant", {14, 1, 0}, 5, 1, b.width(101));

  // With few ids, a cut that is off by one changes the draw.
  for (const Sample& k :
       {Sample{0}, {1}, {0.1, 50}, {1e-300, 0, 0.5}, {1e300, 7}, {0.7, 20, 0.8}}) {
    add_sample(b, k, 3 * kinds_of_row, b.width(101));
  }
  add_sample(b, {1, 5, 0.5}, kinds_of_row, 1);
  for (const Sample& k : {Sample{0}, {1.3, 3000, 0.9}}) {
    add_sample(b, k, kinds_of_row, b.width(5003));
  }
  if (b.storage() == Storage::round) add_sample(b, {1, 0, 0.9}, 2, 151936).large = true;
}

}  // namespace plait::check
