// GPT-J: parallel blocks, RoPE on adjacent pairs in part of each head, and a head with a bias.

#include "plait/decoder.h"

namespace plait::families {
namespace {

Module build(const ModelConfig& config) {
  Decoder decoder(config);
  for (DecoderBlock& block : decoder.blocks) block.wiring = Wiring::parallel_on_one_norm;
  decoder.head.bias = true;
  return decoder;
}

// Here null does not stand for the default, and is refused.
void read_rotary_dim(const ConfigValue& features, ModelConfig& config) {
  config.rotary.features = features.count();
}

HuggingFaceForm form() {
  return {.model_type = "gptj",
          .architecture = "GPTJForCausalLM",
          .prefix = "transformer.",
          .keys = {{"n_layer", "layers", "28"},
                   {"n_embd", "hidden", "4096"},
                   {"n_head", "heads", "16"},
                   {"n_inner", "mlp_hidden", "null"},
                   {"vocab_size", "vocab", "50400"},
                   {"n_positions", "max_positions", "2048"},
                   {"attn_pdrop", "attention_dropout", "0"},
                   {"resid_pdrop", "residual_dropout", "0"},
                   {"embd_pdrop", "embedding_dropout", "0"},
                   {.key = "rotary_dim",
                    .field = "rotary_dim",
                    .omitted = "64",
                    .read = read_rotary_dim},
                   {"layer_norm_epsilon", "norm_eps", "1e-5"},
                   {"activation_function", "activation", R"("gelu_new")"},
                   {"tie_word_embeddings", "tie_embeddings", "false"}},
          .modules = {{"tokens", {"transformer.wte"}},
                      {"blocks.*.attention_norm", {"transformer.h.*.ln_1"}},
                      {"blocks.*.attention.qkv",
                       {"transformer.h.*.attn.q_proj", "transformer.h.*.attn.k_proj",
                        "transformer.h.*.attn.v_proj"}},
                      {"blocks.*.attention.out", {"transformer.h.*.attn.out_proj"}},
                      {"blocks.*.mlp.up", {"transformer.h.*.mlp.fc_in"}},
                      {"blocks.*.mlp.down", {"transformer.h.*.mlp.fc_out"}},
                      {"norm", {"transformer.ln_f"}},
                      {"head", {"lm_head"}}}};
}

}  // namespace

ModelType gptj() {
  return {.name = "gptj",
          .build = build,
          .defaults = {.rotary = {.interleaved = true},
                       .tie_embeddings = false,
                       .attention_bias = false},
          .positions = Positions::partial_rotary,
          .hugging_face = form()};
}

}  // namespace plait::families
