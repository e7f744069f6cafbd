// DeepSeek-V3: multi-head latent attention (MLA), and after a few dense blocks, experts that a
// sigmoid router chooses by groups, beside shared ones.

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <map>
#include <stdexcept>
#include <string>
#include <vector>

#include "plait/decoder.h"

namespace plait::families {
namespace {

// Keys and values come from a narrow latent, and so may the queries. Only the last features of a
// head turn, and all keys share theirs.
struct LatentAttention {
  SelfAttention plain;
  int query_rank = 0;  // 0: the queries have no latent.
  int latent_rank = 0;

  Value operator()(const Scope& scope, Value x) const {
    const Heads& heads = plain.core.heads;
    const int turning = plain.rotary.features;
    const int still = heads.size - turning;
    const auto narrow = [&](std::int64_t outputs) {
      return Linear{.outputs = outputs, .bias = plain.qkv.bias, .deviation = plain.qkv.deviation};
    };
    const auto widen = [&](const char* part, std::int64_t size) {
      return HeadProjection{heads.queries, {{part, size}}, false, plain.qkv.deviation};
    };
    // Transformers gives these norms its default epsilon, whatever the config says.
    const Norm norm = {.kind = NormKind::rms, .epsilon = 1e-6F};

    Value q = x;
    if (query_rank > 0) {
      q = scope.call("query_norm", norm, scope.call("query_latent", narrow(query_rank), x));
    }
    q = scope.call(query_rank > 0 ? "queries" : "qkv", widen("q", heads.size), q);
    const std::vector<Value> of_query = split_heads(q, {still, turning});
    q = join_heads({of_query[0], rotate(of_query[1], {heads.queries, 0, turning}, plain.rotary)},
                   heads.queries);

    const std::vector<Value> latent =
        split(scope.call("latent", narrow(latent_rank + turning), x), {latent_rank, turning});
    const std::vector<Value> own =
        split_heads(scope.call("keys_values", widen("kv", still + heads.value_size),
                               scope.call("latent_norm", norm, latent[0])),
                    {still, heads.value_size});
    const Value shared = broadcast(rotate(latent[1], {1, 0, turning}, plain.rotary),
                                   std::int64_t{heads.queries} * turning);
    const Value k = join_heads({own[0], shared}, heads.queries);
    return plain.finish(scope, attention(scope, "core", plain.core, q, k, own[1]));
  }
};

void use_latent_attention(DecoderBlock& block, const ModelConfig& config) {
  SelfAttention plain = block.attention;
  plain.core.heads.value_size = config.count("v_head_dim");
  if (config.rotary.factor > 1) {
    const double mscale =
        1 + 0.1 * config.number("mscale_all_dim") * std::log(config.rotary.factor);
    plain.core.scale *= static_cast<float>(mscale * mscale);
  }
  block.attention.replacement =
      LatentAttention{plain, config.count("q_lora_rank", 0), config.count("kv_lora_rank")};
}

void set_up_experts(DecoderBlock& block, const ModelConfig& config) {
  SparseMlp& sparse = *block.mlp.replacement.target<SparseMlp>();
  Router& router = sparse.router;
  router.sigmoid = router.choice_bias = true;
  router.normalized = config.flag("norm_topk_prob");
  router.groups = config.count("n_group");
  router.groups_per_token = config.count("topk_group");
  router.scale = static_cast<float>(config.number("routed_scaling_factor"));
  if (const std::int64_t shared = config.count("n_shared_experts", 0)) {
    sparse.share(block.mlp, shared * config.expert_hidden);
  }
}

Module build(const ModelConfig& config) {
  if (config.kv_heads != config.heads) {
    throw std::invalid_argument(
        "each of its heads has keys of its own, so kv_heads must be heads.");
  }
  if (config.rotary.features == config.head_size) {
    throw std::invalid_argument("its rotary_dim must be below its head_size.");
  }
  Module model = llama().build(config);
  for (int layer = 0; layer < config.layers; ++layer) {
    DecoderBlock& block = model.target<Decoder>()->blocks[layer];
    use_latent_attention(block, config);
    if (layer < config.count("first_k_dense_replace", 0)) {
      block.mlp.replacement = nullptr;
    } else {
      set_up_experts(block, config);
    }
  }
  return model;
}

void derive(ModelConfig& config) {
  config.fill("v_head_dim", config.head_size - config.rotary.features);
  config.fill("kv_lora_rank", std::max(1, config.hidden / 4));
}

std::map<std::string, OptionValue> options_for_layers(const ModelConfig& whole,
                                                      const std::vector<int>& kept) {
  const auto is_dense = [&](int layer) { return layer < whole.integer("first_k_dense_replace"); };
  if (!std::ranges::is_partitioned(kept, is_dense)) {
    throw std::invalid_argument("its dense blocks must stay before its sparse ones.");
  }
  return {{"first_k_dense_replace", std::ranges::count_if(kept, is_dense)}};
}

ConfigKey still_features_key() {
  return {.key = "qk_nope_head_dim",
          .field = "head_size",
          .omitted = "128",
          .read =
              [](const ConfigValue& size, ModelConfig& config) {
                const ConfigValue turning = size.in_file("qk_rope_head_dim");
                if (turning && turning.count(1 << 24) == 0) turning.refuse_as_not("2 or more");
                config.head_size = size.count(1 << 24) + config.rotary.features;
              },
          .write =
              [](const ModelConfig& config) {
                return std::to_string(config.head_size - config.rotary.features);
              }};
}

HuggingFaceForm form() {
  HuggingFaceForm form = llama().hugging_face;
  form.model_type = "deepseek_v3";
  form.architecture = "DeepseekV3ForCausalLM";
  form.unused = {"model.layers.61."};  // Its module for multi-token prediction.
  form.erase_keys({"head_dim", "mlp_bias"});
  form.set_omitted({{"vocab_size", "129280"},
                    {"num_hidden_layers", "61"},
                    {"hidden_size", "7168"},
                    {"intermediate_size", "18432"},
                    {"num_attention_heads", "128"},
                    {"num_key_value_heads", "128"},
                    {"max_position_embeddings", "4096"}});
  form.key("rope_scaling") = rope_scaling_key({"mscale_all_dim"});
  form.keys.insert(form.keys.end(), {{"qk_rope_head_dim", "rotary_dim", "64"},
                                     still_features_key(),
                                     {"rope_interleave", "rotary_interleaved", "true"},
                                     nullable_key("q_lora_rank", "q_lora_rank", "1536"),
                                     {"n_routed_experts", "experts", "256"},
                                     {"num_experts_per_tok", "experts_per_token", "8"},
                                     {"moe_intermediate_size", "expert_hidden", "2048"},
                                     {"scoring_func", "", R"("sigmoid")"},
                                     {"topk_method", "", R"("noaux_tc")"},
                                     {"moe_layer_freq", "", "1"}});
  form.add_option_keys({{"v_head_dim", "128"},
                        {"kv_lora_rank", "512"},
                        {"first_k_dense_replace", "3"},
                        {"n_shared_experts", "1"},
                        {"n_group", "8"},
                        {"topk_group", "4"},
                        {"norm_topk_prob", "true"},
                        {"routed_scaling_factor", "2.5"}});

  // Its routed experts are stored as Qwen's are.
  form.modules = qwen3_moe().hugging_face.modules;
  form.modules.insert(
      form.modules.end(),
      {{"blocks.*.attention.query_latent", {"model.layers.*.self_attn.q_a_proj"}},
       {"blocks.*.attention.query_norm", {"model.layers.*.self_attn.q_a_layernorm"}},
       {"blocks.*.attention.queries", {"model.layers.*.self_attn.q_b_proj"}},
       {"blocks.*.attention.latent", {"model.layers.*.self_attn.kv_a_proj_with_mqa"}},
       {"blocks.*.attention.latent_norm", {"model.layers.*.self_attn.kv_a_layernorm"}},
       {"blocks.*.attention.keys_values", {"model.layers.*.self_attn.kv_b_proj"}},
       {"blocks.*.mlp.router.choice.bias", {"model.layers.*.mlp.gate.e_score_correction_bias"}},
       {"blocks.*.mlp.shared.up",
        {"model.layers.*.mlp.shared_experts.gate_proj",
         "model.layers.*.mlp.shared_experts.up_proj"}},
       {"blocks.*.mlp.shared.down", {"model.layers.*.mlp.shared_experts.down_proj"}}});
  return form;
}

}  // namespace

ModelType deepseek_v3() {
  ModelType type = llama();
  type.name = "deepseek_v3";
  type.build = build;
  type.derive = derive;
  type.options_for_layers = options_for_layers;
  type.hugging_face = form();
  type.rotary_fraction = 0.5;
  type.defaults.rotary.interleaved = true;
  type.defaults.experts = 8;
  type.defaults.experts_per_token = 2;
  type.defaults.options = {{"q_lora_rank", 0},
                           {"kv_lora_rank", 0},
                           {"v_head_dim", 0},
                           {"mscale_all_dim", 0.0},
                           {"first_k_dense_replace", 1},
                           {"n_shared_experts", 1},
                           {"n_group", 1},
                           {"topk_group", 1},
                           {"norm_topk_prob", true},
                           {"routed_scaling_factor", 2.5}};
  return type;
}

}  // namespace plait::families
