// Ministral 3: a Mistral with YaRN, whose queries grow with each multiple of the original length.

#include <cmath>
#include <cstdint>
#include <stdexcept>
#include <vector>

#include "plait/decoder.h"

namespace plait::families {
namespace {

// A token's factor commutes with its rotation, so it can come first.
Module scale_queries(const Heads& heads, double beta, int original_positions) {
  const auto factor = [=](std::int64_t position) {
    const std::int64_t multiples = position / original_positions;
    return static_cast<float>(1 + beta * std::log1p(multiples));
  };
  return [=](const Scope& scope, Value qkv) {
    const std::int64_t keys = std::int64_t{heads.key_values} * heads.size;
    const std::vector<Value> parts = split(qkv, {qkv.features() - 2 * keys, keys, keys});
    const Value q = parts[0] * broadcast(scope.by_position(factor), parts[0].features());
    return join_qkv(heads, q, parts[1], parts[2]);
  };
}

Module build(const ModelConfig& config) {
  if (config.rotary.original_positions < 1) {
    throw std::invalid_argument("its original_max_position_embeddings must be at least 1.");
  }
  Module model = llama().build(config);
  for (DecoderBlock& block : model.target<Decoder>()->blocks) {
    auto& qkv = block.attention.qkv;
    qkv.then("query_scale", scale_queries(qkv.heads, config.number("llama_4_scaling_beta"),
                                          config.rotary.original_positions));
  }
  return model;
}

ConfigKey yarn_key() {
  ConfigKey key = rope_scaling_key({"llama_4_scaling_beta"});
  key.read = [read = key.read](const ConfigValue& scaling, ModelConfig& config) {
    read(scaling, config);
    if (config.rotary.scaling == RotaryScaling::yarn) return;
    (scaling ? scaling : scaling.in_file("rope_parameters"))
        .refuse_as_not("yarn, whose original length also scales this family's queries");
  };
  return key;
}

}  // namespace

ModelType ministral3() {
  ModelType type = mistral();
  type.name = "ministral3";
  type.build = build;
  type.defaults.rotary = {.theta = 1e6,
                          .factor = 16,
                          .high_frequency_factor = 32,
                          .original_positions = 16384,
                          .scaling = RotaryScaling::yarn};
  type.defaults.norm_eps = 1e-5;
  type.defaults.options = {{"llama_4_scaling_beta", 0.1}};

  HuggingFaceForm& form = type.hugging_face;
  form.model_type = "ministral3";
  form.architecture = "Ministral3ForCausalLM";
  form.multimodal_type = "mistral3";
  form.unused = {"model.vision_tower.", "model.multi_modal_projector."};
  form.set_omitted({{"vocab_size", "131072"},
                    {"num_hidden_layers", "34"},
                    {"head_dim", "128"},
                    {"max_position_embeddings", "262144"},
                    {"rope_theta", "1e6"},
                    {"rms_norm_eps", "1e-5"},
                    {"sliding_window", "null"},
                    {"pad_token_id", "11"}});
  form.key("rope_scaling") = yarn_key();
  form.key("layer_types") = {.key = "layer_types"};
  return type;
}

}  // namespace plait::families
