#pragma once

// From a config's `model:` section to a ModelConfig of one family.

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "models/model_types.h"
#include "models/options.h"

namespace plait {

// The keys of a config's `model:` section. Those that it leaves out are empty.
struct ModelRequest {
  std::optional<std::string> type;
  std::optional<std::string> pretrained;
  std::optional<int> layers;
  std::optional<int> hidden;
  std::optional<int> heads;
  std::optional<int> kv_heads;
  std::optional<int> head_size;
  std::optional<int> mlp_hidden;
  std::optional<int> experts;
  std::optional<int> experts_per_token;
  std::optional<int> expert_hidden;
  std::optional<int> vocab;
  std::optional<int> max_positions;
  std::optional<double> dropout;
  std::optional<double> attention_dropout;
  std::optional<double> residual_dropout;
  std::optional<double> embedding_dropout;
  std::optional<int> window;
  std::optional<int> rotary_dim;
  std::optional<double> rope_theta;
  std::optional<double> norm_eps;
  std::optional<double> init_std;
  std::optional<std::string> activation;
  std::optional<bool> tie_embeddings;
  std::optional<int> qkv_groups;
  std::map<std::string, OptionText> options;
  std::optional<std::string> architecture;
  std::optional<std::string> rope_scaling;  // A JSON object, as in a config.json.
};

// How a message starts that is about a key such as "model.heads": "run.yaml:14: model.heads".
using KeyNamer = std::function<std::string(std::string_view key)>;

// What a request is resolved against.
struct ModelContext {
  std::optional<ModelConfig> pretrained;
  bool has_weights =
      true;  // Otherwise `pretrained` is only an architecture, whose sizes may change.
  int tokenizer_vocab = 256;      // 0: unknown, and not checked.
  bool has_added_tokens = false;  // The ids that the pretrained model lacks are all added tokens.
  int seq_len = 128;
  KeyNamer name_key = [](std::string_view key) { return std::string(key); };
};

// Fills in what the request leaves out. Refuses sizes that cannot work, that contradict the
// pretrained model, or that are too small for the tokenizer or the sequence. A pretrained
// vocabulary that is too small grows: by itself for added tokens, and else if the request says so.
ModelConfig resolve_model(const ModelRequest& request, const ModelContext& context = {},
                          const std::vector<ModelType>& families = built_in_families());

// Derives the sizes that are 0, and refuses a config that no model can be built from.
ModelConfig complete(ModelConfig config, const ModelType& family, const KeyNamer& name_key);

}  // namespace plait
