#include "core/graph/emitter.h"
#include "core/graph/tracer.h"

namespace plait {
namespace {

class SoftmaxOp : public Op {
 public:
  std::string_view name() const override { return "softmax"; }

  Signature place(const std::vector<Placement>& given) const override {
    const Placement whole = with_whole_rows(given[0]);
    return {{whole}, {whole}, /*regroups_features=*/true};
  }

  Backward emit(Emitter& emitter) const override {
    const Tensor probabilities = emitter.new_output();
    emitter.run(kernel::RowSoftmax{emitter.input(0), probabilities});

    return [probabilities](Emitter& emitter, Tensor dy) {
      const Tensor dx = emitter.like(dy);
      emitter.run(kernel::RowSoftmaxBackward{dy, probabilities, dx});
      emitter.add_gradient(0, dx);
    };
  }
};

}  // namespace

Value softmax(Value x) {
  Tracer& tracer = Tracer::of(x);
  return tracer.apply(std::make_shared<SoftmaxOp>(), {x}, tracer.type_of_numbers(x));
}

}  // namespace plait
