// Products of a value with a number, and with another value.

#include <cmath>

#include <fmt/core.h>

#include "core/graph/emitter.h"
#include "core/graph/tracer.h"

namespace plait {
namespace {

class ScaleOp : public Op {
 public:
  explicit ScaleOp(float factor) : factor_(factor) {}

  std::string_view name() const override { return "scale"; }
  std::string formula() const override { return fmt::format("scale {}", factor_); }

  Signature place(const std::vector<Placement>& given) const override { return {given, given}; }
  bool takes_partial_sum() const override { return true; }

  Backward emit(Emitter& emitter) const override {
    emitter.set_output(scaled(emitter, emitter.input(0)));
    return [this](Emitter& emitter, Tensor dy) { emitter.add_gradient(0, scaled(emitter, dy)); };
  }

 private:
  Tensor scaled(Emitter& emitter, const Tensor& x) const {
    const Tensor out = emitter.like(x);
    emitter.run(kernel::Multiply{.x = x, .factor = factor_, .out = out});
    return out;
  }

  float factor_;
};

class MultiplyOp : public Op {
 public:
  std::string_view name() const override { return "multiply"; }

  Signature place(const std::vector<Placement>& given) const override {
    const Placement both = common_placement(given[0], given[1]);
    return {{both, both}, {both}, /*regroups_features=*/true};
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

}  // namespace

Value operator*(Value x, float factor) {
  Tracer& tracer = Tracer::of(x);
  tracer.require_activation(x);
  tracer.require(std::isfinite(factor), "it multiplies by a number that is not finite");
  return factor == 1 ? x : tracer.apply(std::make_shared<ScaleOp>(factor), {x}, x.features());
}

Value operator*(float factor, Value x) { return x * factor; }

Value operator*(Value a, Value b) {
  Tracer& tracer = Tracer::of(a);
  tracer.require_activation(a);
  tracer.require_activation(b);
  tracer.require(a.features() == b.features(),
                 fmt::format("it multiplies values of {} and {} features, which must be equal",
                             a.features(), b.features()));
  return tracer.apply(std::make_shared<MultiplyOp>(), {a, b}, a.features());
}

}  // namespace plait
