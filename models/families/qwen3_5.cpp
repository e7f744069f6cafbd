// Qwen3.5, dense and sparse. Three blocks in four have linear attention by the gated delta rule.
// The others have attention with QK-norm, partial RoPE and a gate on its result. All norms but the
// delta rule's have a gain of 1 + w.

#include <algorithm>
#include <cstdint>
#include <map>
#include <stdexcept>
#include <string>
#include <vector>

#include "plait/decoder.h"

namespace plait::families {
namespace {

using Layers = std::vector<std::int64_t>;

// Each query is projected together with its gate.
struct GatedAttention {
  SelfAttention plain;
  Norm norm;

  Value operator()(const Scope& scope, Value x) const {
    const Heads& heads = plain.core.heads;
    const std::int64_t size = heads.size, group = heads.queries / heads.key_values;
    const HeadProjection projection = {heads.queries,
                                       {{"q", 2 * size}, {"k", size, group}, {"v", size, group}},
                                       plain.qkv.bias,
                                       plain.qkv.deviation};
    const std::int64_t keys = heads.key_values * size;
    const std::vector<Value> parts =
        split(scope.call("qkv", projection, x), {2 * group * keys, keys, keys});
    const std::vector<Value> of_query = split_heads(parts[0], {size, size});
    x = scope.call("qk_norm", QkNorm{heads, norm},
                   join_qkv(heads, of_query[0], parts[1], parts[2]));
    x = plain.core.call(scope, "core", rotate(x, heads, plain.rotary));
    return plain.finish(scope, x * activate(of_query[1], Activation::sigmoid));
  }
};

struct LinearAttention {
  SelfAttention plain;  // For its last parts.
  GatedDeltaRule rule;
  CausalConvolution convolution;
  Norm norm;

  Value operator()(const Scope& scope, Value x) const {
    const float deviation = plain.qkv.deviation;
    const std::int64_t keys = rule.key_size, values = convolution.head_sizes.back();
    const auto project = [&](const char* name, const std::vector<HeadPart>& parts) {
      return scope.call(name, HeadProjection{rule.key_heads, parts, false, deviation}, x);
    };
    const Value qkv = scope.call("convolution", convolution,
                                 project("qkv", {{"q", keys}, {"k", keys}, {"v", values}}));

    const Linear by_head = {.outputs = rule.value_heads, .bias = false, .deviation = deviation};
    const Value beta = activate(scope.call("beta", by_head, x), Activation::sigmoid);
    // Fresh rates are about 6 and steps about 0.01, as in Mamba 2, so that some heads remember
    // long.
    const Value log_rate = scope.call("log_rate", Vector{rule.value_heads, 1.8F, 0.7F});
    const Value step_bias = scope.call("step_bias", Vector{rule.value_heads, -4.6F, 1.3F});
    const Value step = in_fp32(scope.call("step", by_head, x)) + step_bias;
    // log_sigmoid(-x) is -softplus(x).
    const Value log_decay =
        activate(in_fp32(log_rate), Activation::exp) * activate(-step, Activation::log_sigmoid);

    const Value y =
        scope.call("norm", norm, scope.call_multi("core", rule, {qkv, log_decay, beta})[0]);
    return plain.finish(scope, y * activate(project("gate", {{"", values}}), Activation::silu));
  }
};

Module linear_attention(SelfAttention plain, const ModelConfig& config) {
  const GatedDeltaRule rule = {
      config.count("linear_num_key_heads"), config.count("linear_num_value_heads"),
      config.count("linear_key_head_dim"), config.count("linear_value_head_dim")};
  if (rule.value_heads % rule.key_heads != 0) {
    throw std::invalid_argument(
        "its linear_num_value_heads must be a multiple of its linear_num_key_heads.");
  }
  const std::int64_t values = std::int64_t{rule.value_heads} / rule.key_heads * rule.value_size;
  plain.out.bias = false;
  const LinearAttention linear = {plain,
                                  rule,
                                  {config.count("linear_conv_kernel_dim"),
                                   config.activation,
                                   {rule.key_size, rule.key_size, values},
                                   plain.qkv.deviation},
                                  {.kind = NormKind::rms,
                                   .epsilon = static_cast<float>(config.norm_eps),
                                   .head_size = rule.value_size}};
  return [linear](const Scope& scope, Value x) { return scope.call("linear", linear, x); };
}

// A list overrules the interval.
bool has_full_attention(const ModelConfig& config, int layer) {
  const Layers& listed = config.integers("full_attention_layers");
  const int interval = config.count("full_attention_interval", 0);
  return listed.empty() ? interval > 0 && (layer + 1) % interval == 0
                        : std::ranges::count(listed, layer) > 0;
}

Module build(const ModelConfig& config) {
  Decoder decoder(config, {.kind = NormKind::rms, .one_plus_weight = true});
  for (int layer = 0; layer < config.layers; ++layer) {
    DecoderBlock& block = decoder.blocks[layer];
    block.attention.replacement = has_full_attention(config, layer)
                                      ? GatedAttention{block.attention, block.attention_norm}
                                      : linear_attention(block.attention, config);
    block.mlp.up.gated = true;
    auto* sparse = block.mlp.replacement.target<SparseMlp>();
    if (sparse == nullptr) continue;
    sparse->share(block.mlp, config.count("shared_expert_intermediate_size"));
    sparse->shared_gate = Linear{.outputs = 1, .bias = false, .deviation = block.mlp.up.deviation};
  }
  return decoder;
}

void derive(ModelConfig& config) {
  config.fill("linear_num_key_heads", config.heads);
  config.fill("linear_num_value_heads", config.integer("linear_num_key_heads"));
  config.fill("linear_key_head_dim", config.head_size);
  config.fill("linear_value_head_dim", config.integer("linear_key_head_dim"));
  if (config.experts > 0) config.fill("shared_expert_intermediate_size", config.expert_hidden);
}

std::map<std::string, OptionValue> options_for_layers(const ModelConfig& whole,
                                                      const std::vector<int>& kept) {
  Layers full;
  for (int layer = 0; layer < std::ssize(kept); ++layer) {
    if (has_full_attention(whole, kept[layer])) full.push_back(layer);
  }
  return {{"full_attention_interval", 0}, {"full_attention_layers", full}};
}

std::string type_of(const ModelConfig& config, int layer) {
  return has_full_attention(config, layer) ? "full_attention" : "linear_attention";
}

// The list is kept only if the interval does not say the same.
void read_layer_types(const ConfigValue& list, ModelConfig& config) {
  if (!list) return;
  const std::vector<ConfigValue> types = list.items();
  if (std::ssize(types) != config.layers) list.refuse_as_not("as long as there are layers");
  Layers full;
  bool follows_interval = true;
  for (int layer = 0; layer < config.layers; ++layer) {
    const std::string& type = types[layer].text();
    if (type == "full_attention") {
      full.push_back(layer);
    } else if (type != "linear_attention") {
      types[layer].refuse_as_not("full_attention or linear_attention");
    }
    follows_interval = follows_interval && type == type_of(config, layer);
  }
  if (follows_interval) return;
  if (full.empty()) config.options["full_attention_interval"] = 0;
  config.options["full_attention_layers"] = full;
}

std::string write_layer_types(const ModelConfig& config) {
  std::string list;
  for (int layer = 0; layer < config.layers; ++layer) {
    list += (layer == 0 ? "[\"" : ", \"") + type_of(config, layer) + '"';
  }
  return list + "]";
}

HuggingFaceForm form() {
  HuggingFaceForm form = llama().hugging_face;
  form.model_type = "qwen3_5_text";
  form.architecture = "Qwen3_5ForCausalLM";
  form.multimodal_type = "qwen3_5";
  form.unused = {"model.visual.", "mtp."};
  form.erase_keys({"mlp_bias", "partial_rotary_factor", "rope_scaling"});
  form.set_omitted({{"vocab_size", "248320"},
                    {"intermediate_size", "12288"},
                    {"num_attention_heads", "16"},
                    {"num_key_value_heads", "4"},
                    {"head_dim", "256"},
                    {"max_position_embeddings", "32768"}});
  form.add_option_keys({{"full_attention_interval", "4"},
                        {"linear_conv_kernel_dim", "4"},
                        {"linear_num_key_heads", "16"},
                        {"linear_num_value_heads", "32"},
                        {"linear_key_head_dim", "128"},
                        {"linear_value_head_dim", "128"}});
  form.keys.insert(form.keys.end(), {rotary_fraction_key("partial_rotary_factor", "0.25"),
                                     rope_scaling_key(),
                                     {"layer_types", "options.full_attention_layers", "null", "",
                                      read_layer_types, write_layer_types}});

  form.modules = qwen2_moe().hugging_face.modules;
  form.modules.insert(
      form.modules.end(),
      {{"blocks.*.attention.qk_norm.queries", {"model.layers.*.self_attn.q_norm"}},
       {"blocks.*.attention.qk_norm.keys", {"model.layers.*.self_attn.k_norm"}},
       {"blocks.*.attention.linear.qkv", {"model.layers.*.linear_attn.in_proj_qkv"}},
       {"blocks.*.attention.linear.gate", {"model.layers.*.linear_attn.in_proj_z"}},
       {"blocks.*.attention.linear.beta", {"model.layers.*.linear_attn.in_proj_b"}},
       {"blocks.*.attention.linear.step", {"model.layers.*.linear_attn.in_proj_a"}},
       {"blocks.*.attention.linear.step_bias.weight", {"model.layers.*.linear_attn.dt_bias"}},
       {"blocks.*.attention.linear.log_rate.weight", {"model.layers.*.linear_attn.A_log"}},
       {"blocks.*.attention.linear.convolution",
        {"model.layers.*.linear_attn.conv1d"},
        Packing::depthwise},
       {"blocks.*.attention.linear.norm", {"model.layers.*.linear_attn.norm"}},
       {"blocks.*.attention.linear.out", {"model.layers.*.linear_attn.out_proj"}}});
  return form;
}

}  // namespace

ModelType qwen3_5_text() {
  ModelType type = llama();
  type.name = "qwen3_5_text";
  type.build = build;
  type.derive = derive;
  type.options_for_layers = options_for_layers;
  type.hugging_face = form();
  type.rotary_fraction = 0.25;
  type.defaults.options = {{"full_attention_interval", 4}, {"full_attention_layers", Layers{}},
                           {"linear_conv_kernel_dim", 4},  {"linear_num_key_heads", 0},
                           {"linear_num_value_heads", 0},  {"linear_key_head_dim", 0},
                           {"linear_value_head_dim", 0}};
  return type;
}

ModelType qwen3_5_moe_text() {
  ModelType type = qwen3_5_text();
  type.name = "qwen3_5_moe_text";
  type.defaults.experts = 8;
  type.defaults.experts_per_token = 2;
  type.defaults.options["shared_expert_intermediate_size"] = 0;
  type.only_experts = true;

  HuggingFaceForm& form = type.hugging_face;
  form.model_type = "qwen3_5_moe_text";
  form.architecture = "Qwen3_5MoeForCausalLM";
  form.multimodal_type = "qwen3_5_moe";
  form.erase_keys({"intermediate_size"});
  form.set_omitted(
      {{"hidden_size", "2048"}, {"num_hidden_layers", "40"}, {"num_key_value_heads", "2"}});
  form.keys.insert(form.keys.end(), {{"num_experts", "experts", "256"},
                                     {"num_experts_per_tok", "experts_per_token", "8"},
                                     {"moe_intermediate_size", "expert_hidden", "512"}});
  form.add_option_keys({{"shared_expert_intermediate_size", "512"}});
  return type;
}

}  // namespace plait::families
