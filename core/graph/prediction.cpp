#include "core/graph/tracer.h"

namespace plait {

Value Prediction::hidden() const { return Tracer::of(output_).head_input(output_); }
Value Prediction::head(Value hidden) const {
  return Tracer::of(output_).apply_head(output_, hidden);
}
const std::vector<RouterOutput>& Prediction::routers() const {
  return Tracer::of(output_).routers();
}

Value Prediction::tokens() const { return Tracer::of(output_).input(input::tokens); }
Value Prediction::targets() const { return Tracer::of(output_).input(input::targets); }
Value Prediction::loss_mask() const { return Tracer::of(output_).input(input::loss_mask); }
Value Prediction::last_tokens() const { return Tracer::of(output_).input(input::last_tokens); }

Value Prediction::preferences() const {
  Tracer& tracer = Tracer::of(output_);
  tracer.require(tracer.objective().data == Objective::Data::preference_pairs,
                 "it reads preferences, so its `data` must be preference_pairs");
  return tracer.input(input::preferences);
}

Value Prediction::teacher_logits() const { return Tracer::of(output_).teacher_logits(output_); }

Value under_reference(Value by_record) {
  Tracer& tracer = Tracer::of(by_record);
  tracer.require(
      tracer.is_in_objective() && tracer.objective().data == Objective::Data::preference_pairs,
      "under_reference is for an objective whose `data` is preference_pairs");
  const ValueType type = tracer.type_of_numbers(by_record);
  tracer.require(type.rows == RowSpace::records && type.features == 1,
                 "under_reference takes one number for each record. Use sum_by_record first");
  return tracer.reference_of(by_record);
}

// The host shifts an input as it feeds it, which costs a step nothing on any layout.
Value shift(Value x, int tokens) {
  Tracer& tracer = Tracer::of(x);
  tracer.require(tracer.is_in_objective() && tracer.info(x).is(ValueInfo::Source::input),
                 "shift takes one of a Prediction's ids or masks. Shift those, and then compute");
  Input shifted = tracer.graph().inputs[tracer.info(x).index];
  tracer.require(shifted.shift == 0, "it shifts a shifted value. Shift once, by the sum");
  shifted.shift = tokens;
  return tracer.input(shifted);
}

}  // namespace plait
