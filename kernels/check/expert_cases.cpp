// A mixture of experts. Of a case's five experts, the second has no token and the third has most.

#include <cmath>

#include <fmt/format.h>

#include "kernels/check/builder.h"

namespace plait::check {
namespace {

using namespace kernel;

constexpr int experts = 5;
constexpr int tokens = 150;
constexpr int most_per_token = 3;
constexpr int most_rows = most_per_token * tokens;

void add_choices(CaseBuilder& b) {
  using enum ChooseExperts::Gate;
  // A GPU's warp takes more than 32 experts in several turns.
  const int count = b.storage() == Storage::dense ? 71 : b.width(13);
  // With ties, and with rows whose chosen probabilities are 0 or NaN.
  const auto draw = [&](Index r, Index c) -> double {
    if (r == 1) return c == 4 ? 1 : 0;
    return r == 2 ? NAN : std::round(8 * b.draw() + 9) / 64;
  };
  for (const auto& [name, gate] :
       {std::pair{"probability", probability}, {"normalized", normalized}, {"one", one}}) {
    const auto choice = [&, gate = gate] {
      return ChooseExperts{b.matrix(DType::f32, 67, count, draw), 3, gate,
                           b.matrix(DType::f32, 67, count)};
    };
    b.add(name, choice()).exact_zeros = true;
    ChooseExperts reranked = choice();
    reranked.ranked = b.matrix(DType::f32, 67, count, b.uniform(1, 2));
    b.add(fmt::format("{},ranked", name), reranked).exact_zeros = true;
    if (gate == one) continue;
    const ChooseExperts forward = choice();
    b.run_before(forward);
    b.add(name,
          ChooseExpertsBackward{forward, b.gradient(67, count), b.matrix(DType::f32, 67, count)});
  }
}

// With a choice bias, the ranked numbers can be negative.
void add_groups_and_loads(CaseBuilder& b) {
  for (const auto& [groups, size] : {std::pair{5, 3}, {37, 2}}) {
    const auto numbers = [&, count = groups * size](const CaseBuilder::Values& values = {}) {
      return b.matrix(DType::f32, 67, count, values);
    };
    b.add(fmt::format("{}_groups", groups),
          ChooseExperts{numbers(b.uniform(0.5, 0.5)), 4, ChooseExperts::Gate::normalized, numbers(),
                        numbers(b.uniform(1, -0.5)), groups, 3})
        .exact_zeros = true;
  }
  const auto load = [](Index, Index expert) { return 0x1p40 + expert * 7 % 41; };
  b.add("", CompareLoads{b.matrix(DType::i64, 1, 41, load), b.matrix(DType::f32, 1, 41)})
      .tolerance = 0;
}

// Some tokens have no expert here, and some three.
RouteTokens unsorted(CaseBuilder& b) {
  const auto gate = [&](Index token, Index expert) {
    const bool chosen = expert == 2 ? token % 11 > 0 : expert != 1 && token % (expert + 3) == 1;
    return chosen && (expert != 4 || token % 3 != 1) ? 0.6 + b.draw() / 2 : 0;
  };
  const Leaves leaves = {.size = 20, .period = 50};
  return {
      b.matrix(DType::f32, tokens, experts, gate),
      leaves,
      {experts, b.contiguous(DType::i32, 1, experts * leaves.count(tokens) + 1),
       b.contiguous(DType::i32, most_rows, 2), b.contiguous(DType::i32, tokens, most_per_token)}};
}

// More experts, and longer leaves, than a GPU's warp takes at once.
RouteTokens among_many(CaseBuilder& b) {
  constexpr int many = 71, per_token = 8;
  const auto gate = [](Index token, Index expert) { return (token + 5 * expert) % 9 == 0 ? 1 : 0; };
  const Leaves leaves = {.size = 67, .period = 75};
  return {b.matrix(DType::f32, tokens, many, gate),
          leaves,
          {many, b.contiguous(DType::i32, 1, many * leaves.count(tokens) + 1),
           b.contiguous(DType::i32, per_token * tokens, 2),
           b.contiguous(DType::i32, tokens, per_token)}};
}

// The routed rows that a case's matrices have.
struct Round {
  const char* name;
  Range rows;
};

RouteTokens sorted(CaseBuilder& b, const Round& round) {
  RouteTokens k = unsorted(b);
  b.run_before(k);
  k.routing.first = round.rows.begin;
  return k;
}

void add_moves(CaseBuilder& b, const Round& round) {
  const Index rows = round.rows.size();
  const int width = b.width(21);
  b.add(round.name,
        GatherRouted{sorted(b, round).routing, b.input(tokens, width), b.input(rows, width)})
      .tolerance = 0;
  for (const bool accumulate : {false, true}) {
    const std::string name = fmt::format("{}{}", round.name, accumulate ? ",accumulate" : "");
    b.add(name, CombineRouted{sorted(b, round).routing, b.input(rows, width),
                              b.input(tokens, width), accumulate});
    b.add(name + ",int64", CombineRouted{sorted(b, round).routing, b.steps(rows, width),
                                         b.steps(tokens, width), accumulate})
        .tolerance = 0;
  }
}

void add_activations(CaseBuilder& b, const Round& round, bool gated, bool on_grid,
                     const Clamp& clamp = {}) {
  const std::string name = fmt::format("{}{}{}{}", round.name, gated ? ",gated" : "",
                                       clamp.limit > 0 ? ",clamp" : "", on_grid ? ",grid" : "");
  const Index rows = round.rows.size();
  const int width = b.width(19);
  const int inputs = gated ? 2 * width : width;
  RouteTokens routed = sorted(b, round);
  b.add(name, ActivateRouted{routed.routing, Activation::silu, gated, b.input(rows, inputs, 3),
                             routed.gates, b.input(rows, width), clamp});
  routed = sorted(b, round);
  b.add(name,
        ActivateRoutedBackward{routed.routing, Activation::silu, gated, b.input(rows, width),
                               b.input(rows, inputs, 3), routed.gates, b.input(rows, inputs),
                               on_grid ? b.steps(tokens, experts) : b.gradient(tokens, experts),
                               on_grid ? b.grid(0x1p40F) : SumGrid{}, clamp});
}

void add_narrow_formats(CaseBuilder& b) {
  const Round all = {"", {0, most_rows}};
  const int inputs = b.width(77);
  const int outputs = b.width(5);
  // What is expected decides how a GPU reads the weights.
  for (const auto& [name, expected] : {std::pair{"nf4,decoding", 1}, {"nf4", most_rows}}) {
    Routing routing = sorted(b, all).routing;
    routing.expected = expected;
    b.add(name, GroupedMatmul{{.a = b.input(most_rows, inputs),
                               .b = b.quantized(experts * outputs, inputs),
                               .transpose_b = true,
                               .out = b.input(most_rows, outputs)},
                              routing});
  }
  if (b.type() != DType::bf16) return;
  for (const bool has_blocks : {false, true}) {
    const auto rows = [&] { return b.input(most_rows, fp8_block); };
    KernelCase& added =
        b.add(has_blocks ? "input" : "gradient",
              QuantizeRouted{{.x = rows(), .across = {rows()}, .down = {rows(), {}, has_blocks}},
                             sorted(b, all).routing});
    added.type = DType::fp8;
    added.tolerance = 0;
  }
}

// On a grid the numbers are eighths, so that every bit of the result is known.
void add_products(CaseBuilder& b, const Round& round, bool on_grid) {
  const Index rows = round.rows.size();
  const int inputs = b.width(21);
  const int outputs = b.width(13);
  const auto input = [&](Index height, Index width) {
    return on_grid ? b.eighths(height, width) : b.input(height, width);
  };
  const auto add = [&](const char* form, Matmul k) {
    if (on_grid) {
      k.out = b.steps(k.out.rows, k.out.columns);
      k.grid = b.grid(4);
      k.leaves = {.size = 6};
    }
    KernelCase& added = b.add(fmt::format("{},{}{}", round.name, form, on_grid ? ",grid" : ""),
                              GroupedMatmul{k, sorted(b, round).routing});
    if (on_grid) added.tolerance = 0;
  };
  add("forward", {.a = input(rows, inputs),
                  .b = input(experts * outputs, inputs),
                  .transpose_b = true,
                  .out = b.input(rows, outputs)});
  add("input_gradient", {.a = input(rows, outputs),
                         .b = input(experts * outputs, inputs),
                         .out = b.input(rows, inputs)});
  for (const bool transposed : {true, false}) {
    add(transposed ? "adapter" : "adapter_gradient",
        {.a = input(rows, 3),
         .b = transposed ? input(experts * outputs, 3) : input(experts * 3, outputs),
         .transpose_b = transposed,
         .out = b.input(rows, outputs),
         .accumulate = true});
  }
  for (const bool accumulate : {false, true}) {
    add(accumulate ? "weight_gradient,accumulate" : "weight_gradient",
        {.a = input(rows, outputs),
         .transpose_a = true,
         .b = input(rows, inputs),
         .out = b.sum(experts * outputs, inputs, accumulate),
         .accumulate = accumulate});
  }
}

}  // namespace

void add_expert_cases(CaseBuilder& b) {
  add_narrow_formats(b);
  add_choices(b);
  add_groups_and_loads(b);
  b.add("uneven", unsorted(b)).tolerance = 0;
  b.add("many_experts", among_many(b)).tolerance = 0;
  // Each storage takes another round.
  constexpr Round rounds[] = {
      {"middle_rows", {31, 202}}, {"no_rows", {400, 450}}, {"all_rows", {0, 300}}};
  const Round& round = rounds[static_cast<int>(b.storage())];
  add_moves(b, round);
  for (const bool on_grid : {false, true}) {
    add_activations(b, round, /*gated=*/true, on_grid);
    add_products(b, round, on_grid);
  }
  add_activations(b, round, /*gated=*/true, /*on_grid=*/false, {{.limit = 2, .slope = 1.702F}});
  add_activations(b, round, /*gated=*/false, /*on_grid=*/false);
  if (b.storage() != Storage::strided) return;
  const Round last = {"last_rows", {170, 260}};
  add_moves(b, last);
  add_activations(b, last, /*gated=*/true, /*on_grid=*/false);
  add_products(b, last, /*on_grid=*/false);
}

}  // namespace plait::check
