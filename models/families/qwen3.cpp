// Qwen3: a Llama with QK-norm, an RMSNorm of each query and key head before RoPE. Its sliding
// windows are Qwen2's.

#include "plait/decoder.h"

namespace plait::families {

ModelType qwen3() {
  ModelType type = qwen2();
  type.name = "qwen3";
  type.build = [llama = llama().build](const ModelConfig& config) {
    Module model = llama(config);
    for (DecoderBlock& block : model.target<Decoder>()->blocks) {
      auto& qkv = block.attention.qkv;
      qkv.then("qk_norm", QkNorm{qkv.heads, block.attention_norm});
    }
    return model;
  };

  HuggingFaceForm& form = type.hugging_face;
  form.model_type = "qwen3";
  form.architecture = "Qwen3ForCausalLM";
  form.set_omitted({{"head_dim", "128"}});
  form.keys.push_back({"attention_bias", "attention_bias", "false"});
  form.modules.insert(form.modules.end(),
                      {{"blocks.*.attention.qk_norm.queries", {"model.layers.*.self_attn.q_norm"}},
                       {"blocks.*.attention.qk_norm.keys", {"model.layers.*.self_attn.k_norm"}}});
  return type;
}

}  // namespace plait::families
