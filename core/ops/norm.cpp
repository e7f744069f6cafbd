#include "core/ops/norm.h"

#include <algorithm>

#include <fmt/format.h>

#include "core/graph/tracer.h"

namespace plait {

std::string NormOp::formula() const {
  return fmt::format("norm {} {} {} {}", static_cast<int>(norm_.kind), norm_.epsilon,
                     norm_.head_size, norm_.one_plus_weight);
}

Signature NormOp::place(const std::vector<Placement>& given) const {
  std::vector<Placement> inputs(given.size(), Placement::replicated());
  inputs[0] = has_whole_heads(given[0]) ? given[0] : with_whole_rows(given[0]);
  return {inputs, {inputs[0]}, /*regroups_features=*/norm_.head_size > 0};
}

Backward NormOp::emit(Emitter& emitter) const {
  const kernel::Normalize normalize = forward(emitter, 1, emitter.input(0), emitter.new_output());
  emitter.run(normalize);

  return [=, this](Emitter& emitter, Tensor dy) {
    const Index heads = emitter.info(0).type.features / normalize.weight.columns;
    kernel::NormalizeBackward k = backward(emitter, 1, heads, normalize, dy, emitter.like(dy));
    if (emitter.may_share_roundings()) k.residual_gradient = emitter.take_gradient(0);
    emitter.run(k);
    emitter.add_gradient(0, k.x_gradient);
  };
}

kernel::Normalize NormOp::forward(Emitter& emitter, int weight, const Tensor& x,
                                  const Tensor& out) const {
  kernel::Normalize k{.kind = norm_.kind,
                      .epsilon = norm_.epsilon,
                      .x = x,
                      .weight = gain(emitter, emitter.input(weight), x),
                      .bias = has_bias() ? emitter.input(weight + 1) : Tensor{},
                      .out = out};
  k.statistics = emitter.temporary(x.rows, 2 * k.heads(), DType::f32);
  return k;
}

kernel::NormalizeBackward NormOp::backward(Emitter& emitter, int weight, Index heads,
                                           const kernel::Normalize& forward, const Tensor& dy,
                                           const Tensor& dx) const {
  return {.kind = forward.kind,
          .out_gradient = dy,
          .x = forward.x,
          .weight = forward.weight,
          .statistics = forward.statistics,
          .x_gradient = dx,
          .weight_gradient = emitter.parameter_gradient(weight),
          .bias_gradient = has_bias() ? emitter.parameter_gradient(weight + 1) : Tensor{},
          .grid = norm_.weight ? emitter.gradient_grid(weight, heads * emitter.spec().sequence)
                               : SumGrid{}};
}

Tensor NormOp::gain(Emitter& emitter, const Tensor& weight, const Tensor& x) const {
  if (weight && !norm_.one_plus_weight) return weight;
  const Index size = norm_.head_size > 0 ? norm_.head_size : x.columns;
  const Tensor ones = emitter.constant({x.type, std::vector<float>(size, 1)});
  if (!weight) return ones;
  const Tensor sum = emitter.like(weight);
  emitter.run(kernel::Sum{.x = weight, .bias = ones, .out = sum}).repeatable = true;
  return sum;
}

bool NormOp::has_whole_heads(const Placement& placement) const {
  const auto is_whole = [&](Range run) {
    return run.begin % norm_.head_size == 0 && run.end % norm_.head_size == 0;
  };
  return norm_.head_size > 0 && std::ranges::all_of(placement.extents, [&](const Extents& runs) {
           return std::ranges::all_of(runs, is_whole);
         });
}

Value Norm::operator()(const Scope& scope, Value x) const {
  Tracer& tracer = Tracer::of(scope);
  tracer.require_activation(x);
  tracer.require(head_size == 0 || (head_size > 0 && x.features() % head_size == 0),
                 fmt::format("its input's {} features are no whole number of heads of {}",
                             x.features(), head_size));
  const auto declare = [&](const char* name, float value) {
    return tracer.declare({.name = name,
                           .rows = 1,
                           .columns = head_size > 0 ? head_size : x.features(),
                           .role = Parameter::Role::vector,
                           .mean = value,
                           .storage = Storage::trained_unless(frozen)});
  };
  const auto op = std::make_shared<NormOp>(*this);
  std::vector inputs = {x};
  if (weight) inputs.push_back(declare("weight", one_plus_weight ? 0 : 1));
  if (op->has_bias()) inputs.push_back(declare("bias", 0));
  return tracer.apply(op, inputs, x.features());
}

}  // namespace plait
