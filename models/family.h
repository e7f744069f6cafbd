#pragma once

// From a config's `model:` section to a ModelConfig of one family.

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "models/model_types.h"
#include "models/options.h"

namespace plait {

// What a config's `model:` section asks for. What it leaves out is absent.
struct ModelRequest {
  using Value = std::variant<bool, int, double, std::string>;

  std::optional<std::string> type;
  // By the names in `for_each_field`. "dropout" stands for every dropout that is not named itself.
  std::map<std::string, Value> fields;
  std::map<std::string, OptionText> options;
  std::optional<std::string> rope_scaling;  // A JSON object, as in a config.json.

  Value& operator[](const std::string& name) { return fields[name]; }
  bool has(const std::string& name) const { return fields.contains(name); }
  template <class T = int>
  std::optional<T> get(const std::string& name) const {
    return has(name) ? std::optional(std::get<T>(fields.at(name))) : std::nullopt;
  }
};

// How a message starts that is about a key such as "model.heads": "run.yaml:14: model.heads".
using KeyNamer = std::function<std::string(std::string_view key)>;

// What a request is resolved against.
struct ModelContext {
  std::optional<ModelConfig> pretrained;
  bool has_weights = true;    // Otherwise `pretrained` is an architecture, whose sizes may change.
  int tokenizer_vocab = 256;  // 0: unknown, and not checked.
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
