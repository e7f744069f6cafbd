#include "core/ops/linear.h"

#include "core/graph/emitter.h"
#include "core/graph/tracer.h"
#include "core/ops/sums.h"

namespace plait {
namespace {

// `shape` gives the parts, heads and initialisation that the weight and the bias share.
Value project(Tracer& tracer, Value x, Parameter shape, bool has_bias, const std::string& tied_to) {
  tracer.require_activation(x);
  const Index outputs = shape.parts.back().features.end;

  shape.name = "weight";
  shape.rows = outputs;
  shape.columns = x.features();
  const Value weight = tied_to.empty() ? tracer.declare(shape)
                                       : tracer.find_parameter(tied_to, outputs, x.features());
  const Value y =
      tracer.apply(std::make_shared<MatmulOp>(x.features(), outputs), {x, weight}, outputs);
  if (!has_bias) return y;

  const Value bias = tracer.declare({.name = "bias",
                                     .rows = 1,
                                     .columns = outputs,
                                     .role = Parameter::Role::vector,
                                     .storage = shape.storage,
                                     .parts = shape.parts,
                                     .heads = shape.heads});
  return tracer.apply(std::make_shared<BiasOp>(), {y, bias}, outputs);
}

}  // namespace

Value Linear::operator()(const Scope& scope, Value x) const {
  Parameter shape{.deviation = deviation,
                  .storage = Storage::trained_unless(frozen),
                  .parts = {{"", {0, outputs}}}};
  if (gated) shape.parts = {{"gate", {0, outputs}}, {"value", {outputs, 2 * outputs}}};
  return project(Tracer::of(scope), x, std::move(shape), bias, tied_to);
}

Value HeadProjection::operator()(const Scope& scope, Value x) const {
  Tracer& tracer = Tracer::of(scope);
  tracer.require(heads > 0 && !parts.empty(), "it needs at least one head and one part");
  Parameter shape{
      .deviation = deviation, .storage = Storage::trained_unless(frozen), .heads = heads};
  Range features;
  for (const auto& [name, size, group] : parts) {
    tracer.require(size > 0 && group > 0 && heads % group == 0,
                   "each part needs a size of at least 1, and a group that divides the heads");
    features = {features.end, features.end + heads / group * size};
    shape.parts.push_back({name, features, group});
  }
  return project(tracer, x, std::move(shape), bias, "");
}

Value QkvProjection::operator()(const Scope& scope, Value x) const {
  Tracer::of(scope).require(
      are_valid(heads),
      "its query heads must be a multiple of its key-value heads, and its sizes at least 1");
  std::vector<HeadPart> parts;
  for (const auto [size, group] : qkv_columns(heads)) {
    parts.push_back({{"qkv"[parts.size()]}, size, group});
  }
  return HeadProjection{heads.queries, parts, bias, deviation, frozen}(scope, x);
}

Signature MatmulOp::place(const std::vector<Placement>& given) const {
  const Placement& weight = given[1];
  if (weight.is(Placement::Kind::rows)) {
    return {{Placement::replicated(), weight}, {Placement::columns(weight.extents)}};
  }
  if (weight.is(Placement::Kind::columns)) return {{weight, weight}, {Placement::partial()}};
  return {{with_whole_rows(given[0]), weight}, {with_whole_rows(given[0])}};
}

Backward MatmulOp::emit(Emitter& emitter) const {
  const Tensor x = emitter.input(0);
  const Tensor weight = emitter.input(1);
  const FeatureSum y(emitter, 1, FeatureSum::Over::inputs);
  const Tensor sums = y.new_sums(x.rows, weight.rows);
  y.run({.a = x, .b = weight, .transpose_b = true, .out = sums});
  emitter.set_output(y.result(sums));

  return [=](Emitter& emitter, Tensor dy) {
    if (emitter.needs_gradient(0)) {
      const FeatureSum dx(emitter, 1, FeatureSum::Over::outputs);
      const Tensor dx_sums = dx.new_sums(x.rows, x.columns);
      dx.run({.a = dy, .b = weight, .out = dx_sums});
      emitter.add_gradient(0, dx.result(dx_sums));
    }
    if (emitter.needs_gradient(1)) emitter.run(weight_gradient(emitter, 1, dy, x));
  };
}

Signature BiasOp::place(const std::vector<Placement>& given) const {
  const Placement& x = given[0];
  return {{x, x.is(Placement::Kind::columns) ? x : Placement::replicated()}, {x}};
}

Backward BiasOp::emit(Emitter& emitter) const {
  const Placement& placement = emitter.output_placement();
  const bool partial = placement.is(Placement::Kind::partial);
  // A partial sum gets the bias in one of its terms, or its reduction would count it for each rank.
  const Tensor bias = partial && emitter.rank() > 0 ? Tensor{} : emitter.input(1);
  emitter.run(kernel::Sum{.x = emitter.input(0), .bias = bias, .out = emitter.new_output()});

  const bool replicated =
      emitter.ranks() > 1 && (partial || placement.is(Placement::Kind::replicated));
  return [replicated](Emitter& emitter, Tensor dy) {
    emitter.add_gradient(0, dy);
    if (!emitter.needs_gradient(1)) return;
    emitter.run(vector_gradient(emitter, 1, dy)).replicated = replicated;
  };
}

}  // namespace plait
