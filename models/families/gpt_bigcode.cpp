// StarCoder's family: GPT-2 with multi-query attention (MQA), and no transposed weights.

#include "plait/decoder.h"

namespace plait::families {

ModelType gpt_bigcode() {
  ModelType type = gpt2();
  type.name = "gpt_bigcode";
  type.defaults.kv_heads = 1;

  HuggingFaceForm& form = type.hugging_face;
  form.model_type = "gpt_bigcode";
  form.architecture = "GPTBigCodeForCausalLM";
  std::erase_if(form.keys, [](const ConfigKey& key) { return key.field == "scale_by_layer"; });
  form.keys.push_back(
      {.key = "multi_query",
       .field = "kv_heads",
       .omitted = "true",
       .read = [](const ConfigValue& shared,
                  ModelConfig& config) { config.kv_heads = !shared || shared.flag() ? 1 : 0; },
       .write = [](const ModelConfig& config) { return config.kv_heads == 1 ? "true" : "false"; }});
  for (StoredModule& module : form.modules) {
    module.packing = module.path.ends_with(".qkv") ? Packing::per_head : Packing::plain;
  }
  return type;
}

}  // namespace plait::families
