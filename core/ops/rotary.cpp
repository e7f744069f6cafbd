#include "core/rotary.h"

#include <fmt/core.h>

#include "core/ops/local_heads.h"

namespace plait {
namespace {

class RotaryOp : public Op {
 public:
  RotaryOp(const Heads& heads, const Rotary& rotary) : heads_(heads), rotary_(rotary) {}

  std::string_view name() const override { return "rotary"; }

  std::string formula() const override {
    std::string text =
        fmt::format("rotary {} {} {}", heads_.queries, heads_.size, rotary_.interleaved);
    for (int pair = 0; pair < rotary_.features / 2; ++pair) {
      text += fmt::format(" {}", rotary_frequency(rotary_, pair));
    }
    return text;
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
    emitter.run(kernel::Rotate{.rotary = rotary_,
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
  return tracer.apply(std::make_shared<RotaryOp>(heads, rotary), {qkv}, qkv.features());
}

}  // namespace plait
