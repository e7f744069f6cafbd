// StarCoder2: GPT-2's block, with a Mistral's RoPE, GQA and sliding window.

#include "plait/decoder.h"

namespace plait::families {

ModelType starcoder2() {
  HuggingFaceForm form = mistral().hugging_face;
  form.model_type = "starcoder2";
  form.architecture = "Starcoder2ForCausalLM";
  form.erase_keys({"rms_norm_eps", "layer_types"});
  form.set_omitted({{"vocab_size", "49152"},
                    {"hidden_size", "3072"},
                    {"intermediate_size", "12288"},
                    {"num_hidden_layers", "30"},
                    {"num_attention_heads", "24"},
                    {"num_key_value_heads", "2"},
                    {"max_position_embeddings", "4096"},
                    {"hidden_act", R"("gelu_pytorch_tanh")"},
                    {"tie_word_embeddings", "true"},
                    {"sliding_window", "null"}});
  form.keys.insert(form.keys.end(), {{"norm_epsilon", "norm_eps", "1e-5"},
                                     {"residual_dropout", "residual_dropout", "0"},
                                     {"embedding_dropout", "embedding_dropout", "0"},
                                     {"use_bias", "attention_bias", "true"},
                                     {"use_bias", "mlp_bias", "true"}});
  form.modules.insert(form.modules.end(), {{"blocks.*.mlp.up", {"model.layers.*.mlp.c_fc"}},
                                           {"blocks.*.mlp.down", {"model.layers.*.mlp.c_proj"}}});
  return {.name = "starcoder2",
          .build = [](const ModelConfig& config) { return Decoder(config); },
          .positions = Positions::rotary,
          .hugging_face = form};
}

}  // namespace plait::families
