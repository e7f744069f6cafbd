// gpt-oss: a Llama with attention sinks, local and global blocks in turn, and experts with biases
// and clamped gates.

#include <cmath>
#include <stdexcept>

#include "plait/decoder.h"

namespace plait::families {
namespace {

Module build(const ModelConfig& config) {
  const GateClamp clamp = {static_cast<float>(config.number("swiglu_limit")),
                           static_cast<float>(config.number("swiglu_alpha"))};
  if (clamp.limit <= 0 || clamp.slope <= 0) {
    throw std::invalid_argument("its swiglu_limit and swiglu_alpha must be above 0.");
  }
  Module model = llama().build(config);
  for (DecoderBlock& block : model.target<Decoder>()->blocks) {
    block.attention.core.sinks = true;
    // A softmax over the chosen scores gives the normalized gates.
    SparseMlp& mlp = *block.mlp.replacement.target<SparseMlp>();
    mlp.router.bias = mlp.experts.bias = true;
    mlp.experts.clamp = clamp;
  }
  return model;
}

HuggingFaceForm form() {
  HuggingFaceForm form = llama().hugging_face;
  form.model_type = "gpt_oss";
  form.architecture = "GptOssForCausalLM";
  form.erase_keys({"hidden_act", "mlp_bias"});
  form.set_omitted({{"vocab_size", "201088"},
                    {"num_hidden_layers", "36"},
                    {"hidden_size", "2880"},
                    {"intermediate_size", "2880"},
                    {"num_attention_heads", "64"},
                    {"num_key_value_heads", "8"},
                    {"head_dim", "64"},
                    {"max_position_embeddings", "131072"},
                    {"rope_theta", "150000"},
                    {"rms_norm_eps", "1e-5"},
                    {"attention_bias", "true"}});
  form.keys.insert(form.keys.end(), {sliding_window_key("128"),
                                     layer_types_key([](const ConfigValue&, const ModelConfig&,
                                                        int layer) { return layer % 2 == 0; }),
                                     {"num_local_experts", "experts", "128"},
                                     {"num_experts_per_tok", "experts_per_token", "4"}});
  // In this family, null stands for YaRN.
  ConfigKey& scaling = form.key("rope_scaling");
  scaling.write = [write = scaling.write](const ModelConfig& config) {
    const std::string text = write(config);
    return text == "null" ? R"({"rope_type": "default"})" : text;
  };
  form.add_option_keys({{"swiglu_limit", "7"}, {"swiglu_alpha", "1.702"}});
  form.modules.insert(
      form.modules.end(),
      {{"blocks.*.attention.core.sinks.weight", {"model.layers.*.self_attn.sinks"}},
       {"blocks.*.mlp.router", {"model.layers.*.mlp.router"}},
       {"blocks.*.mlp.experts.up.weight",
        {"model.layers.*.mlp.experts.gate_up_proj"},
        Packing::interleaved},
       {"blocks.*.mlp.experts.up.bias",
        {"model.layers.*.mlp.experts.gate_up_proj_bias"},
        Packing::interleaved},
       {"blocks.*.mlp.experts.down.weight",
        {"model.layers.*.mlp.experts.down_proj"},
        Packing::interleaved},
       {"blocks.*.mlp.experts.down.bias", {"model.layers.*.mlp.experts.down_proj_bias"}}});
  return form;
}

}  // namespace

ModelType gpt_oss() {
  constexpr double factor = 32;
  return {.name = "gpt_oss",
          .build = build,
          .defaults = {.window = 128,
                       .rotary = {.theta = 150000,
                                  .factor = factor,
                                  .high_frequency_factor = 32,
                                  .original_positions = 4096,
                                  .scaling = RotaryScaling::yarn,
                                  .amplitude = 1 + 0.1 * std::log(factor),
                                  .rounds_blend = false},
                       .activation = Activation::silu,
                       .tie_embeddings = false,
                       .mlp_bias = false,
                       .options = {{"swiglu_limit", 7.0}, {"swiglu_alpha", 1.702}},
                       .experts = 8,
                       .experts_per_token = 2},
          .positions = Positions::rotary,
          .hugging_face = form(),
          .global_layer_period = 2,
          .only_experts = true};
}

}  // namespace plait::families
