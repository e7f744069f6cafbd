#include "core/ops/rotary.h"

#include <fmt/ranges.h>

#include "core/ops/heads.h"
#include "core/ops/views.h"
#include "core/rotary.h"

namespace plait {

std::string RotaryOp::formula() const {
  return fmt::format("rotary {} {} {} {} {} {}", heads_.queries, heads_.size, rotary_.interleaved,
                     rotary_.amplitude, rotary_frequencies(rotary_, 1),
                     rotary_frequencies(rotary_, rotary_.original_positions + Index{1}));
}

Signature RotaryOp::place(const std::vector<Placement>& given) const {
  const HeadColumns qkv = qkv_columns(heads_);
  return place_by_heads({heads_.queries, {qkv}, qkv}, given);
}

Backward RotaryOp::emit(Emitter& emitter) const {
  emitter.set_output(turn(emitter, emitter.input(0), /*inverse=*/false, std::identity()));
  return [this](Emitter& emitter, Tensor dy) {
    emitter.add_gradient(0, turn(emitter, dy, /*inverse=*/true, std::identity()));
  };
}

Tensor RotaryOp::turn(Emitter& emitter, const Tensor& qkv, bool inverse,
                      const std::function<Kernel(const kernel::Rotate&)>& kernel_with) const {
  const Index values = heads_.key_values > 0 ? local_qkv(emitter, heads_)[2].size() : 0;
  const Tensor x = qkv.slice_columns({0, qkv.columns - values});
  const Tensor out = emitter.like(x);
  emitter.run(kernel_with({angles(emitter), rotary_.interleaved, heads_.size, inverse, x, out}));
  if (values == 0) return out;
  return emit_join(emitter, {out, qkv.slice_columns({x.columns, qkv.columns})});
}

Tensor RotaryOp::angles(Emitter& emitter) const {
  const BatchSpec& spec = emitter.spec();
  const Index length = spec.max_positions();
  const std::vector<float> frequencies = rotary_frequencies(rotary_, length);
  return emitter.shared(fmt::format("angles {} {}", rotary_.amplitude, frequencies), [&] {
    const kernel::TabulateAngles table{
        emitter.feed(input::positions), emitter.constant({DType::f32, frequencies}),
        static_cast<float>(rotary_.amplitude),
        emitter.temporary(spec.tokens(), rotary_.features, DType::f32)};
    emitter.run(table).repeatable = true;
    return table.out;
  });
}

Value rotate(Value qkv, const Heads& heads, const Rotary& rotary) {
  require_qkv(qkv, heads);
  Tracer& tracer = Tracer::of(qkv);
  tracer.require(rotary.features > 0 && rotary.features % 2 == 0 && rotary.features <= heads.size,
                 "the features that turn must be an even number from 2 to the head size");
  const std::size_t pairs = rotary.features / 2;
  tracer.require(rotary.scaling != RotaryScaling::longrope ||
                     (rotary.short_factors.size() == pairs && rotary.long_factors.size() == pairs),
                 fmt::format("longrope needs {} short factors and as many long ones", pairs));
  return tracer.apply(std::make_shared<RotaryOp>(heads, rotary), {qkv}, qkv.features());
}

}  // namespace plait
