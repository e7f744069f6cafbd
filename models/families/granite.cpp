// Granite: a Llama with a multiplier each for its embedding, its scores, its branches and its
// logits.

#include <cmath>
#include <stdexcept>

#include "plait/decoder.h"

namespace plait::families {
namespace {

Module times(double factor) {
  return [factor](const Scope&, Value x) { return x * static_cast<float>(factor); };
}

Module build(const ModelConfig& config) {
  if (config.number("attention_multiplier") <= 0 || config.number("logits_scaling") <= 0) {
    throw std::invalid_argument("its attention_multiplier and logits_scaling must be above 0.");
  }
  Module model = llama().build(config);
  Decoder& decoder = *model.target<Decoder>();
  decoder.tokens.then("scale", times(config.number("embedding_multiplier")));
  for (DecoderBlock& block : decoder.blocks) {
    block.attention.core.scale = static_cast<float>(config.number("attention_multiplier"));
    block.attention.then("attention_scale", times(config.number("residual_multiplier")));
    block.mlp.then("mlp_scale", times(config.number("residual_multiplier")));
  }
  decoder.head.then("logit_scale", times(1 / config.number("logits_scaling")));
  return model;
}

void derive(ModelConfig& config) {
  if (config.number("attention_multiplier") != 0) return;
  config.options["attention_multiplier"] = 1 / std::sqrt(config.head_size);
}

}  // namespace

ModelType granite() {
  ModelType type = llama();
  type.name = "granite";
  type.build = build;
  type.derive = derive;
  type.defaults.options = {{"embedding_multiplier", 1.0},
                           {"attention_multiplier", 0.0},
                           {"residual_multiplier", 1.0},
                           {"logits_scaling", 1.0}};

  HuggingFaceForm& form = type.hugging_face;
  form.model_type = "granite";
  form.architecture = "GraniteForCausalLM";
  for (const auto& [name, value] : type.defaults.options) form.add_option_keys({{name, "1"}});
  return type;
}

}  // namespace plait::families
