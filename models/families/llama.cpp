// Llama: RMSNorm, SwiGLU, RoPE on the two halves of each head, and grouped-query attention (GQA).

#include "plait/decoder.h"

namespace plait::families {
namespace {

Module build(const ModelConfig& config) {
  Decoder decoder(config, {.kind = NormKind::rms});
  for (DecoderBlock& block : decoder.blocks) block.mlp.up.gated = true;
  return decoder;
}

HuggingFaceForm form() {
  return {.model_type = "llama",
          .architecture = "LlamaForCausalLM",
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
                   rope_scaling_key(),
                   {"rms_norm_eps", "norm_eps", "1e-6"},
                   {"hidden_act", "activation", R"("silu")"},
                   {"tie_word_embeddings", "tie_embeddings", "false"},
                   {"attention_bias", "attention_bias", "false"},
                   {"mlp_bias", "mlp_bias", "false"},
                   {"partial_rotary_factor", "", "1"},
                   padding_key()},
          .modules = {
              {"tokens", {"model.embed_tokens"}},
              {"blocks.*.attention_norm", {"model.layers.*.input_layernorm"}},
              {"blocks.*.attention.qkv",
               {"model.layers.*.self_attn.q_proj", "model.layers.*.self_attn.k_proj",
                "model.layers.*.self_attn.v_proj"}},
              {"blocks.*.attention.out", {"model.layers.*.self_attn.o_proj"}},
              {"blocks.*.mlp_norm", {"model.layers.*.post_attention_layernorm"}},
              {"blocks.*.mlp.up", {"model.layers.*.mlp.gate_proj", "model.layers.*.mlp.up_proj"}},
              {"blocks.*.mlp.down", {"model.layers.*.mlp.down_proj"}},
              {"norm", {"model.norm"}},
              {"head", {"lm_head"}}}};
}

}  // namespace

ModelType llama() {
  return {.name = "llama",
          .build = build,
          .defaults = {.norm_eps = 1e-6,
                       .activation = Activation::silu,
                       .tie_embeddings = false,
                       .attention_bias = false,
                       .mlp_bias = false},
          .positions = Positions::rotary,
          .hugging_face = form()};
}

}  // namespace plait::families
