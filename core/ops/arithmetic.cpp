// Sums and products, element by element.

#include "core/ops/arithmetic.h"

#include <cmath>
#include <utility>
#include <vector>

#include <fmt/format.h>

#include "core/graph/emitter.h"
#include "core/graph/tracer.h"

namespace plait {
namespace {

// Its inputs and its output are placed alike.
class ElementwiseOp : public Op {
 public:
  bool runs_in_chunks() const override { return true; }

  Signature place(const std::vector<Placement>& given) const override {
    const Placement all = common_placement(given.front(), given.back());
    return {std::vector(given.size(), all), {all}};
  }
};

class WidenOp : public ElementwiseOp {
 public:
  std::string_view name() const override { return "widen"; }

  Backward emit(Emitter& emitter) const override {
    emitter.set_output(emitter.cast(emitter.input(0), DType::f32));
    return [](Emitter& emitter, Tensor dy) {
      emitter.add_gradient(0, emitter.cast(dy, emitter.input(0).type));
    };
  }
};

class AddOp : public ElementwiseOp {
 public:
  std::string_view name() const override { return "add"; }

  Backward emit(Emitter& emitter) const override {
    emitter.run(kernel::Sum{
        .x = emitter.input(1), .residual = emitter.input(0), .out = emitter.new_output()});

    return [](Emitter& emitter, Tensor dy) {
      emitter.add_gradient(0, dy);
      emitter.add_gradient(1, dy);
    };
  }
};

class ScaleOp : public ElementwiseOp {
 public:
  explicit ScaleOp(float factor) : factor_(factor) {}

  std::string_view name() const override { return "scale"; }
  std::string formula() const override { return fmt::format("scale {}", factor_); }
  float factor() const { return factor_; }
  bool takes_partial_sum() const override { return true; }

  Backward emit(Emitter& emitter) const override {
    emitter.set_output(emitter.scaled(emitter.input(0), factor_));
    return [this](Emitter& emitter, Tensor dy) {
      emitter.add_gradient(0, emitter.scaled(dy, factor_));
    };
  }

 private:
  float factor_;
};

class OffsetOp : public ElementwiseOp {
 public:
  explicit OffsetOp(float offset) : offset_(offset) {}

  std::string_view name() const override { return "offset"; }
  std::string formula() const override { return fmt::format("offset {}", offset_); }

  Backward emit(Emitter& emitter) const override {
    const Tensor x = emitter.input(0);
    const Tensor bias = emitter.constant({x.type, std::vector<float>(x.columns, offset_)});
    emitter.run(kernel::Sum{.x = x, .bias = bias, .out = emitter.new_output()});
    return [](Emitter& emitter, Tensor dy) { emitter.add_gradient(0, dy); };
  }

 private:
  float offset_;
};

class MultiplyOp : public ElementwiseOp {
 public:
  std::string_view name() const override { return "multiply"; }

  Signature place(const std::vector<Placement>& given) const override {
    Signature signature = ElementwiseOp::place(given);
    signature.regroups_features = true;
    return signature;
  }

  Backward emit(Emitter& emitter) const override {
    emitter.run(kernel::Multiply{
        .x = emitter.input(0), .y = emitter.input(1), .out = emitter.new_output()});

    return [](Emitter& emitter, Tensor dy) {
      for (const int input : {0, 1}) {
        if (!emitter.needs_gradient(input)) continue;
        const Tensor dx = emitter.like(dy);
        emitter.run(kernel::Multiply{.x = dy, .y = emitter.input(1 - input), .out = dx});
        emitter.add_gradient(input, dx);
      }
    };
  }
};

Value combine(std::shared_ptr<const Op> op, std::string_view verb, Value a, Value b) {
  Tracer& tracer = Tracer::of(a);
  const ValueType first = tracer.type_of_numbers(a);
  const ValueType second = tracer.type_of_numbers(b);
  tracer.require(first.features == second.features,
                 fmt::format("it {} values of {} and {} features, which must be equal", verb,
                             first.features, second.features));
  tracer.require(first.rows == second.rows,
                 fmt::format("it {} a value with a row for each token and one with a row for each "
                             "record. Use by_token or sum_by_record",
                             verb));
  if (first.element == second.element) return tracer.apply(std::move(op), {a, b}, first);
  return tracer.apply(std::move(op), {in_fp32(a), in_fp32(b)}, first.element ? first : second);
}

}  // namespace

std::optional<float> scale_factor(const Op& op) {
  const auto* scale = dynamic_cast<const ScaleOp*>(&op);
  return scale != nullptr ? std::optional(scale->factor()) : std::nullopt;
}

Value in_fp32(Value x) {
  Tracer& tracer = Tracer::of(x);
  ValueType type = tracer.type_of_numbers(x);
  if (std::exchange(type.element, DType::f32)) return x;
  return tracer.apply(std::make_shared<WidenOp>(), {x}, type);
}

Value operator+(Value a, Value b) { return combine(std::make_shared<AddOp>(), "adds", a, b); }
Value operator-(Value a, Value b) { return a + -b; }
Value operator-(Value x) { return x * -1; }
Value operator*(float factor, Value x) { return x * factor; }
Value operator/(Value a, Value b) { return a * activate(b, Activation::reciprocal); }
Value operator/(Value x, float divisor) { return x * (1 / divisor); }
Value operator+(float offset, Value x) { return x + offset; }
Value operator-(Value x, float offset) { return x + -offset; }
Value operator-(float offset, Value x) { return -x + offset; }

Value operator+(Value x, float offset) {
  Tracer& tracer = Tracer::of(x);
  const ValueType type = tracer.type_of_numbers(x);
  tracer.require(std::isfinite(offset), "it adds a number that is not finite");
  return tracer.apply(std::make_shared<OffsetOp>(offset), {x}, type);
}

Value operator*(Value a, Value b) {
  return combine(std::make_shared<MultiplyOp>(), "multiplies", a, b);
}

Value operator*(Value x, float factor) {
  Tracer& tracer = Tracer::of(x);
  const ValueType type = tracer.type_of_numbers(x);
  tracer.require(std::isfinite(factor), "it multiplies by a number that is not finite");
  return factor == 1 ? x : tracer.apply(std::make_shared<ScaleOp>(factor), {x}, type);
}

}  // namespace plait
