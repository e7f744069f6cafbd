#include <fmt/format.h>

#include "core/graph/emitter.h"
#include "core/graph/tracer.h"

namespace plait {
namespace {

class ActivationOp : public Op {
 public:
  // `gate_features` is 0 without a gate.
  ActivationOp(Activation function, Index gate_features)
      : function_(function), gate_features_(gate_features) {}

  std::string_view name() const override { return gated() ? "gate" : "activation"; }
  std::string formula() const override {
    return fmt::format("{} {}", name(), static_cast<int>(function_));
  }
  bool runs_in_chunks() const override { return true; }

  Signature place(const std::vector<Placement>& given) const override {
    const Placement& x = given[0];
    if (!gated() || !x.is(Placement::Kind::columns)) return {given, given};

    // Each rank must hold the same run of the gate and of the value.
    std::vector<Extents> gates;
    for (const Extents& runs : x.extents) {
      if (runs != Extents{runs[0], runs[0].shifted(gate_features_)}) {
        return {{Placement::replicated()}, {Placement::replicated()}};
      }
      gates.push_back({runs[0]});
    }
    return {given, {Placement::columns(std::move(gates))}};
  }

  Backward emit(Emitter& emitter) const override {
    const Tensor x = emitter.input(0);
    emitter.run(kernel::Activate{function_, gated(), x, emitter.new_output()});

    return [this, x](Emitter& emitter, Tensor dy) {
      const Tensor dx = emitter.like(x);
      emitter.run(kernel::ActivateBackward{function_, gated(), dy, x, dx});
      emitter.add_gradient(0, dx);
    };
  }

 private:
  bool gated() const { return gate_features_ > 0; }

  Activation function_;
  Index gate_features_;
};

}  // namespace

Value activate(Value x, Activation activation) {
  Tracer& tracer = Tracer::of(x);
  return tracer.apply(std::make_shared<ActivationOp>(activation, 0), {x},
                      tracer.type_of_numbers(x));
}

Value gate(Value x, Activation activation) {
  Tracer& tracer = Tracer::of(x);
  tracer.require_activation(x);
  tracer.require(x.features() % 2 == 0, "a gate takes the output of a gated Linear");
  const Index half = x.features() / 2;
  return tracer.apply(std::make_shared<ActivationOp>(activation, half), {x}, half);
}

}  // namespace plait
