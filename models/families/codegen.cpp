// CodeGen: GPT-J with its queries, keys and values stored as one weight, in groups of heads.

#include <string>

#include "plait/decoder.h"

namespace plait::families {

ModelType codegen() {
  ModelType type = gptj();
  type.name = "codegen";

  HuggingFaceForm& form = type.hugging_face;
  form.model_type = "codegen";
  form.architecture = "CodeGenForCausalLM";
  form.modules.push_back(
      {"blocks.*.attention.qkv", {"transformer.h.*.attn.qkv_proj"}, Packing::grouped});
  // Of all CodeGen models, only the two that are stored in 8 groups give their head size.
  form.qkv_groups = [](const ConfigValue& file) {
    const std::string head_size = file["head_dim"].json();
    return head_size == "128" || head_size == "256" ? 8 : 4;
  };
  return type;
}

}  // namespace plait::families
