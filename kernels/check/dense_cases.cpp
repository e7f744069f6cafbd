#include <utility>

#include <fmt/format.h>

#include "kernels/check/builder.h"

namespace plait::check {
namespace {

using namespace kernel;

constexpr std::pair<Activation, const char*> activations[] = {
    {Activation::gelu_tanh, "gelu_tanh"},
    {Activation::gelu, "gelu"},
    {Activation::relu, "relu"},
    {Activation::silu, "silu"},
    {Activation::sigmoid, "sigmoid"},
    {Activation::tanh, "tanh"},
    {Activation::squared_relu, "squared_relu"},
    {Activation::log_sigmoid, "log_sigmoid"}};

void add_copies(CaseBuilder& b) {
  const int width = b.width(77);
  b.add("matrix", Zero{b.output(5, width)}).tolerance = 0;
  b.add("scalar", Zero{b.scalar(3)}).tolerance = 0;
  b.add("same_type", Copy{b.input(5, width), b.output(5, width)}).tolerance = 0;
  b.add("long_row", Copy{b.input(1, 70001), b.output(1, 70001)}).tolerance = 0;
  b.add("accumulate", Copy{b.input(5, width), b.gradient(5, width), true});
  if (b.type() == DType::bf16) {
    b.add("widen", Copy{b.input(5, width), b.matrix(DType::f32, 5, width)}).tolerance = 0;
    b.add("round", Copy{b.matrix(DType::f32, 5, width, b.uniform()), b.output(5, width)})
        .tolerance = 0;
  }
  const auto id = [](Index r) { return 0x7f800001 + r; };  // As floats, signalling NaNs.
  b.add("ids", Copy{b.ids(9, id), b.contiguous(DType::i32, 9, 1)}).tolerance = 0;
  b.add("scalar", Copy{b.scalar(0.1), b.scalar(0)}).tolerance = 0;
}

enum class Form { plain, transpose_a, transpose_b };

Matmul product(CaseBuilder& b, Form form, int rows, int columns, int depth) {
  Matmul k{.transpose_a = form == Form::transpose_a, .transpose_b = form == Form::transpose_b};
  k.a = k.transpose_a ? b.input(depth, rows) : b.input(rows, depth);
  k.b = k.transpose_b ? b.input(columns, depth) : b.input(depth, columns);
  k.out = b.output(rows, columns);
  return k;
}

Matmul with_bias(CaseBuilder& b, Matmul k) {
  k.bias = b.input(1, k.out.columns);
  return k;
}

Matmul accumulating(CaseBuilder& b, Matmul k, DType type) {
  k.out = b.matrix(type, k.out.rows, k.out.columns, b.uniform());
  k.accumulate = true;
  return k;
}

void add_products(CaseBuilder& b, Form form, const char* name) {
  const auto sized = [&](int rows, int columns, int depth) {
    return product(b, form, rows, columns, depth);
  };
  const auto small = [&] { return sized(b.width(37), b.width(53), b.width(29)); };
  const auto add = [&](const char* option, const Matmul& k) -> KernelCase& {
    return b.add(fmt::format("{},{}", name, option), k);
  };
  add("alone", small());
  add("bias", with_bias(b, small()));
  add("accumulate", accumulating(b, small(), DType::f32));
  if (b.type() == DType::bf16) {
    add("accumulate_bf16", accumulating(b, small(), DType::bf16));
    Matmul k = with_bias(b, small());
    k.out = b.matrix(DType::f32, k.out.rows, k.out.columns);
    add("into_fp32", k);
  }
  add("one_element", sized(1, 1, 1));
  add("one_row", with_bias(b, sized(1, b.width(67), b.width(83))));
  add("three_rows", accumulating(b, sized(3, b.width(67), b.width(83)), DType::f32));
  add("eight_rows", with_bias(b, sized(8, b.width(67), b.width(83))));
  if (b.storage() == Storage::strided) {
    add("deep", with_bias(b, sized(23, 41, 1101))).large = true;
    add("wide", accumulating(b, sized(19, 2203, 45), DType::f32)).large = true;
    add("tall", with_bias(b, sized(2203, 35, 27))).large = true;
  }
  if (b.storage() == Storage::round) add("several_blocks", with_bias(b, sized(136, 144, 136)));
  // A vocabulary is odd, but its rows may be stored aligned. Here it is each size in turn.
  if (b.storage() == Storage::round) {
    const auto odd = [&](Matmul k) {
      for (Tensor* x : {&k.a, &k.b, &k.bias, &k.out}) {
        x->rows -= x->rows == 1040 ? 5 : 0;
        x->columns -= x->columns == 1040 ? 5 : 0;
      }
      return k;
    };
    add("odd_rows", odd(accumulating(b, sized(1040, 8, 16), DType::f32)));
    add("odd_columns", odd(with_bias(b, sized(8, 1040, 16))));
    b.add_rounding(fmt::format("{},odd_depth", name), odd(with_bias(b, sized(8, 16, 1040))));
  }
}

const char* name_of_sum(bool accumulate) { return accumulate ? "accumulate" : "overwrite"; }

void add_linear_gradients(CaseBuilder& b) {
  const auto add = [&](const char* size, int outputs, int inputs, int tokens, bool accumulate) {
    Matmul k = product(b, Form::transpose_a, outputs, inputs, tokens);
    k.out = b.sum(outputs, inputs, accumulate);
    k.accumulate = accumulate;
    const ColumnSum bias{k.a, b.sum(1, outputs, accumulate), accumulate};
    return &b.add(fmt::format("{},{}", size, name_of_sum(accumulate)), MatmulColumnSum{k, bias});
  };
  for (const bool accumulate : {false, true}) {
    add("small", b.width(37), b.width(53), b.width(29), accumulate);
    if (b.storage() != Storage::strided) continue;
    add("deep", 23, 141, 1101, accumulate)->large = true;
    add("tall", 3203, 35, 27, accumulate)->large = true;
  }
}

Sum full_sum(CaseBuilder& b, int rows, int width) {
  return {b.input(rows, width, 1, 3), b.input(1, width),    b.dropout(0.3F),
          {7, 4, b.width(13), 5},     b.input(rows, width), b.output(rows, width)};
}

void add_sums(CaseBuilder& b) {
  const int width = b.width(139);
  b.add("short", ColumnSum{b.input(3, width), b.gradient(1, width)});
  for (const bool accumulate : {false, true}) {
    b.add(fmt::format("tall,{}", name_of_sum(accumulate)),
          ColumnSum{b.input(531, width), b.sum(1, width, accumulate), accumulate});
  }
  for (int parts = 1; parts < 16; ++parts) {
    Sum k = full_sum(b, 19, width);
    if ((parts & 1) == 0) k.x = {};
    if ((parts & 2) == 0) k.bias = {};
    if ((parts & 4) == 0) k.dropout = {};
    if ((parts & 8) == 0) k.residual = {};
    const auto part = [](bool present, const char* name) { return present ? name : ""; };
    b.add(fmt::format("out{}{}{}{}", part(!!k.x, ",x"), part(!!k.bias, ",bias"),
                      part(!!k.dropout.origin, ",dropout"), part(!!k.residual, ",residual")),
          k);
  }
  for (const float probability : {0.1F, 0.9F}) {
    const Sum k{.x = b.input(41, b.width(1031), 1, 3),
                .dropout = b.dropout(probability),
                .coordinates = {.sequence = 9},
                .out = b.output(41, b.width(1031))};
    b.add(fmt::format("mask_{}", probability), k).exact_zeros = true;
  }
}

void add_elementwise_products(CaseBuilder& b) {
  for (const auto& [rows, width] : {std::pair{5, 1}, std::pair{131, b.width(277)}}) {
    b.add(fmt::format("{}x{},scale", rows, width),
          Multiply{b.input(rows, width), {}, -0.3F, b.output(rows, width)});
    b.add(fmt::format("{}x{},product", rows, width),
          Multiply{b.input(rows, width), b.input(rows, width), 1.7F, b.output(rows, width)});
  }
}

Normalize norm_of(CaseBuilder& b, NormKind kind, const Tensor& x) {
  return {kind,
          1e-2F,
          x,
          b.input(1, x.columns, 0.5, 1),
          kind == NormKind::layer ? b.input(1, x.columns) : Tensor{},
          b.output(x.rows, x.columns),
          b.matrix(DType::f32, x.rows, 2)};
}

NormalizeBackward norm_backward_of(CaseBuilder& b, NormKind kind, int rows, int width) {
  const Normalize forward = norm_of(b, kind, b.input(rows, width, 1, 0.5));
  b.run_before(forward);
  NormalizeBackward k{kind, b.input(rows, width), forward.x, forward.weight, forward.statistics};
  k.x_gradient = b.output(rows, width);
  return k;
}

NormalizeBackward trained(CaseBuilder& b, NormalizeBackward k, bool accumulate) {
  k.residual_gradient = b.input(k.x.rows, k.x.columns);
  k.weight_gradient = b.sum(1, k.x.columns, accumulate);
  if (k.kind == NormKind::layer) k.bias_gradient = b.sum(1, k.x.columns, accumulate);
  k.accumulate = accumulate;
  return k;
}

SumNormalizeBackward with_branch(CaseBuilder& b, const NormalizeBackward& norm, bool dropout,
                                 bool bias) {
  SumNormalizeBackward k{norm};
  const Tensor& dx = norm.x_gradient;
  if (dropout) {
    k.dropout = {.x = dx,
                 .dropout = b.dropout(0.3F),
                 .coordinates = {7, 4, b.width(13), 5},
                 .out = b.output(dx.rows, dx.columns)};
  }
  if (bias) {
    k.bias = {dropout ? k.dropout.out : dx, b.sum(1, dx.columns, norm.accumulate), norm.accumulate};
  }
  return k;
}

void add_norms(CaseBuilder& b, NormKind kind, const char* name, int rows, int width) {
  const auto options = [&](const char* option) {
    return fmt::format("{},{}x{},{}", name, rows, width, option);
  };
  // A mean far above the deviation loses all digits in E[x²] - E[x]².
  b.add(options("alone"), norm_of(b, kind, b.input(rows, width, 1, 20))).tolerance = 2e-5;
  Normalize unbiased = norm_of(b, kind, b.input(rows, width));
  unbiased.bias = {};
  b.add(options("no_bias"), unbiased);
  const Sum sum = full_sum(b, rows, width);
  b.add_rounding(options("all"), SumNormalize{sum, norm_of(b, kind, sum.out)});
  const Sum bare{
      .x = b.input(rows, width), .residual = b.input(rows, width), .out = b.output(rows, width)};
  b.add_rounding(options("residual"), SumNormalize{bare, norm_of(b, kind, bare.out)});
  const auto backward = [&] { return norm_backward_of(b, kind, rows, width); };
  b.add(options("frozen"), backward());
  b.add(options("all"), trained(b, backward(), true));
  b.add_rounding(options("all,overwrite"),
                 with_branch(b, trained(b, backward(), false), true, true));
  b.add_rounding(options("bias"), with_branch(b, trained(b, backward(), true), false, true));
  b.add_rounding(options("frozen,dropout"), with_branch(b, backward(), true, false));
}

void add_activations(CaseBuilder& b, Activation function, const char* name) {
  const int width = b.width(101);
  for (const bool gated : {false, true}) {
    const int inputs = gated ? 2 * width : width;
    const std::string options = fmt::format("{}{}", name, gated ? ",gated" : "");
    b.add(options, Activate{function, gated, b.input(7, inputs, 5), b.output(7, width)});
    b.add(options, ActivateBackward{function, gated, b.input(7, width), b.input(7, inputs, 5),
                                    b.output(7, inputs)});
    Matmul k = product(b, Form::plain, 37, width, b.width(29));
    const Tensor x_gradient = b.output(37, inputs);
    k.out = x_gradient.slice_columns({0, width});
    b.add_rounding(options, MatmulActivateBackward{
                                k, {function, gated, k.out, b.input(37, inputs, 5), x_gradient}});
  }
  const std::string far = fmt::format("{},far_from_zero", name);
  b.add(far, Activate{function, false, b.input(3, width, 300), b.output(3, width)});
  b.add(far, ActivateBackward{function, false, b.input(3, width), b.input(3, width, 300),
                              b.output(3, width)});
  b.add(fmt::format("{},near_zero", name),
        Activate{function, false, b.input(3, width, 1e-3), b.output(3, width)});
  for (const int rows : {2, 37}) {
    Matmul k = product(b, Form::transpose_b, rows, width, b.width(29));
    if (function != Activation::silu) k = with_bias(b, k);
    b.add_rounding(fmt::format("{},{}_rows", name, rows),
                   MatmulActivate{k, {function, false, k.out, b.output(rows, width)}});
  }
}

void add_row_softmaxes(CaseBuilder& b) {
  const auto add = [&](const char* options, int rows, int width, double radius, double centre) {
    const auto forward = [&] {
      return RowSoftmax{b.input(rows, width, radius, centre), b.output(rows, width)};
    };
    b.add(options, forward());
    // With one feature, the gradient is zero.
    if (width == 1) return;
    const RowSoftmax k = forward();
    b.run_before(k);
    b.add(options, RowSoftmaxBackward{b.input(rows, width), k.out, b.output(rows, width)});
  };
  add("one_feature", 3, 1, 4, 0);
  add("narrow", 67, b.width(5), 4, 0);
  add("wide", 9, b.width(5003), 4, 0);
  // Unless each row's largest is taken out first, these exponentials overflow or vanish.
  add("far_above_zero", 19, b.width(101), 8, 200);
  add("far_below_zero", 19, b.width(101), 8, -200);
}

void add_embeddings(CaseBuilder& b) {
  const int width = b.width(139);
  for (const auto& [options, first_id] :
       {std::pair{"first_shard", 0}, {"later_shard", 4}, {"offset_ids", -2}}) {
    // Ids repeat, and reach both ends of the table and past them.
    const auto ids = [&] { return b.ids(301, [](Index r) { return r * r % 23 % 19; }); };
    b.add(options, Embed{ids(), first_id, b.input(13, width), b.output(301, width)}).tolerance = 0;
    for (const bool accumulate : {false, true}) {
      b.add(fmt::format("{},{}", options, name_of_sum(accumulate)),
            EmbedBackward{ids(), first_id, b.input(301, width), b.sum(13, width, accumulate),
                          accumulate});
    }
  }
  for (const DType type : {DType::i32, DType::f32}) {
    const Tensor table = b.contiguous(type, 13, 1, [](Index r, Index) { return 70001 * r; });
    b.add(fmt::format("one_{}", name_of(type)),
          Embed{b.ids(13, [](Index r) { return r < 5 ? 3 * r : -1; }), 0, table,
                b.contiguous(type, 13, 1)})
        .tolerance = 0;
  }
  // As in text: two ids make most of it, and others occur once.
  const Tensor skewed = b.ids(613, [](Index r) {
    return r % 7 == 0 ? r / 7 : r % 3 == 0 ? 40 : 41;
  });
  b.add("frequent_ids", EmbedBackward{skewed, 0, b.input(613, width), b.gradient(90, width)});
  b.add("padding_id", EmbedBackward{b.ids(613, [](Index r) { return r % 3 == 0 ? r % 11 : 5; }), 2,
                                    b.input(613, width), b.gradient(8, width), true, 5});
  if (b.storage() == Storage::round && b.type() == DType::bf16) {
    constexpr int rows = 16411;  // More than a GPU sorts at once.
    const Tensor ids = b.ids(rows, [](Index r) { return r * r % 101; });
    b.add("long", EmbedBackward{ids, 0, b.input(rows, 8), b.gradient(101, 8)}).large = true;
  }
}

}  // namespace

void add_dense_cases(CaseBuilder& b) {
  add_copies(b);
  add_products(b, Form::plain, "plain");
  add_products(b, Form::transpose_a, "transpose_a");
  add_products(b, Form::transpose_b, "transpose_b");
  add_linear_gradients(b);
  add_sums(b);
  add_elementwise_products(b);
  // A GPU gives a short row some lanes of a warp, and a long one a block.
  for (const auto& [rows, width] : {std::pair{67, b.width(75)}, std::pair{35, b.width(1101)}}) {
    add_norms(b, NormKind::layer, "layer", rows, width);
    add_norms(b, NormKind::rms, "rms", rows, width);
  }
  // More than a GPU's block takes at once, and than its shared memory holds.
  if (b.storage() == Storage::round) add_norms(b, NormKind::layer, "layer", 3, 13000);
  for (const auto& [function, name] : activations) add_activations(b, function, name);
  const auto positive = [&] { return b.matrix(b.type(), 7, 3, b.uniform(0.01, 30)); };
  for (const auto& [function, name] :
       {std::pair{Activation::log, "log"}, std::pair{Activation::reciprocal, "reciprocal"}}) {
    b.add(name, Activate{function, false, positive(), b.output(7, 3)});
    b.add(name, ActivateBackward{function, false, b.input(7, 3), positive(), b.output(7, 3)});
  }
  b.add("exp", Activate{Activation::exp, false, b.input(7, 3, 5), b.output(7, 3)});
  b.add("exp",
        ActivateBackward{Activation::exp, false, b.input(7, 3), b.input(7, 3, 5), b.output(7, 3)});
  b.add("step", Activate{Activation::step, false, b.input(7, 3), b.output(7, 3)});
  add_row_softmaxes(b);
  add_head_cases(b);
  add_embeddings(b);
}

}  // namespace plait::check
