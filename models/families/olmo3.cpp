// OLMo 3: a Llama whose norms follow each branch, with a QK-norm that spans all heads, and three
// local blocks to each global one. Only the global ones have RoPE's scaling.

#include <stdexcept>
#include <string>
#include <vector>

#include "plait/decoder.h"

namespace plait::families {
namespace {

constexpr int usual_period = 4;
constexpr double usual_theta = 5e5;

Module across_heads(const Heads& heads, const Norm& norm) {
  return [=](const Scope& scope, Value qkv) {
    const std::int64_t keys = std::int64_t{heads.key_values} * heads.size;
    const std::vector<Value> parts = split(qkv, {qkv.features() - 2 * keys, keys, keys});
    const Value q = scope.call("queries", norm, parts[0]);
    return join_qkv(heads, q, scope.call("keys", norm, parts[1]), parts[2]);
  };
}

Module build(const ModelConfig& config) {
  const double local_theta = config.number("local_rope_theta");
  if (local_theta <= 0) throw std::invalid_argument("its local_rope_theta must be above 0.");
  Module model = llama().build(config);
  for (DecoderBlock& block : model.target<Decoder>()->blocks) {
    const Norm norm = block.attention_norm;
    block.attention_norm.replacement = block.mlp_norm.replacement = unchanged;
    auto& attention = block.attention;
    attention.qkv.then("qk_norm", across_heads(attention.qkv.heads, norm));
    if (attention.core.window > 0) {
      attention.rotary = {.features = config.rotary.features, .theta = local_theta};
    }
    attention.then("attention_post_norm", norm);
    block.mlp.then("mlp_post_norm", norm);
  }
  return model;
}

// Writes the local blocks' rotary base, which only Transformers 5's rope_parameters can hold.
// `global_rope_scaling_key` reads it.
ConfigKey local_theta_key() {
  const auto write = [](const ModelConfig& config) -> std::string {
    const double theta = config.number("local_rope_theta");
    if (theta == usual_theta) return "";
    return R"({"full_attention": {"rope_type": "default"},
               "sliding_attention": {"rope_type": "default", "rope_theta": )" +
           json_number(theta) + "}}";
  };
  return {.key = "rope_parameters",
          .field = "options.local_rope_theta",
          .read = [](const ConfigValue&, ModelConfig&) {},
          .write = write};
}

bool is_local(const ConfigValue& /*any*/, const ModelConfig& /*config*/, int layer) {
  return (layer + 1) % usual_period != 0;
}

}  // namespace

ModelType olmo3() {
  ModelType type = llama();
  type.name = "olmo3";
  type.build = build;
  type.defaults.window = 4096;
  type.defaults.rotary.theta = usual_theta;
  type.defaults.norm_eps = 1e-5;
  type.defaults.options = {{"local_rope_theta", usual_theta}};
  type.global_layer_period = usual_period;

  HuggingFaceForm& form = type.hugging_face;
  form.model_type = "olmo3";
  form.architecture = "Olmo3ForCausalLM";
  form.erase_keys({"mlp_bias"});
  form.set_omitted({{"vocab_size", "50304"},
                    {"rope_theta", "5e5"},
                    {"rms_norm_eps", "1e-5"},
                    {"pad_token_id", "1"}});
  form.key("rope_scaling") = global_rope_scaling_key();
  form.keys.insert(form.keys.end(),
                   {local_theta_key(), sliding_window_key("4096"), layer_types_key(is_local)});
  std::erase_if(form.modules, [](const StoredModule& row) { return row.path.ends_with("_norm"); });
  form.modules.insert(
      form.modules.end(),
      {{"blocks.*.attention.qk_norm.queries", {"model.layers.*.self_attn.q_norm"}},
       {"blocks.*.attention.qk_norm.keys", {"model.layers.*.self_attn.k_norm"}},
       {"blocks.*.attention_post_norm", {"model.layers.*.post_attention_layernorm"}},
       {"blocks.*.mlp_post_norm", {"model.layers.*.post_feedforward_layernorm"}}});
  return type;
}

}  // namespace plait::families
