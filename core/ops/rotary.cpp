#include "core/rotary.h"

#include <fmt/ranges.h>

#include "core/ops/local_heads.h"

namespace plait {
namespace {

class RotaryOp : public Op {
 public:
  RotaryOp(const Heads& heads, Rotary rotary) : heads_(heads), rotary_(std::move(rotary)) {}

  std::string_view name() const override { return "rotary"; }

  std::string formula() const override {
    return fmt::format("rotary {} {} {} {} {} {}", heads_.queries, heads_.size, rotary_.interleaved,
                       rotary_.amplitude, rotary_frequencies(rotary_, 1),
                       rotary_frequencies(rotary_, rotary_.original_positions + Index{1}));
  }

  Signature place(const std::vector<Placement>& given) const override {
    const Placement qkv = with_whole_heads(given[0], heads_);
    return {{qkv}, {qkv}};
  }

  Backward emit(Emitter& emitter) const override {
    emitter.set_output(turn(emitter, emitter.input(0), /*inverse=*/false));
    return [this](Emitter& emitter, Tensor dy) {
      emitter.add_gradient(0, turn(emitter, dy, /*inverse=*/true));
    };
  }

 private:
  Tensor turn(Emitter& emitter, const Tensor& qkv, bool inverse) const {
    const kernel::HeadLayout layout = local_heads(emitter, heads_);
    const Tensor out = emitter.like(qkv);
    const BatchSpec& spec = emitter.spec();
    const Index length = spec.is(Mode::decoding) ? spec.cache_capacity : spec.sequence;
    const Tensor frequencies = emitter.constant({DType::f32, rotary_frequencies(rotary_, length)});
    emitter.run(kernel::Rotate{.frequencies = frequencies,
                               .interleaved = rotary_.interleaved,
                               .amplitude = static_cast<float>(rotary_.amplitude),
                               .heads = layout.heads + layout.key_value_heads(),
                               .head_size = heads_.size,
                               .inverse = inverse,
                               .x = qkv,
                               .positions = emitter.feed(input::positions),
                               .out = out});
    return out;
  }

  Heads heads_;
  Rotary rotary_;
};

}  // namespace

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
