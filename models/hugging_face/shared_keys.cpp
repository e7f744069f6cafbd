// Keys of config.json that several families have, and edits to a family's table of them.

#include <algorithm>
#include <numeric>

#include "core/error.h"
#include "data/json.h"
#include "plait/model_type.h"

namespace plait {
namespace {

constexpr std::string_view local_type = "sliding_attention";
constexpr std::string_view global_type = "full_attention";

// `complete` refuses more.
int layers_of(const ModelConfig& config) {
  return std::min(config.layers, ModelConfig::max_layers);
}

void read_sliding_window(const ConfigValue& window, ModelConfig& config) {
  config.window = window ? window.count() : 0;
  config.local_layers.resize(window ? layers_of(config) : 0);
  std::iota(config.local_layers.begin(), config.local_layers.end(), 0);
}

std::string write_sliding_window(const ModelConfig& config) {
  return config.window > 0 ? std::to_string(config.window) : "null";
}

void read_layer_types(const ConfigValue& list, ModelConfig& config) {
  const std::vector<ConfigValue> types = list.items();
  if (std::ssize(types) != config.layers) {
    list.refuse_as_not(fmt::format("{} layers long", config.layers));
  }
  for (int layer = 0; layer < config.layers; ++layer) {
    if (types[layer].text() == local_type) {
      config.local_layers.push_back(layer);
    } else if (types[layer].text() != global_type) {
      types[layer].refuse_as_not(fmt::format("{} or {}", global_type, local_type));
    }
  }
}

std::string write_layer_types(const ModelConfig& config) {
  std::vector<std::string_view> types(config.layers, global_type);
  for (const int layer : config.local_layers) types[layer] = local_type;
  return Json(types).dump();
}

}  // namespace

ConfigKey padding_key(std::string omitted) {
  return {"pad_token_id", "padding_id", std::move(omitted)};
}

ConfigKey nullable_key(std::string key, const std::string& option, std::string omitted) {
  const auto read = [option](const ConfigValue& value, ModelConfig& config) {
    if (value && value.number() <= 0) value.refuse_as_not("null, or above 0");
    OptionValue& held = config.options.at(option);
    if (std::holds_alternative<double>(held)) {
      held = value ? value.number() : 0;
    } else {
      held = value ? value.count() : 0;
    }
  };
  const auto write = [option](const ModelConfig& config) {
    const Json value =
        std::visit([](const auto& held) { return Json(held); }, config.options.at(option));
    return value == 0 ? "null" : value.dump();
  };
  return {std::move(key), "options." + option, std::move(omitted), "", read, write};
}

std::string json_number(double number) { return Json(number).dump(); }

ConfigKey sliding_window_key(std::string omitted) {
  return {.key = "sliding_window",
          .field = "window",
          .omitted = std::move(omitted),
          .read = read_sliding_window,
          .write = write_sliding_window};
}

ConfigKey layer_types_key(
    std::function<bool(const ConfigValue& any, const ModelConfig& config, int layer)> is_local) {
  const auto read = [is_local = std::move(is_local)](const ConfigValue& list, ModelConfig& config) {
    config.local_layers.clear();
    if (list) return read_layer_types(list, config);
    for (int layer = 0; layer < layers_of(config); ++layer) {
      if (is_local(list, config, layer)) config.local_layers.push_back(layer);
    }
  };
  return {.key = "layer_types", .field = "local_layers", .read = read, .write = write_layer_types};
}

ConfigKey& HuggingFaceForm::key(std::string_view name) {
  const auto found = std::ranges::find(keys, name, &ConfigKey::key);
  if (found == keys.end()) refuse("The table of {}'s keys has no '{}'.", model_type, name);
  return *found;
}

void HuggingFaceForm::erase_keys(const std::vector<std::string_view>& names) {
  for (const std::string_view name : names) keys.erase(keys.begin() + (&key(name) - keys.data()));
}

void HuggingFaceForm::add_option_keys(const std::map<std::string, std::string>& omitted) {
  for (const auto& [name, value] : omitted) keys.push_back({name, "options." + name, value});
}

void HuggingFaceForm::set_omitted(const std::map<std::string, std::string>& values) {
  for (const auto& [name, value] : values) key(name).omitted = value;
}

}  // namespace plait
