// Llama: RMSNorm, a gated MLP, rotary on the two halves of each head, and shared key-value heads.

#include "models/decoder.h"
#include "models/families/families.h"

namespace plait {
namespace {

Module build(const ModelConfig& config) {
  Decoder decoder(config, NormKind::rms);
  for (Block& block : decoder.blocks) block.mlp.up.gated = true;
  return decoder;
}

HuggingFaceNames names() {
  return {.architecture = "LlamaForCausalLM",
          .prefix = "model.",
          .keys = {{"num_hidden_layers", "layers", "32"},
                   {"hidden_size", "hidden", "4096"},
                   {"num_attention_heads", "heads", "32"},
                   {"num_key_value_heads", "kv_heads", "null"},
                   {"head_dim", "head_size", "null"},
                   {"intermediate_size", "mlp_hidden", "11008"},
                   {"vocab_size", "vocab", "32000"},
                   {"max_position_embeddings", "max_positions", "2048"},
                   {"attention_dropout", "attention_dropout", "0"},
                   {"rope_theta", "rope_theta", "10000"},
                   {"rope_scaling", "rope_factor", "null"},
                   {"rms_norm_eps", "norm_eps", "1e-6"},
                   {"hidden_act", "activation", "\"silu\""},
                   {"tie_word_embeddings", "tie_embeddings", "false"},
                   {"attention_bias", "attention_bias", "false"},
                   {"mlp_bias", "mlp_bias", "false"},
                   {"partial_rotary_factor", "", "1"}},
          .modules = {{"tokens", {"embed_tokens"}},
                      {"blocks.*.attention_norm", {"layers.*.input_layernorm"}},
                      {"blocks.*.attention.qkv",
                       {"layers.*.self_attn.q_proj", "layers.*.self_attn.k_proj",
                        "layers.*.self_attn.v_proj"}},
                      {"blocks.*.attention.out", {"layers.*.self_attn.o_proj"}},
                      {"blocks.*.mlp_norm", {"layers.*.post_attention_layernorm"}},
                      {"blocks.*.mlp.up", {"layers.*.mlp.gate_proj", "layers.*.mlp.up_proj"}},
                      {"blocks.*.mlp.down", {"layers.*.mlp.down_proj"}},
                      {"norm", {"norm"}}}};
}

}  // namespace

Family llama() {
  return {.name = "llama",
          .build = build,
          .positions = Positions::rotary,
          .defaults = {.norm_eps = 1e-6,
                       .activation = Activation::silu,
                       .tie_embeddings = false,
                       .attention_bias = false,
                       .mlp_bias = false},
          .hugging_face = names()};
}

}  // namespace plait
