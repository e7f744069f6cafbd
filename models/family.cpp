#include "models/family.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "core/error.h"
#include "models/fields.h"
#include "models/hugging_face/config.h"

namespace plait {
namespace {

constexpr int max_features = 1 << 24;
constexpr int max_experts = 4096;

// The family's defaults, with small sizes where it has none.
ModelConfig smallest(const ModelType& family, const ModelContext& context) {
  ModelConfig config = family.defaults;
  const auto fill = [](int& size, int value) { size = size == 0 ? value : size; };
  config.type = family.name;
  fill(config.layers, 4);
  fill(config.hidden, 128);
  fill(config.heads, 4);
  fill(config.vocab, context.tokenizer_vocab);
  fill(config.max_positions, context.seq_len);
  return config;
}

// A pretrained model of `base`, as the `variation` that starts from it. Its sizes stay. It gains
// the variation's options, and any other default that the variation has changed, such as the
// activation.
ModelConfig varied(ModelConfig config, const ModelType& base, const ModelType& variation) {
  config.type = variation.name;
  std::erase_if(config.options, [&](const auto& option) {
    const auto own = variation.defaults.options.find(option.first);
    return own == variation.defaults.options.end() || own->second.index() != option.second.index();
  });
  config.options.insert(variation.defaults.options.begin(), variation.defaults.options.end());

  const auto in_base = shown_fields(base.defaults);
  const auto in_variation = shown_fields(variation.defaults);
  for_each_field(variation.defaults, [&]<class From>(const ModelField& changed, const From& value) {
    const std::string& name = changed.name;
    if (name == "type" || (in_base.contains(name) && in_base.at(name) == in_variation.at(name)))
      return;
    for_each_field(config, [&]<class To>(const ModelField& field, To& member) {
      if constexpr (std::is_same_v<From, To> && !std::is_same_v<To, int>) {
        if (field.name == name) member = value;
      }
    });
  });
  return config;
}

ModelConfig overridden(ModelConfig config, const ModelRequest& request, const KeyNamer& name_key) {
  for_each_field(config, [&]<class T>(const ModelField& field, T& member) {
    const bool follows_dropout = field.is(ModelField::probability) && !request.has(field.name);
    const auto given = request.fields.find(follows_dropout ? "dropout" : field.name);
    if (given == request.fields.end()) return;
    if constexpr (std::is_same_v<T, Activation>) {
      member = activation_named(std::get<std::string>(given->second), name_key(field.name));
    } else if constexpr (std::is_same_v<T, int> || std::is_same_v<T, double> ||
                         std::is_same_v<T, bool>) {
      member = std::get<T>(given->second);
    }
  });
  for (const auto& [name, text] : request.options) {
    set_option(config, name, text, name_key(fmt::format("{}{}", options_prefix, name)));
  }
  return config;
}

int usual_rotary_features(const ModelType& family, int head_size) {
  if (family.positions == Positions::partial_rotary) return std::min(64, head_size);
  if (family.positions != Positions::rotary) return 0;
  const int pairs = std::max(1.0, head_size * family.rotary_fraction / 2);
  return family.rotary_fraction == 1 ? head_size : 2 * pairs;
}

// A file that turns another share of a head than its family does keeps that share. 0: the usual.
int resized_rotary_features(const ModelConfig& start, int head_size, const ModelType& family) {
  const Index features = start.rotary.features;
  if (features == usual_rotary_features(family, start.head_size)) return 0;
  return static_cast<int>(features * head_size / start.head_size / 2 * 2);
}

// No weight of a rotary model depends on its length, its base or its scaling. So they may differ
// from the pretrained ones, as far as the family's config.json can say so.
void allow_lengthening(ModelConfig& expected, const ModelConfig& config, const ModelType& family) {
  if (expected.rotary.features == 0) return;
  const HuggingFaceForm& form = family.hugging_face;
  const auto has_key_for = [&](std::string_view field) {
    return form.keys.empty() || std::ranges::count(form.keys, field, &ConfigKey::field) > 0;
  };
  expected.max_positions = config.max_positions;
  if (has_key_for("rope_theta")) expected.rotary.theta = config.rotary.theta;
  if (!has_key_for("rope_factor")) return;
  const Rotary unscaled = std::exchange(expected.rotary, config.rotary);
  expected.rotary.features = unscaled.features;
  expected.rotary.theta = unscaled.theta;
  for (const std::string& name : rope_scaling_keys()) {
    if (config.options.contains(name)) expected.options[name] = config.options.at(name);
  }
}

// The default for a new RoPE scaling's original_max_position_embeddings: the model's length, as in
// config.json, or if the model is scaled already, the length from before that scaling.
int original_positions(const ModelConfig& start, const ModelRequest& request) {
  const RotaryScaling kind = start.rotary.scaling;
  const bool has_one = kind == RotaryScaling::yarn || kind == RotaryScaling::longrope ||
                       (kind == RotaryScaling::llama3 && start.rotary.factor != 1);
  return request.get("max_positions")
      .value_or(has_one ? start.rotary.original_positions : start.max_positions);
}

// Carries the pattern of `period` blocks over all that the config has.
void repeat_local_layers(ModelConfig& config, int period) {
  const std::vector<int> pattern = std::exchange(config.local_layers, {});
  for (int layer = 0; layer < std::min(config.layers, ModelConfig::max_layers); ++layer) {
    if (std::ranges::count(pattern, layer % period) > 0) config.local_layers.push_back(layer);
  }
}

// Sizes that follow from others in an architecture go on following them, unless they are given.
void rederive_sizes(ModelConfig& config, const ModelConfig& start, const ModelRequest& request) {
  if (!request.has("kv_heads") && start.kv_heads == start.heads) config.kv_heads = config.heads;
  if (!request.has("head_size") && start.head_size * start.heads == start.hidden) {
    config.head_size = config.hidden % config.heads == 0 ? config.hidden / config.heads : 0;
  }
  if (!request.has("mlp_hidden") && start.mlp_hidden == 4 * start.hidden) config.mlp_hidden = 0;
}

void check_size(std::int64_t size, std::string_view key, const KeyNamer& name_key,
                int limit = max_features) {
  if (size < 1 || size > limit) refuse("{} is {}. Use 1 to {}.", name_key(key), size, limit);
}

void check_heads(const ModelConfig& config, const KeyNamer& name_key) {
  check_size(config.head_size, "head_size", name_key, max_features / config.heads);
  check_size(config.kv_heads, "kv_heads", name_key, config.heads);
  if (config.heads % config.kv_heads != 0) {
    refuse("{} is {}, which does not divide the {} attention heads. Use a divisor.",
           name_key("kv_heads"), config.kv_heads, config.heads);
  }
  const int rotated = config.rotary.features;
  if (rotated == config.head_size && rotated % 2 != 0) {
    refuse("{} is {}, but rotary positions need an even one. Change the hidden size or the heads.",
           name_key("head_size"), rotated);
  }
  if (rotated < 0 || rotated > config.head_size || rotated % 2 != 0) {
    refuse("{} is {}, but it must be even and at most the head size, {}. Change one of them.",
           name_key("rotary_dim"), rotated, config.head_size);
  }
}

void complete_experts(ModelConfig& config, const ModelType& family, const KeyNamer& name_key) {
  if (family.defaults.experts == 0 && (!family.may_have_experts || config.experts == 0)) {
    for_each_field(config, [&]<class T>(const ModelField& field, const T& value) {
      if (!field.is(ModelField::sparse_only) || value == T()) return;
      refuse("{} is set, but {} has no experts. {}.", name_key(field.name), family.name,
             family.may_have_experts ? "Set " + name_key("experts")
                                     : "Use a sparse model.type, such as mixtral");
    });
    return;
  }
  if (config.expert_hidden == 0) config.expert_hidden = config.mlp_hidden;
  if (family.only_experts) config.mlp_hidden = config.expert_hidden;
  check_size(config.experts, "experts", name_key, max_experts);
  check_size(config.experts_per_token, "experts_per_token", name_key, config.experts);
  check_size(config.expert_hidden, "expert_hidden", name_key);
}

void check_numbers(const ModelConfig& config, const KeyNamer& name_key) {
  for_each_field(config, [&]<class T>(const ModelField& field, const T& value) {
    const std::string& key = field.name;
    if constexpr (std::is_same_v<T, double>) {
      if (field.is(ModelField::probability)) {
        if (value >= 0 && value < 1) return;
        refuse("{} is {}. Use a probability from 0 up to, but not, 1.", name_key(key), value);
      }
      if (key.starts_with(options_prefix) || (value > 0 && std::isfinite(value))) return;
      refuse("{} is {}. Use a number above 0.", name_key(key), value);
    } else if constexpr (std::is_same_v<T, std::vector<double>>) {
      const std::size_t pairs = config.rotary.features / 2;
      if (config.rotary.scaling != RotaryScaling::longrope) return;
      if (value.size() == pairs && std::ranges::all_of(value, [](double x) { return x > 0; }))
        return;
      refuse("{} must be {} numbers above 0, one for each RoPE frequency.", name_key(key), pairs);
    }
  });
}

}  // namespace

ModelConfig complete(ModelConfig config, const ModelType& family, const KeyNamer& name_key) {
  config.type = family.name;
  check_size(config.layers, "layers", name_key, ModelConfig::max_layers);
  check_size(config.hidden, "hidden", name_key, max_features / 4);
  check_size(config.heads, "heads", name_key);
  check_size(config.vocab, "vocab", name_key);
  check_size(config.max_positions, "max_positions", name_key);
  if (config.head_size == 0) {
    if (config.hidden % config.heads != 0) {
      refuse("{} is {}, which does not divide the hidden size, {}. Use a divisor.",
             name_key("heads"), config.heads, config.hidden);
    }
    config.head_size = config.hidden / config.heads;
  }
  if (config.kv_heads == 0) config.kv_heads = config.heads;
  if (config.mlp_hidden == 0) config.mlp_hidden = 4 * config.hidden;
  check_size(config.mlp_hidden, "mlp_hidden", name_key);
  complete_experts(config, family, name_key);

  if (family.positions == Positions::learned && config.rotary.features != 0) {
    refuse("{} is set, but {} learns its positions. Remove it.", name_key("rotary_dim"),
           family.name);
  }
  if (config.rotary.features == 0)
    config.rotary.features = usual_rotary_features(family, config.head_size);
  if (family.positions == Positions::learned) config.rotary = {};
  for (const int layer : config.local_layers) {
    check_size(config.window, "window", name_key);
    check_size(layer + std::int64_t{1}, "local_layers", name_key, config.layers);
  }
  check_heads(config, name_key);
  check_numbers(config, name_key);
  if (family.derive) family.derive(config);
  return config;
}

ModelConfig resolve_model(const ModelRequest& request, const ModelContext& context,
                          const std::vector<ModelType>& families) {
  const KeyNamer name_key = [&](std::string_view key) {
    return context.name_key(fmt::format("model.{}", key));
  };
  const std::optional<ModelConfig>& pretrained = context.pretrained;
  const ModelType& family = find_family(
      families, request.type.value_or(pretrained ? pretrained->type : "gpt2"), name_key("type"));

  ModelConfig start = pretrained ? *pretrained : smallest(family, context);
  if (start.type != family.name) {
    if (!is_variation_of(family, start.type, families)) {
      refuse("{} is {}, but the pretrained model has {}. Remove the key.", name_key("type"),
             family.name, start.type);
    }
    start = varied(start, find_family(families, start.type), family);
  }
  ModelConfig config = overridden(start, request, name_key);
  for (const auto& [key, is_set] : {std::pair{"rope_theta", request.has("rope_theta")},
                                    {"rope_scaling", request.rope_scaling.has_value()}}) {
    if (!is_set || family.positions != Positions::learned) continue;
    refuse("{} is set, but {} learns its positions. Remove it.", name_key(key), family.name);
  }
  if (request.rope_scaling) {
    // An option that config.json keeps inside its scaling goes with the scaling that is replaced.
    for (const std::string& name : rope_scaling_keys()) {
      if (family.defaults.options.contains(name) && !request.options.contains(name))
        config.options[name] = family.defaults.options.at(name);
    }
    set_rope_scaling(config, *request.rope_scaling, original_positions(start, request), family,
                     name_key("rope_scaling"));
  }
  if (family.only_experts && request.has("expert_hidden")) config.mlp_hidden = config.expert_hidden;
  if (pretrained && !context.has_weights) {
    config.vocab = request.get("vocab").value_or(std::max(config.vocab, context.tokenizer_vocab));
    rederive_sizes(config, start, request);
    if (family.only_experts && !request.has("expert_hidden"))
      config.expert_hidden = config.mlp_hidden;
    if (config.layers != start.layers) repeat_local_layers(config, start.layers);
    if (config.head_size != start.head_size && !request.has("rotary_dim")) {
      config.rotary.features = resized_rotary_features(start, config.head_size, family);
    }
  } else if (pretrained) {
    ModelConfig expected = start;
    // The options that a variation adds are the user's to choose.
    std::erase_if(expected.options,
                  [&](const auto& option) { return !pretrained->options.contains(option.first); });
    if (pretrained->vocab < context.tokenizer_vocab) {
      if (context.has_added_tokens)
        config.vocab = request.get("vocab").value_or(context.tokenizer_vocab);
      expected.vocab = config.vocab;
    }
    allow_lengthening(expected, config, family);
    if (const auto difference = first_difference(config, expected)) {
      refuse("{} is {}, but the pretrained model has {}. Remove the key.",
             name_key(difference->field), difference->first, difference->second);
    }
  }
  config = complete(config, family, name_key);
  const bool may_choose_layers = !pretrained || (!context.has_weights && request.has("window"));
  if (may_choose_layers && config.window > 0 && config.local_layers.empty()) {
    const int period = family.local_layer_period;
    for (int layer = period - 1; layer < config.layers; layer += period) {
      const int global_period = family.global_layer_period;
      if (global_period > 0 && (layer + 1) % global_period == 0) continue;
      config.local_layers.push_back(layer);
    }
    config = complete(config, family, name_key);
  }

  if (config.vocab < context.tokenizer_vocab) {
    refuse("{} is {}, but the tokenizer has {} ids. {}", name_key("vocab"), config.vocab,
           context.tokenizer_vocab,
           pretrained && !context.has_added_tokens
               ? fmt::format("Use the model's own tokenizer. If this one extends that, set "
                             "model.vocab={} to grow the embedding.",
                             context.tokenizer_vocab)
               : "Raise it, or leave it out.");
  }
  if (family.positions == Positions::learned && context.seq_len > config.max_positions) {
    refuse("{} is {}, but the model has only {} positions. Use {} or fewer.",
           context.name_key("data.seq_len"), context.seq_len, config.max_positions,
           config.max_positions);
  }
  return config;
}

}  // namespace plait
