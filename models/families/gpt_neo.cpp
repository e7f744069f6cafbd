// GPT-Neo: GPT-2 in which global and local attention alternate, and scores are not scaled.

#include <algorithm>
#include <string>
#include <vector>

#include "plait/decoder.h"

namespace plait::families {
namespace {

Module build(const ModelConfig& config) {
  Decoder decoder(config);
  for (DecoderBlock& block : decoder.blocks) block.attention.qkv.bias = false;
  return decoder;
}

// [[["global", "local"], 12]]: lists of kinds, each with how often it repeats.
void read_attention_types(const ConfigValue& types, ModelConfig& config) {
  constexpr int limit = ModelConfig::max_layers;
  int layer = 0;
  for (const ConfigValue& entry : types.items()) {
    const std::vector<ConfigValue> pair = entry.items();
    if (pair.size() != 2) entry.refuse_as_not("a list of kinds and a count");
    const std::vector<ConfigValue> kinds = pair[0].items();
    const std::size_t layers = pair[1].count(limit) * kinds.size();
    for (std::size_t i = 0; i < layers && layer <= limit; ++i, ++layer) {
      const ConfigValue& kind = kinds[i % kinds.size()];
      if (kind.text() != "global" && kind.text() != "local") kind.refuse_as_not("global or local");
      if (kind.text() == "local") config.local_layers.push_back(layer);
    }
  }
  if (layer != config.layers) types.refuse_as_not(std::to_string(config.layers) + " layers long");
}

std::string write_attention_types(const ModelConfig& config) {
  std::string kinds;
  for (int layer = 0; layer < config.layers; ++layer) {
    if (layer > 0) kinds += ",";
    kinds += std::ranges::count(config.local_layers, layer) > 0 ? R"("local")" : R"("global")";
  }
  return "[[[" + kinds + "], 1]]";
}

HuggingFaceForm form() {
  return {.model_type = "gpt_neo",
          .architecture = "GPTNeoForCausalLM",
          .prefix = "transformer.",
          .keys = {{"num_layers", "layers", "24"},
                   {"hidden_size", "hidden", "2048"},
                   {"num_heads", "heads", "16"},
                   {"intermediate_size", "mlp_hidden", "null"},
                   {"vocab_size", "vocab", "50257"},
                   {"max_position_embeddings", "max_positions", "2048"},
                   {"attention_dropout", "attention_dropout", "0"},
                   {"resid_dropout", "residual_dropout", "0"},
                   {"embed_dropout", "embedding_dropout", "0"},
                   {"window_size", "window", "256"},
                   {.key = "attention_types",
                    .field = "local_layers",
                    .omitted = R"([[["global", "local"], 12]])",
                    .read = read_attention_types,
                    .write = write_attention_types},
                   {"layer_norm_epsilon", "norm_eps", "1e-5"},
                   {"activation_function", "activation", R"("gelu_new")"},
                   {"tie_word_embeddings", "tie_embeddings", "true"}},
          .modules = {
              {"tokens", {"transformer.wte"}},
              {"positions", {"transformer.wpe"}},
              {"blocks.*.attention_norm", {"transformer.h.*.ln_1"}},
              {"blocks.*.attention.qkv",
               {"transformer.h.*.attn.attention.q_proj", "transformer.h.*.attn.attention.k_proj",
                "transformer.h.*.attn.attention.v_proj"}},
              {"blocks.*.attention.out", {"transformer.h.*.attn.attention.out_proj"}},
              {"blocks.*.mlp_norm", {"transformer.h.*.ln_2"}},
              {"blocks.*.mlp.up", {"transformer.h.*.mlp.c_fc"}},
              {"blocks.*.mlp.down", {"transformer.h.*.mlp.c_proj"}},
              {"norm", {"transformer.ln_f"}},
              {"head", {"lm_head"}}}};
}

}  // namespace

ModelType gpt_neo() {
  return {.name = "gpt_neo",
          .build = build,
          .defaults = {.window = 256, .scale_by_head_size = false},
          .positions = Positions::learned,
          .local_layer_period = 2,
          .hugging_face = form()};
}

}  // namespace plait::families
