#include "core/graph/emitter.h"
#include "core/graph/tracer.h"

namespace plait {
namespace {

class AddOp : public Op {
 public:
  std::string_view name() const override { return "add"; }

  Signature place(const std::vector<Placement>& given) const override {
    const Placement both = common_placement(given[0], given[1]);
    return {{both, both}, {both}};
  }

  Backward emit(Emitter& emitter) const override {
    emitter.run(kernel::Sum{
        .x = emitter.input(1), .residual = emitter.input(0), .out = emitter.new_output()});

    return [](Emitter& emitter, Tensor dy) {
      emitter.add_gradient(0, dy);
      emitter.add_gradient(1, dy);
    };
  }
};

}  // namespace

Value operator+(Value a, Value b) {
  Tracer& tracer = Tracer::of(a);
  tracer.require_activation(a);
  tracer.require_activation(b);
  tracer.require(a.features() == b.features(), "it adds values with different numbers of features");
  return tracer.apply(std::make_shared<AddOp>(), {a, b}, a.features());
}

Value operator-(Value a, Value b) { return a + b * -1; }

}  // namespace plait
