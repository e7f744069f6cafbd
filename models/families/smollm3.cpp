// SmolLM3: a Llama in which every fourth block has no RoPE (NoPE). Only those may be local.

#include <cstdint>
#include <map>
#include <stdexcept>
#include <string>
#include <vector>

#include "plait/decoder.h"

namespace plait::families {
namespace {

// In `no_rope_layers`, despite its name, 1 is a block that has RoPE.
bool has_rope(const ModelConfig& config, int layer) {
  const std::vector<std::int64_t>& listed = config.integers("no_rope_layers");
  const std::int64_t interval = config.integer("no_rope_layer_interval");
  if (listed.empty() ? interval < 1 : layer >= std::ssize(listed)) {
    throw std::invalid_argument(
        "it needs a no_rope_layer_interval of 1 or more, or a no_rope_layers for all its blocks.");
  }
  return listed.empty() ? (layer + 1) % interval != 0 : listed[layer] != 0;
}

bool is_local(const ConfigValue& any, const ModelConfig& config, int layer) {
  try {
    return config.window > 0 && !has_rope(config, layer);
  } catch (const std::invalid_argument&) {
    any.in_file("no_rope_layers").refuse_as_not("a 0 or 1 for each layer");
  }
}

std::string write_listed(const ModelConfig& config) {
  std::string list;
  for (const std::int64_t flag : config.integers("no_rope_layers")) {
    list += (list.empty() ? "" : ", ") + std::to_string(flag);
  }
  return list.empty() ? "null" : "[" + list + "]";
}

}  // namespace

ModelType smollm3() {
  ModelType type = llama();
  type.name = "smollm3";
  type.build = [llama = type.build](const ModelConfig& config) {
    Module model = llama(config);
    for (int layer = 0; layer < config.layers; ++layer) {
      if (!has_rope(config, layer)) model.target<Decoder>()->blocks[layer].attention.rotary = {};
    }
    return model;
  };
  type.defaults.rotary.theta = 2e6;
  type.defaults.tie_embeddings = true;
  type.defaults.options = {{"no_rope_layer_interval", 4},
                           {"no_rope_layers", std::vector<std::int64_t>{}}};
  type.options_for_layers = [](const ModelConfig& whole, const std::vector<int>& kept) {
    std::vector<std::int64_t> listed;
    listed.reserve(kept.size());
    for (const int layer : kept) listed.push_back(has_rope(whole, layer) ? 1 : 0);
    return std::map<std::string, OptionValue>{{"no_rope_layers", listed}};
  };

  HuggingFaceForm& form = type.hugging_face;
  form.model_type = "smollm3";
  form.architecture = "SmolLM3ForCausalLM";
  form.set_omitted({{"vocab_size", "128256"},
                    {"hidden_size", "2048"},
                    {"num_hidden_layers", "36"},
                    {"num_attention_heads", "16"},
                    {"num_key_value_heads", "4"},
                    {"max_position_embeddings", "32768"},
                    {"rope_theta", "2e6"},
                    {"tie_word_embeddings", "true"},
                    {"pad_token_id", "128004"}});
  form.keys.insert(
      form.keys.end(),
      {{"no_rope_layer_interval", "options.no_rope_layer_interval", "4"},
       {.key = "no_rope_layers", .field = "options.no_rope_layers", .write = write_listed},
       sliding_window_key(),
       qwen2().hugging_face.key("use_sliding_window"),
       layer_types_key(is_local)});
  return type;
}

}  // namespace plait::families
