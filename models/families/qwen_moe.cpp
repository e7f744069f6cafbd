// Qwen2-MoE and Qwen3-MoE: a Qwen2 and a Qwen3 with mixtures of experts in some or all blocks. The
// former also has an expert that every token uses, behind a gate of its own.

#include <algorithm>
#include <cstdint>
#include <map>
#include <stdexcept>
#include <string>
#include <vector>

#include "plait/decoder.h"

namespace plait::families {
namespace {

bool is_sparse(const ModelConfig& config, int layer) {
  const std::int64_t step = config.integer("decoder_sparse_step");
  if (step < 1) throw std::invalid_argument("it needs a decoder_sparse_step of 1 or more.");
  return (layer + 1) % step == 0 &&
         std::ranges::count(config.integers("mlp_only_layers"), layer) == 0;
}

// What the two add alike to their dense family.
ModelType with_experts(ModelType type) {
  type.build = [dense = type.build](const ModelConfig& config) {
    Module model = dense(config);
    for (int layer = 0; layer < config.layers; ++layer) {
      Module& mlp = model.target<Decoder>()->blocks[layer].mlp.replacement;
      if (mlp) mlp.target<SparseMlp>()->router.normalized = config.flag("norm_topk_prob");
      if (!is_sparse(config, layer)) mlp = nullptr;
    }
    return model;
  };
  type.defaults.experts = 8;
  type.defaults.experts_per_token = 2;
  type.defaults.options = {{"norm_topk_prob", false},
                           {"decoder_sparse_step", 1},
                           {"mlp_only_layers", std::vector<std::int64_t>{}}};
  type.options_for_layers = [](const ModelConfig& whole, const std::vector<int>& kept) {
    std::vector<std::int64_t> dense;
    for (int layer = 0; layer < std::ssize(kept); ++layer) {
      if (!is_sparse(whole, kept[layer])) dense.push_back(layer);
    }
    return std::map<std::string, OptionValue>{{"decoder_sparse_step", 1},
                                              {"mlp_only_layers", dense}};
  };

  HuggingFaceForm& form = type.hugging_face;
  form.set_omitted({{"hidden_size", "2048"}, {"num_hidden_layers", "24"}, {"head_dim", "null"}});
  form.keys.insert(form.keys.end(), {{"num_experts", "experts"},
                                     {"num_experts_per_tok", "experts_per_token"},
                                     {"moe_intermediate_size", "expert_hidden"},
                                     {"norm_topk_prob", "options.norm_topk_prob", "false"},
                                     {"decoder_sparse_step", "options.decoder_sparse_step", "1"},
                                     {"mlp_only_layers", "options.mlp_only_layers"}});
  form.modules.insert(form.modules.end(),
                      {{"blocks.*.mlp.router", {"model.layers.*.mlp.gate"}},
                       {.path = "blocks.*.mlp.experts.up.weight",
                        .names = {"model.layers.*.mlp.experts.#.gate_proj.weight",
                                  "model.layers.*.mlp.experts.#.up_proj.weight"},
                        .other_name = "model.layers.*.mlp.experts.gate_up_proj"},
                       {.path = "blocks.*.mlp.experts.down.weight",
                        .names = {"model.layers.*.mlp.experts.#.down_proj.weight"},
                        .other_name = "model.layers.*.mlp.experts.down_proj"}});
  return type;
}

// 0 stands for `mlp_hidden`.
std::int64_t shared_hidden(const ModelConfig& config) {
  const std::int64_t hidden = config.count("shared_expert_hidden", 0);
  return hidden != 0 ? hidden : config.mlp_hidden;
}

void add_shared_expert(DecoderBlock& block, const ModelConfig& config) {
  auto* sparse = block.mlp.replacement.target<SparseMlp>();
  if (sparse == nullptr) return;
  sparse->share(block.mlp, shared_hidden(config));
  sparse->shared_gate = Linear{.outputs = 1, .bias = false, .deviation = block.mlp.up.deviation};
}

ConfigKey shared_hidden_key() {
  return {.key = "shared_expert_intermediate_size",
          .field = "options.shared_expert_hidden",
          .omitted = "5632",
          .read =
              [](const ConfigValue& size, ModelConfig& config) {
                config.options["shared_expert_hidden"] =
                    size.count() == config.mlp_hidden ? 0 : size.count();
              },
          .write = [](const ModelConfig& config) { return std::to_string(shared_hidden(config)); }};
}

// Unlike in Qwen2, the sliding window is in the even blocks below max_window_layers.
bool is_local(const ConfigValue& any, const ModelConfig& config, int layer) {
  const ConfigValue end = any.in_file("max_window_layers");
  return config.window > 0 && layer % 2 == 0 && layer < (end ? end.count() : 28);
}

}  // namespace

ModelType qwen2_moe() {
  ModelType type = with_experts(qwen2());
  type.name = "qwen2_moe";
  type.build = [routed = type.build](const ModelConfig& config) {
    Module model = routed(config);
    for (DecoderBlock& block : model.target<Decoder>()->blocks) {
      block.attention.qkv.bias = config.flag("qkv_bias");
      add_shared_expert(block, config);
    }
    return model;
  };
  type.defaults.options.insert({{"qkv_bias", true}, {"shared_expert_hidden", 0}});

  HuggingFaceForm& form = type.hugging_face;
  form.model_type = "qwen2_moe";
  form.architecture = "Qwen2MoeForCausalLM";
  form.set_omitted({{"intermediate_size", "5632"},
                    {"num_attention_heads", "16"},
                    {"num_key_value_heads", "16"},
                    {"num_experts", "60"},
                    {"num_experts_per_tok", "4"},
                    {"moe_intermediate_size", "1408"}});
  form.key("layer_types") = layer_types_key(is_local);
  form.keys.insert(form.keys.end(),
                   {{"qkv_bias", "options.qkv_bias", "true"}, shared_hidden_key()});
  form.modules.insert(
      form.modules.end(),
      {{"blocks.*.mlp.shared.up",
        {"model.layers.*.mlp.shared_expert.gate_proj", "model.layers.*.mlp.shared_expert.up_proj"}},
       {"blocks.*.mlp.shared.down", {"model.layers.*.mlp.shared_expert.down_proj"}},
       {"blocks.*.mlp.shared_gate", {"model.layers.*.mlp.shared_expert_gate"}}});
  return type;
}

ModelType qwen3_moe() {
  ModelType type = with_experts(qwen3());
  type.name = "qwen3_moe";
  type.defaults.options["norm_topk_prob"] = true;

  HuggingFaceForm& form = type.hugging_face;
  form.model_type = "qwen3_moe";
  form.architecture = "Qwen3MoeForCausalLM";
  form.set_omitted({{"intermediate_size", "6144"},
                    {"num_key_value_heads", "4"},
                    {"num_experts", "128"},
                    {"num_experts_per_tok", "8"},
                    {"moe_intermediate_size", "768"}});
  // A window makes every block local. Transformers 5 has another name for the number of experts.
  form.erase_keys({"layer_types"});
  form.key("use_sliding_window").read = [](const ConfigValue& uses, ModelConfig& config) {
    if (uses && uses.flag()) return;
    config.window = 0;
    config.local_layers.clear();
  };
  form.keys.push_back({"num_local_experts", "experts", "128"});
  return type;
}

}  // namespace plait::families
