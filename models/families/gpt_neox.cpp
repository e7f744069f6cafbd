// GPT-NeoX and Pythia: parallel blocks with a norm for each branch, and partial RoPE.

#include "plait/decoder.h"

namespace plait::families {
namespace {

Module build(const ModelConfig& config) {
  Decoder decoder(config);
  for (DecoderBlock& block : decoder.blocks) {
    if (config.flag("parallel_residual")) block.wiring = Wiring::parallel;
  }
  return decoder;
}

void read_dropout(const ConfigValue& probability, ModelConfig& config) {
  config.residual_dropout = config.embedding_dropout = probability.number();
}

HuggingFaceForm form() {
  return {.model_type = "gpt_neox",
          .architecture = "GPTNeoXForCausalLM",
          .prefix = "gpt_neox.",
          .keys = {{"num_hidden_layers", "layers", "44"},
                   {"hidden_size", "hidden", "6144"},
                   {"num_attention_heads", "heads", "64"},
                   {"intermediate_size", "mlp_hidden", "24576"},
                   {"vocab_size", "vocab", "50432"},
                   {"max_position_embeddings", "max_positions", "2048"},
                   {"attention_dropout", "attention_dropout", "0"},
                   {"hidden_dropout", "residual_dropout", "0", "", read_dropout},
                   {"rotary_emb_base", "rope_theta", "10000"},
                   rotary_fraction_key("rotary_pct", "0.25"),
                   rope_scaling_key(),
                   {"layer_norm_eps", "norm_eps", "1e-5"},
                   {"hidden_act", "activation", R"("gelu")"},
                   {"tie_word_embeddings", "tie_embeddings", "false"},
                   {"attention_bias", "attention_bias", "true"},
                   {"use_parallel_residual", "options.parallel_residual", "true"}},
          .modules = {{"tokens", {"gpt_neox.embed_in"}},
                      {"blocks.*.attention_norm", {"gpt_neox.layers.*.input_layernorm"}},
                      {"blocks.*.attention.qkv",
                       {"gpt_neox.layers.*.attention.query_key_value"},
                       Packing::per_head},
                      {"blocks.*.attention.out", {"gpt_neox.layers.*.attention.dense"}},
                      {"blocks.*.mlp_norm", {"gpt_neox.layers.*.post_attention_layernorm"}},
                      {"blocks.*.mlp.up", {"gpt_neox.layers.*.mlp.dense_h_to_4h"}},
                      {"blocks.*.mlp.down", {"gpt_neox.layers.*.mlp.dense_4h_to_h"}},
                      {"norm", {"gpt_neox.final_layer_norm"}},
                      {"head", {"embed_out"}}}};
}

}  // namespace

ModelType gpt_neox() {
  return {.name = "gpt_neox",
          .build = build,
          .defaults = {.activation = Activation::gelu,
                       .tie_embeddings = false,
                       .options = {{"parallel_residual", true}}},
          .positions = Positions::rotary,
          .hugging_face = form(),
          .rotary_fraction = 0.25};
}

}  // namespace plait::families
