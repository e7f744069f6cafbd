#include <fmt/format.h>

#include "core/graph/emitter.h"
#include "core/graph/tracer.h"

namespace plait {
namespace {

// A product with identity matrices that lie side by side.
class BroadcastOp : public Op {
 public:
  std::string_view name() const override { return "broadcast"; }

  Signature place(const std::vector<Placement>& given) const override {
    const Placement whole = with_whole_rows(given[0]);
    return {{whole}, {whole}, /*regroups_features=*/true};
  }

  Backward emit(Emitter& emitter) const override {
    const Tensor x = emitter.input(0);
    const Tensor y = emitter.new_output();
    std::vector<float> identities(x.columns * y.columns);
    for (Index c = 0; c < y.columns; ++c) identities[c % x.columns * y.columns + c] = 1;
    const Tensor ones = emitter.constant({y.type, identities}).reshaped(x.columns, y.columns);
    emitter.run(kernel::Matmul{.a = x, .b = ones, .out = y}).repeatable = true;

    return [=](Emitter& emitter, Tensor dy) {
      const Tensor dx = emitter.like(x);
      emitter.run(kernel::Matmul{.a = dy, .b = ones, .transpose_b = true, .out = dx});
      emitter.add_gradient(0, dx);
    };
  }
};

}  // namespace

Value broadcast(Value x, std::int64_t features) {
  Tracer& tracer = Tracer::of(x);
  ValueType type = tracer.type_of_numbers(x);
  type.features = features;
  tracer.require(features >= 1 && features % x.features() == 0,
                 fmt::format("broadcast cannot make {} features of {}. Ask for a multiple",
                             features, x.features()));
  return tracer.apply(std::make_shared<BroadcastOp>(), {x}, type);
}

}  // namespace plait
