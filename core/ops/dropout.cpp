#include "core/ops/dropout.h"

#include "core/graph/tracer.h"

namespace plait {
namespace {

class DropoutOp : public Op {
 public:
  DropoutOp(std::string site, float probability)
      : site_(std::move(site)), probability_(probability) {}

  std::string_view name() const override { return "dropout"; }
  std::string formula() const override { return ""; }

  Signature place(const std::vector<Placement>& given) const override { return {given, given}; }
  // Every rank draws the same mask, so dropping the terms drops their sum.
  bool takes_partial_sum() const override { return true; }

  // The backward pass draws the same mask again, so nothing is kept.
  Backward emit(Emitter& emitter) const override {
    emitter.set_output(drop(emitter, emitter.input(0)));
    return [this](Emitter& emitter, Tensor dy) { emitter.add_gradient(0, drop(emitter, dy)); };
  }

 private:
  Tensor drop(Emitter& emitter, const Tensor& x) const {
    const kernel::DropoutMask mask = emitter.mask(site_, probability_);
    if (mask.probability == 0) return x;
    return emit_dropout(emitter, mask, emitter.output_info(), emitter.seeding().local_coordinates,
                        x);
  }

  std::string site_;
  float probability_;
};

}  // namespace

Tensor emit_dropout(Emitter& emitter, const kernel::DropoutMask& mask, const ValueInfo& value,
                    bool local_coordinates, const Tensor& x, const Tensor& residual) {
  const Placement& placement = value.placement[tensor_axis];
  const bool split = placement.is(Placement::Kind::columns) && !local_coordinates;
  const Tensor out = emitter.like(x);
  Range local;
  for (const Range run : split ? placement.extents[emitter.rank()] : Extents{{0, x.columns}}) {
    local = {local.end, local.end + run.size()};
    emitter.run(kernel::Sum{.x = x.slice_columns(local),
                            .dropout = mask,
                            .coordinates = {.sequence = emitter.spec().positions().size(),
                                            .first_row = emitter.token_rows(value).begin,
                                            .first_column = run.begin,
                                            .first_position = emitter.spec().positions().begin},
                            .residual = residual ? residual.slice_columns(local) : residual,
                            .out = out.slice_columns(local)});
  }
  return out;
}

Value Dropout::operator()(const Scope& scope, Value x) const {
  Tracer& tracer = Tracer::of(scope);
  tracer.require_activation(x);
  tracer.require(probability >= 0 && probability < 1, "dropout must be at least 0 and below 1");
  if (probability == 0) return x;
  return tracer.apply(std::make_shared<DropoutOp>(tracer.claim_random_site(), probability), {x},
                      x.features());
}

}  // namespace plait
