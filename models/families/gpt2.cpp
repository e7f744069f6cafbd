// GPT-2: learned positions, LayerNorm and a tied head.

#include "plait/decoder.h"

namespace plait::families {

ModelType gpt2() {
  constexpr Packing transposed = Packing::transposed;
  return {.name = "gpt2",
          .build = [](const ModelConfig& config) { return Decoder(config); },
          .positions = Positions::learned,
          .hugging_face = {
              .model_type = "gpt2",
              .architecture = "GPT2LMHeadModel",
              .prefix = "transformer.",
              .keys = {{"n_layer", "layers", "12"},
                       {"n_embd", "hidden", "768"},
                       {"n_head", "heads", "12"},
                       {"n_inner", "mlp_hidden", "null"},
                       {"vocab_size", "vocab", "50257"},
                       {"n_positions", "max_positions", "1024"},
                       {"attn_pdrop", "attention_dropout", "0.1"},
                       {"resid_pdrop", "residual_dropout", "0.1"},
                       {"embd_pdrop", "embedding_dropout", "0.1"},
                       {"layer_norm_epsilon", "norm_eps", "1e-5"},
                       {"activation_function", "activation", R"("gelu_new")"},
                       {"tie_word_embeddings", "tie_embeddings", "true"},
                       {"scale_attn_weights", "scale_by_head_size", "true"},
                       {"scale_attn_by_inverse_layer_idx", "scale_by_layer", "false"},
                       {"add_cross_attention", "", "false"}},
              .modules = {{"tokens", {"transformer.wte"}},
                          {"positions", {"transformer.wpe"}},
                          {"blocks.*.attention_norm", {"transformer.h.*.ln_1"}},
                          {"blocks.*.attention.qkv", {"transformer.h.*.attn.c_attn"}, transposed},
                          {"blocks.*.attention.out", {"transformer.h.*.attn.c_proj"}, transposed},
                          {"blocks.*.mlp_norm", {"transformer.h.*.ln_2"}},
                          {"blocks.*.mlp.up", {"transformer.h.*.mlp.c_fc"}, transposed},
                          {"blocks.*.mlp.down", {"transformer.h.*.mlp.c_proj"}, transposed},
                          {"norm", {"transformer.ln_f"}},
                          {"head", {"lm_head"}}}}};
}

}  // namespace plait::families
