// A Llama with three changes: QK-norm, a scaled embedding and squared ReLU. It keeps Llama's
// schedule, and starts from any pretrained Llama.

#include <plait/decoder.h>
#include <plait/main.h>

namespace {

void change(plait::Decoder& decoder, const plait::ModelConfig& config) {
  const auto scale = static_cast<float>(config.number("embedding_scale"));
  decoder.tokens.then("scale", [scale](const plait::Scope&, plait::Value x) { return x * scale; });

  for (plait::DecoderBlock& block : decoder.blocks) {
    auto& qkv = block.attention.qkv;
    qkv.then("qk_norm", plait::QkNorm{.heads = qkv.heads, .norm = block.attention_norm});
  }
}

}  // namespace

int main(int argc, char** argv) {
  plait::ModelType type = variation(plait::families::llama(), "my_llama", change);
  type.defaults.activation = plait::Activation::squared_relu;
  type.defaults.options["embedding_scale"] = 2.0;
  return plait::run_main(argc, argv, {.models = {type}});
}
