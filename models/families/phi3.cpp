// Phi-3 and Phi-4: a Mistral with fused weights in its files, whose RoPE may be partial.

#include <string>

#include "plait/decoder.h"

namespace plait::families {
namespace {

ConfigKey longrope_key() {
  ConfigKey key = rope_scaling_key();
  key.read = [read = key.read](const ConfigValue& scaling, ModelConfig& config) {
    read(scaling, config);
    if (config.rotary.factor != 1 && config.rotary.scaling != RotaryScaling::longrope) {
      scaling.refuse_as_not("longrope, the only scaling that Transformers' Phi-3 has");
    }
  };
  return key;
}

// Transformers' Phi-3 takes the original length from the top of the file, 4096 if it is left out,
// and ignores the one in rope_scaling. So the two must agree.
void read_original_positions(const ConfigValue& length, ModelConfig& config) {
  const Rotary& rotary = config.rotary;
  if (rotary.scaling == RotaryScaling::longrope && length.count() != rotary.original_positions) {
    length.refuse_as_not("given, and equal to that of rope_scaling");
  }
}

std::string write_original_positions(const ModelConfig& config) {
  const bool is_scaled = config.rotary.scaling == RotaryScaling::longrope;
  return std::to_string(is_scaled ? config.rotary.original_positions : config.max_positions);
}

}  // namespace

ModelType phi3() {
  ModelType type = mistral();
  type.name = "phi3";
  type.defaults.norm_eps = 1e-5;

  HuggingFaceForm& form = type.hugging_face;
  form.model_type = "phi3";
  form.architecture = "Phi3ForCausalLM";
  form.erase_keys({"partial_rotary_factor", "rope_scaling", "layer_types"});
  form.set_omitted({{"vocab_size", "32064"},
                    {"hidden_size", "3072"},
                    {"intermediate_size", "8192"},
                    {"num_key_value_heads", "null"},
                    {"max_position_embeddings", "4096"},
                    {"rms_norm_eps", "1e-5"},
                    {"sliding_window", "null"},
                    {"pad_token_id", "32000"}});
  form.keys.insert(form.keys.end(),
                   {{"resid_pdrop", "residual_dropout", "0"},
                    rotary_fraction_key("partial_rotary_factor", "1"),
                    longrope_key(),
                    {"original_max_position_embeddings", "rope_original_positions", "4096", "",
                     read_original_positions, write_original_positions}});
  form.modules.insert(form.modules.end(),
                      {{"blocks.*.attention.qkv", {"model.layers.*.self_attn.qkv_proj"}},
                       {"blocks.*.mlp.up", {"model.layers.*.mlp.gate_up_proj"}}});
  return type;
}

}  // namespace plait::families
