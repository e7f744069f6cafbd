#include "core/graph/emitter.h"
#include "core/graph/tracer.h"
#include "core/ops/sums.h"

namespace plait {
namespace {

// Gives every token the same row. Input: the row, a parameter.
class VectorOp : public Op {
 public:
  std::string_view name() const override { return "vector"; }

  Signature place(const std::vector<Placement>& given) const override { return {given, given}; }

  Backward emit(Emitter& emitter) const override {
    const Tensor out = emitter.new_output();
    const Tensor zeros = emitter.like(out);
    // Making the rows again is cheaper than keeping them for the backward pass.
    emitter.run(kernel::Zero{zeros}).repeatable = true;
    emitter.run(kernel::Sum{.x = zeros, .bias = emitter.input(0), .out = out}).repeatable = true;

    return [](Emitter& emitter, Tensor dy) {
      emitter.run(vector_gradient(emitter, 0, dy)).replicated =
          emitter.ranks() > 1 && emitter.output_placement().is(Placement::Kind::replicated);
    };
  }
};

}  // namespace

Value Vector::operator()(const Scope& scope) const {
  Tracer& tracer = Tracer::of(scope);
  const Value row = tracer.declare({.name = "weight",
                                    .rows = 1,
                                    .columns = features,
                                    .role = Parameter::Role::vector,
                                    .mean = mean,
                                    .deviation = deviation,
                                    .storage = Storage::trained_unless(frozen)});
  return tracer.apply(std::make_shared<VectorOp>(), {row}, features);
}

}  // namespace plait
