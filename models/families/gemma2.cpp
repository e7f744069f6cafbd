// Gemma 2: four norms to a block, all with a gain of 1 + w, a scaled embedding, soft caps on the
// scores and the logits, and local and global blocks in turn.

#include <cmath>
#include <stdexcept>
#include <string>

#include "plait/decoder.h"

namespace plait::families {
namespace {

// Scores are divided by its square root.
double query_scalar(const ModelConfig& config) {
  const double scalar = config.number("query_scalar");
  return scalar == 0 ? config.head_size : scalar;
}

Module build(const ModelConfig& config) {
  if (query_scalar(config) < 0) throw std::invalid_argument("its query_scalar must be above 0.");
  Decoder decoder =
      gemma(config, {.kind = NormKind::rms, .one_plus_weight = true}, config.number("logit_cap"));
  for (DecoderBlock& block : decoder.blocks) {
    block.attention.core.scale = static_cast<float>(1 / std::sqrt(query_scalar(config)));
    block.attention.core.soft_cap = static_cast<float>(config.number("attention_cap"));
  }
  return decoder;
}

// A scalar that equals the head size is stored as 0, so that it follows a change of that size.
void read_query_scalar(const ConfigValue& scalar, ModelConfig& config) {
  if (scalar.number() <= 0) scalar.refuse_as_not("above 0");
  config.options["query_scalar"] = scalar.number() == config.head_size ? 0 : scalar.number();
}

// Transformers wants a whole number.
std::string write_query_scalar(const ModelConfig& config) {
  return std::to_string(std::llround(query_scalar(config)));
}

HuggingFaceForm form() {
  HuggingFaceForm form = llama().hugging_face;
  form.model_type = "gemma2";
  form.architecture = "Gemma2ForCausalLM";
  form.erase_keys({"hidden_act", "mlp_bias"});
  form.set_omitted({{"vocab_size", "256000"},
                    {"hidden_size", "2304"},
                    {"intermediate_size", "9216"},
                    {"num_hidden_layers", "26"},
                    {"num_attention_heads", "8"},
                    {"num_key_value_heads", "4"},
                    {"head_dim", "256"},
                    {"max_position_embeddings", "8192"},
                    {"tie_word_embeddings", "true"},
                    {"pad_token_id", "0"}});
  form.keys.insert(form.keys.end(), {{"hidden_activation", "activation", R"("gelu_pytorch_tanh")"},
                                     sliding_window_key("4096"),
                                     layer_types_key([](const ConfigValue&, const ModelConfig&,
                                                        int layer) { return layer % 2 == 0; }),
                                     {"query_pre_attn_scalar", "options.query_scalar", "256", "",
                                      read_query_scalar, write_query_scalar},
                                     nullable_key("final_logit_softcapping", "logit_cap", "30"),
                                     nullable_key("attn_logit_softcapping", "attention_cap", "50"),
                                     {.key = "use_bidirectional_attention", .omitted = "false"}});
  form.modules.insert(
      form.modules.end(),
      {{"blocks.*.attention_post_norm", {"model.layers.*.post_attention_layernorm"}},
       {"blocks.*.mlp_norm", {"model.layers.*.pre_feedforward_layernorm"}},
       {"blocks.*.mlp_post_norm", {"model.layers.*.post_feedforward_layernorm"}}});
  return form;
}

}  // namespace

Decoder gemma(const ModelConfig& config, const Norm& each_norm, double logit_cap) {
  if (logit_cap < 0) throw std::invalid_argument("its logit_cap cannot be negative.");
  Decoder decoder(config, each_norm);
  const float scale = std::sqrt(static_cast<float>(config.hidden));
  decoder.tokens.then("scale", [scale](const Scope&, Value x) { return x * scale; });
  for (DecoderBlock& block : decoder.blocks) {
    block.attention.then("attention_post_norm", block.attention_norm);
    block.mlp.up.gated = true;
    block.mlp.then("mlp_post_norm", block.mlp_norm);
  }
  if (logit_cap == 0) return decoder;
  decoder.head.then("logit_cap", [cap = static_cast<float>(logit_cap)](const Scope&, Value x) {
    return activate(x * (1 / cap), Activation::tanh) * cap;
  });
  return decoder;
}

ModelType gemma2() {
  return {.name = "gemma2",
          .build = build,
          .defaults = {.window = 4096,
                       .norm_eps = 1e-6,
                       .attention_bias = false,
                       .mlp_bias = false,
                       .options = {{"query_scalar", 0.0},
                                   {"attention_cap", 50.0},
                                   {"logit_cap", 30.0}}},
          .positions = Positions::rotary,
          .hugging_face = form(),
          .global_layer_period = 2};
}

}  // namespace plait::families
