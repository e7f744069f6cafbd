// Qwen2 and Qwen2.5: a Llama with biases on the queries, keys and values, whose later blocks may
// be local.

#include "plait/decoder.h"

namespace plait::families {
namespace {

void read_use_window(const ConfigValue& uses, ModelConfig& config) {
  if (!uses || !uses.flag()) config.window = 0;
}

std::string write_use_window(const ModelConfig& config) {
  return config.window > 0 ? "true" : "false";
}

bool is_local(const ConfigValue& any, const ModelConfig& config, int layer) {
  const ConfigValue first = any.in_file("max_window_layers");
  return config.window > 0 && layer >= (first ? first.count() : 28);
}

}  // namespace

ModelType qwen2() {
  ModelType type = llama();
  type.name = "qwen2";
  type.build = [llama = type.build](const ModelConfig& config) {
    Module model = llama(config);
    for (DecoderBlock& block : model.target<Decoder>()->blocks) block.attention.qkv.bias = true;
    return model;
  };

  HuggingFaceForm& form = type.hugging_face;
  form.model_type = "qwen2";
  form.architecture = "Qwen2ForCausalLM";
  form.erase_keys({"attention_bias", "mlp_bias"});
  form.set_omitted({{"vocab_size", "151936"},
                    {"intermediate_size", "22016"},
                    {"num_key_value_heads", "32"},
                    {"max_position_embeddings", "32768"}});
  form.keys.insert(form.keys.end(), {sliding_window_key("4096"),
                                     {"use_sliding_window", "window", "false", "", read_use_window,
                                      write_use_window},
                                     layer_types_key(is_local)});
  return type;
}

}  // namespace plait::families
