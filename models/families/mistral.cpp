// Mistral: a Llama in which a window, if there is one, makes every block local.

#include "plait/decoder.h"

namespace plait::families {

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
  // With this, Transformers takes the model for a Ministral.
  form.keys.push_back({.key = "layer_types"});
  return type;
}

}  // namespace plait::families
