// Mixtral: a Mistral whose every MLP is a mixture of experts.

#include "plait/decoder.h"

namespace plait::families {

ModelType mixtral() {
  ModelType type = mistral();
  type.name = "mixtral";
  type.defaults.experts = 8;
  type.defaults.experts_per_token = 2;
  type.only_experts = true;

  HuggingFaceForm& form = type.hugging_face;
  form.model_type = "mixtral";
  form.architecture = "MixtralForCausalLM";
  form.set_omitted({{"rope_theta", "1e6"}, {"rms_norm_eps", "1e-5"}, {"sliding_window", "null"}});
  form.key("layer_types") = {.key = "layer_types"};
  form.keys.insert(form.keys.end(), {{"num_local_experts", "experts", "8"},
                                     {"num_experts_per_tok", "experts_per_token", "2"},
                                     {"router_jitter_noise", "", "0"}});
  form.modules.insert(form.modules.end(),
                      {{.path = "blocks.*.mlp.router.weight",
                        .names = {"model.layers.*.block_sparse_moe.gate.weight"},
                        .other_name = "model.layers.*.mlp.gate.weight"},
                       {.path = "blocks.*.mlp.experts.up.weight",
                        .names = {"model.layers.*.block_sparse_moe.experts.#.w1.weight",
                                  "model.layers.*.block_sparse_moe.experts.#.w3.weight"},
                        .other_name = "model.layers.*.mlp.experts.gate_up_proj"},
                       {.path = "blocks.*.mlp.experts.down.weight",
                        .names = {"model.layers.*.block_sparse_moe.experts.#.w2.weight"},
                        .other_name = "model.layers.*.mlp.experts.down_proj"}});
  return type;
}

}  // namespace plait::families
