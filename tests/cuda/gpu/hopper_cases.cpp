#include "tests/cuda/gpu/hopper_cases.h"

#include <cmath>

#include <fmt/format.h>

#include "kernels/check/builder.h"

namespace plait::testing {
namespace {

using check::CaseBuilder;
using kernel::Matmul;

struct Form {
  const char* name;
  bool transpose_a;
  bool transpose_b;
};

struct Output {
  const char* name;
  DType type;
  bool accumulate = false;
  bool on_grid = false;
  bool bias = false;
};

constexpr Form forms[] = {{"a_b", false, false}, {"a_bT", false, true}, {"aT_b", true, false}};
constexpr Output bf16 = {"bf16", DType::bf16}, fp32_added = {"fp32,accumulate", DType::f32, true};
constexpr Output int64 = {"int64", DType::i64, false, true};
constexpr Output rounded = {"grid,rounded", DType::bf16, false, true};
constexpr Output int64_added = {"int64,accumulate", DType::i64, true, true};

// The padding of its rows is NaN, and so are its rows outside `filled`.
Tensor padded(CaseBuilder& b, DType type, Index rows, Index columns, Range filled = {0, 1 << 30}) {
  const auto value = [&](Index row, Index column) -> double {
    if (type == DType::i64) return 1000 * b.draw();
    return column < columns && filled.contains(row) ? b.draw() : NAN;
  };
  return b.matrix(type, rows, round_up(columns, 8), value).slice_columns({0, columns});
}

void set_output(CaseBuilder& b, Matmul& k, const Output& output, Index rows, Index columns) {
  k.out = padded(b, output.type, rows, columns);
  k.accumulate = output.accumulate;
  if (output.on_grid) k.grid = b.grid(0x1p35F);
  if (output.bias) k.bias = padded(b, output.type, 1, columns);
}

Matmul dense(CaseBuilder& b, const Form& form, const Output& output, Index rows, Index columns,
             Index depth, Leaves leaves) {
  const auto operand = [&](bool transposed, Index height, Index width) {
    return transposed ? padded(b, DType::bf16, width, height)
                      : padded(b, DType::bf16, height, width);
  };
  Matmul k = {.a = operand(form.transpose_a, rows, depth),
              .transpose_a = form.transpose_a,
              .b = operand(form.transpose_b, depth, columns),
              .transpose_b = form.transpose_b,
              .leaves = leaves};
  set_output(b, k, output, rows, columns);
  return k;
}

void add_dense(CaseBuilder& b, const Form& form) {
  const auto add = [&](const Output& output, Index rows, Index columns, Index depth,
                       Leaves leaves = {.size = 128}) {
    b.add(fmt::format("{},{},{}x{}x{}", form.name, output.name, rows, columns, depth),
          dense(b, form, output, rows, columns, depth, leaves));
  };
  for (const Output& output : {bf16,
                               {"bf16,accumulate", DType::bf16, true},
                               {"bf16,bias", DType::bf16, false, false, true},
                               {"fp32", DType::f32},
                               fp32_added,
                               int64,
                               int64_added,
                               rounded}) {
    add(output, 19, 267, 77, {.size = 24});
    add(output, 1, 5, 3);
  }
  add(bf16, 271, 61, 331);
  add(int64, 141, 29, 459, {.size = 104, .period = 232, .first = 208});
  for (const Output& output : {int64_added, rounded}) {
    add(output, 129, 131, 262, {.size = 64, .period = 131});
  }
  // More rows than a band of tiles.
  add(bf16, 2313, 263, 9);

  Matmul k = dense(b, form, int64, 23, 11, 99, {.size = 32});
  k.grid.limit = 2;
  b.add(fmt::format("{},out_of_range", form.name), k);
}

// Too few tiles for the chip, and leaves at places that only a sum over rows can have.
void add_deep(CaseBuilder& b) {
  for (const Output& output : {int64, int64_added}) {
    b.add(fmt::format("deep,{}", output.name),
          dense(b, forms[2], output, 9, 13, 2999, {.size = 201, .period = 601, .first = 402}));
  }
}

// Of four experts, the second has no row, and the third more than a tile. The matrices begin within
// the first one's rows, and have rows to spare.
void add_grouped(CaseBuilder& b, const Form& form, const Output& output) {
  constexpr int experts = 4, tokens = 190, first = 11, rows = 330, inputs = 75, outputs = 261;
  const auto is_chosen = [](Index token, Index expert) {
    return expert == 2 ? token % 11 > 0 : expert != 1 && token % (expert + 3) == 1;
  };
  const Leaves leaves = {.size = 80, .period = 95};
  const kernel::RouteTokens route = {
      b.matrix(DType::f32, tokens, experts, is_chosen),
      leaves,
      {experts, b.contiguous(DType::i32, 1, experts * leaves.count(tokens) + 1),
       b.contiguous(DType::i32, 3 * tokens, 2), b.contiguous(DType::i32, tokens, 3)}};
  b.run_before(route);
  Range filled = {0, -first};
  for (int i = 0; i < tokens * experts; ++i) filled.end += is_chosen(i / experts, i % experts);

  kernel::GroupedMatmul k = {
      {.transpose_a = form.transpose_a, .transpose_b = form.transpose_b, .leaves = {.size = 40}},
      route.routing};
  k.routing.first = first;
  k.a = padded(b, DType::bf16, rows, inputs, filled);
  k.b = form.transpose_a   ? padded(b, DType::bf16, rows, outputs, filled)
        : form.transpose_b ? padded(b, DType::bf16, experts * outputs, inputs)
                           : padded(b, DType::bf16, experts * inputs, outputs);
  // Weights lie in their bucket without padding.
  if (output.type == DType::bf16) {
    k.b = b.contiguous(DType::bf16, k.b.rows, k.b.columns, b.uniform());
    k.routing.expected = filled.end;
  }
  set_output(b, k, output, form.transpose_a ? experts * inputs : rows, outputs);
  b.add(fmt::format("{},{}", form.name, output.name), k);
}

}  // namespace

std::vector<KernelCase> aligned_product_cases() {
  std::vector<KernelCase> cases;
  CaseBuilder b(cases, DType::bf16, check::Storage::round, /*seed=*/9);
  for (const Form& form : forms) {
    add_dense(b, form);
    add_grouped(b, form, form.transpose_a ? Output{"fp32", DType::f32} : bf16);
    add_grouped(b, form, int64);
  }
  add_grouped(b, forms[2], fp32_added);
  add_grouped(b, forms[2], int64_added);
  add_deep(b);
  return cases;
}

}  // namespace plait::testing
