// Gemma 3: four norms to a block and QK-norm, all with a gain of 1 + w, a scaled embedding, and
// five local blocks with a rotary base of their own to each global one.

#include <cmath>
#include <stdexcept>
#include <string>

#include "plait/decoder.h"

namespace plait::families {
namespace {

constexpr int usual_period = 6;

// Scores are divided by its square root.
double query_scalar(const ModelConfig& config) {
  const double scalar = config.number("query_scalar");
  return scalar == 0 ? config.head_size : scalar;
}

Module build(const ModelConfig& config) {
  const bool positive = query_scalar(config) > 0 && config.number("local_rope_theta") > 0;
  if (!positive) {
    throw std::invalid_argument("its query_scalar and local_rope_theta must be above 0.");
  }
  Decoder decoder(config, {.kind = NormKind::rms, .one_plus_weight = true});
  const float scale = std::sqrt(static_cast<float>(config.hidden));
  decoder.tokens.then("scale", [scale](const Scope&, Value x) { return x * scale; });
  for (DecoderBlock& block : decoder.blocks) {
    const Norm norm = block.attention_norm;
    auto& attention = block.attention;
    attention.qkv.then("qk_norm", QkNorm{attention.qkv.heads, norm});
    attention.core.scale = static_cast<float>(1 / std::sqrt(query_scalar(config)));
    if (attention.core.window > 0) {
      attention.rotary = {.features = config.rotary.features,
                          .theta = config.number("local_rope_theta")};
    }
    attention.then("attention_post_norm", norm);
    block.mlp.up.gated = true;
    block.mlp.then("mlp_post_norm", norm);
  }
  return decoder;
}

bool is_local(const ConfigValue& any, const ModelConfig& /*config*/, int layer) {
  const ConfigValue period = any.in_file("sliding_window_pattern");
  if (period && period.count() == 0) period.refuse_as_not("1 or more");
  return (layer + 1) % (period ? period.count() : usual_period) != 0;
}

// Transformers 5 has an object for each kind of block. Version 4's scaling is the global blocks'.
void read_rope(const ConfigValue& scaling, ModelConfig& config) {
  const auto read = rope_scaling_key().read;
  if (const ConfigValue kinds = scaling.in_file("rope_parameters")) {
    if (kinds["full_attention"]) read(kinds["full_attention"], config);
    if (const ConfigValue local = kinds["sliding_attention"]) {
      ModelConfig unscaled = {.rotary = {.theta = config.number("local_rope_theta")}};
      read(local, unscaled);
      if (unscaled.rotary.factor != 1 || unscaled.rotary.scaling != Rotary().scaling) {
        local.refuse_as_not("without scaling");
      }
      config.options["local_rope_theta"] = unscaled.rotary.theta;
    }
  }
  if (scaling) read(scaling, config);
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
  HuggingFaceForm form = qwen3().hugging_face;
  form.model_type = "gemma3_text";
  form.architecture = "Gemma3ForCausalLM";
  form.multimodal_type = "gemma3";
  form.unused = {"model.vision_tower.", "model.multi_modal_projector."};
  form.erase_keys({"hidden_act", "use_sliding_window", "layer_types", "rope_scaling"});
  form.set_omitted({{"vocab_size", "262208"},
                    {"hidden_size", "2304"},
                    {"intermediate_size", "9216"},
                    {"num_hidden_layers", "26"},
                    {"num_attention_heads", "8"},
                    {"num_key_value_heads", "4"},
                    {"head_dim", "256"},
                    {"max_position_embeddings", "131072"},
                    {"rope_theta", "1e6"},
                    {"tie_word_embeddings", "true"},
                    {"pad_token_id", "0"}});
  form.keys.insert(form.keys.end(), {{"hidden_activation", "activation", R"("gelu_pytorch_tanh")"},
                                     layer_types_key(is_local),
                                     {"rope_local_base_freq", "options.local_rope_theta", "1e4"},
                                     {"rope_scaling", "rope_factor", "null", "", read_rope,
                                      rope_scaling_key().write},
                                     {"query_pre_attn_scalar", "options.query_scalar", "256", "",
                                      read_query_scalar, write_query_scalar},
                                     {.key = "final_logit_softcapping"},
                                     {.key = "attn_logit_softcapping"},
                                     {.key = "use_bidirectional_attention", .omitted = "false"}});
  form.modules.insert(
      form.modules.end(),
      {{"blocks.*.attention_post_norm", {"model.layers.*.post_attention_layernorm"}},
       {"blocks.*.mlp_norm", {"model.layers.*.pre_feedforward_layernorm"}},
       {"blocks.*.mlp_post_norm", {"model.layers.*.post_feedforward_layernorm"}}});
  return form;
}

}  // namespace

ModelType gemma3_text() {
  return {.name = "gemma3_text",
          .build = build,
          .defaults = {.window = 4096,
                       .rotary = {.theta = 1e6},
                       .norm_eps = 1e-6,
                       .attention_bias = false,
                       .mlp_bias = false,
                       .options = {{"local_rope_theta", 1e4}, {"query_scalar", 0.0}}},
          .positions = Positions::rotary,
          .hugging_face = form(),
          .global_layer_period = usual_period};
}

}  // namespace plait::families
