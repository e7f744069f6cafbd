// Gemma 3: a Gemma 2 with QK-norm in place of the caps, and five local blocks with a rotary base of
// their own to each global one.

#include <stdexcept>

#include "plait/decoder.h"

namespace plait::families {
namespace {

constexpr int usual_period = 6;

Module build(ModelConfig config) {
  const double local_theta = config.number("local_rope_theta");
  if (local_theta <= 0) throw std::invalid_argument("its local_rope_theta must be above 0.");
  config.options.insert({{"attention_cap", 0.0}, {"logit_cap", 0.0}});
  Module model = gemma2().build(config);
  for (DecoderBlock& block : model.target<Decoder>()->blocks) {
    auto& attention = block.attention;
    attention.qkv.then("qk_norm", QkNorm{attention.qkv.heads, block.attention_norm});
    if (attention.core.window > 0) {
      attention.rotary = {.features = config.rotary.features, .theta = local_theta};
    }
  }
  return model;
}

bool is_local(const ConfigValue& any, const ModelConfig& /*config*/, int layer) {
  const ConfigValue period = any.in_file("sliding_window_pattern");
  if (period && period.count() == 0) period.refuse_as_not("1 or more");
  return (layer + 1) % (period ? period.count() : usual_period) != 0;
}

}  // namespace

ModelType gemma3_text() {
  ModelType type = gemma2();
  type.name = "gemma3_text";
  type.build = build;
  type.defaults.rotary.theta = 1e6;
  type.defaults.options = {{"local_rope_theta", 1e4}, {"query_scalar", 0.0}};
  type.global_layer_period = usual_period;

  HuggingFaceForm& form = type.hugging_face;
  form.model_type = "gemma3_text";
  form.architecture = "Gemma3ForCausalLM";
  form.multimodal_type = "gemma3";
  form.unused = {"model.vision_tower.", "model.multi_modal_projector."};
  form.erase_keys(
      {"layer_types", "rope_scaling", "final_logit_softcapping", "attn_logit_softcapping"});
  form.set_omitted(
      {{"vocab_size", "262208"}, {"max_position_embeddings", "131072"}, {"rope_theta", "1e6"}});
  form.keys.insert(form.keys.end(), {layer_types_key(is_local),
                                     {"rope_local_base_freq", "options.local_rope_theta", "1e4"},
                                     global_rope_scaling_key(),
                                     {.key = "final_logit_softcapping"},
                                     {.key = "attn_logit_softcapping"}});
  form.modules.insert(form.modules.end(),
                      {{"blocks.*.attention.qk_norm.queries", {"model.layers.*.self_attn.q_norm"}},
                       {"blocks.*.attention.qk_norm.keys", {"model.layers.*.self_attn.k_norm"}}});
  return type;
}

}  // namespace plait::families
