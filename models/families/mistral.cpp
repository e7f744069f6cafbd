// Mistral: a Llama in which a window, if there is one, makes every block local, or those
// that layer_types names.

#include "plait/decoder.h"

namespace plait::families {
namespace {

// With this key, Transformers takes the model for a Ministral. So it is written only if needed.
ConfigKey mixed_layers_key() {
  ConfigKey key = layer_types_key([](const ConfigValue& /*any*/, const ModelConfig& config,
                                     int /*layer*/) { return config.window > 0; });
  key.write = [write = key.write](const ModelConfig& config) {
    const bool is_plain =
        std::ssize(config.local_layers) == (config.window > 0 ? config.layers : 0);
    return is_plain ? "" : write(config);
  };
  return key;
}

}  // namespace

ModelType mistral() {
  ModelType type = llama();
  type.name = "mistral";

  HuggingFaceForm& form = type.hugging_face;
  form.model_type = "mistral";
  form.architecture = "MistralForCausalLM";
  form.erase_keys({"attention_bias", "mlp_bias"});
  form.set_omitted({{"intermediate_size", "14336"},
                    {"num_key_value_heads", "8"},
                    {"max_position_embeddings", "131072"}});
  form.keys.push_back(sliding_window_key("4096"));
  form.keys.push_back(mixed_layers_key());
  return type;
}

}  // namespace plait::families
