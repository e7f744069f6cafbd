// Transformers 4 describes rotary scaling in an object called rope_scaling. Version 5 calls it
// rope_parameters, and moves rope_theta and partial_rotary_factor into it.

#include <algorithm>
#include <cmath>
#include <string>

#include "core/error.h"
#include "core/suggestion.h"
#include "data/json_fields.h"
#include "models/fields.h"
#include "models/hugging_face/config.h"

namespace plait {
namespace {

constexpr double yarn_slow_turns = 1;
constexpr double yarn_fast_turns = 32;

// `any` is any value of the file.
ConfigValue rope_object(const ConfigValue& any) {
  return any.in_file(any.in_file("rope_scaling") ? "rope_scaling" : "rope_parameters");
}

double number_or(const ConfigValue& value, double otherwise) {
  return value ? value.number() : otherwise;
}

std::vector<double> factors_in(const ConfigValue& list) {
  std::vector<double> factors;
  for (const ConfigValue& factor : list.items()) factors.push_back(factor.number());
  return factors;
}

double yarn_amplitude(double factor, double weight = 1) {
  return factor <= 1 ? 1 : 1 + 0.1 * weight * std::log(factor);
}

// What a file that names no attention_factor means.
double usual_amplitude(const Rotary& rotary) {
  if (rotary.scaling == RotaryScaling::yarn) return yarn_amplitude(rotary.factor);
  if (rotary.scaling != RotaryScaling::longrope || rotary.factor <= 1) return 1;
  return std::sqrt(1 + std::log(rotary.factor) / std::log(rotary.original_positions));
}

// What a file that names no factor means.
double usual_factor(const ModelConfig& config) {
  return static_cast<double>(config.max_positions) / config.rotary.original_positions;
}

RotaryScaling scaling_of(const ConfigValue& rope, const ConfigValue& type) {
  // The first Phi-3 files call longrope by two other names.
  if (rope["short_factor"] && (type.text() == "su" || type.text() == "yarn")) {
    return RotaryScaling::longrope;
  }
  const std::optional<RotaryScaling> scaling = rotary_scaling_named(type.text());
  if (scaling) return *scaling;
  type.refuse_as_not("default, linear, llama3, yarn or longrope, the kinds that Plait has");
}

void read_yarn(const ConfigValue& rope, Rotary& rotary) {
  rotary.low_frequency_factor = number_or(rope["beta_slow"], yarn_slow_turns);
  rotary.high_frequency_factor = number_or(rope["beta_fast"], yarn_fast_turns);
  rotary.rounds_blend = !rope["truncate"] || rope["truncate"].flag();
  const double weight = number_or(rope["mscale"], 0);
  const double weight_of_all = number_or(rope["mscale_all_dim"], 0);
  if (weight == 0 || weight_of_all == 0) return;
  rotary.amplitude =
      yarn_amplitude(rotary.factor, weight) / yarn_amplitude(rotary.factor, weight_of_all);
}

void read_scaling(const ConfigValue& rope, ModelConfig& config) {
  Rotary& rotary = config.rotary;
  if (rotary.scaling == RotaryScaling::linear) {
    rotary.factor = rope["factor"].number();
    return;
  }
  const std::string length_key = "original_max_position_embeddings";
  const ConfigValue length = rope.in_file(length_key) ? rope.in_file(length_key) : rope[length_key];
  rotary.original_positions = length ? length.count() : config.max_positions;
  if (rotary.scaling == RotaryScaling::llama3) {
    rotary.factor = rope["factor"].number();
    rotary.low_frequency_factor = rope["low_freq_factor"].number();
    rotary.high_frequency_factor = rope["high_freq_factor"].number();
    return;
  }
  rotary.factor = number_or(rope["factor"], usual_factor(config));
  rotary.amplitude = usual_amplitude(rotary);
  if (rotary.scaling == RotaryScaling::yarn) {
    read_yarn(rope, rotary);
  } else {
    rotary.short_factors = factors_in(rope["short_factor"]);
    rotary.long_factors = factors_in(rope["long_factor"]);
  }
  rotary.amplitude = number_or(rope["attention_factor"], rotary.amplitude);
}

void read_rope(const ConfigValue& scaling, ModelConfig& config) {
  const ConfigValue rope = scaling ? scaling : rope_object(scaling);
  if (!rope) return;
  if (rope["full_attention"] || rope["sliding_attention"]) {
    rope.refuse_as_not("the same for all layers in this family");
  }
  const Rotary& old = config.rotary;
  config.rotary = {old.features, old.interleaved, number_or(rope["rope_theta"], old.theta)};
  // No features are set yet only if the family has no `rotary_fraction_key`. Then a fraction is
  // refused.
  const ConfigValue fraction = rope["partial_rotary_factor"];
  if (config.rotary.features == 0 && number_or(fraction, 1) != 1) fraction.refuse_as_not("1");
  const ConfigValue type = rope[rope["rope_type"] ? "rope_type" : "type"];
  if (!type || type.text() == "default") return;
  config.rotary.scaling = scaling_of(rope, type);
  read_scaling(rope, config);
}

Json write_rope(const ModelConfig& config) {
  const Rotary& rotary = config.rotary;
  const bool is_llama3 = rotary.scaling == RotaryScaling::llama3;
  if (is_llama3 && rotary.factor == 1 && rotary.original_positions == Rotary().original_positions) {
    return {};
  }
  Json json = {{"rope_type", name_of(rotary.scaling)}, {"factor", rotary.factor}};
  const auto add_if_unusual = [&](const char* key, auto value, auto usual) {
    if (value != usual) json[key] = value;
  };
  if (rotary.scaling != RotaryScaling::linear) {
    json["original_max_position_embeddings"] = rotary.original_positions;
  }
  if (is_llama3) {
    json["low_freq_factor"] = rotary.low_frequency_factor;
    json["high_freq_factor"] = rotary.high_frequency_factor;
  } else if (rotary.scaling == RotaryScaling::yarn) {
    add_if_unusual("beta_slow", rotary.low_frequency_factor, yarn_slow_turns);
    add_if_unusual("beta_fast", rotary.high_frequency_factor, yarn_fast_turns);
    add_if_unusual("truncate", rotary.rounds_blend, true);
  } else if (rotary.scaling == RotaryScaling::longrope) {
    if (rotary.factor == usual_factor(config)) json.erase("factor");
    json["short_factor"] = rotary.short_factors;
    json["long_factor"] = rotary.long_factors;
  }
  add_if_unusual("attention_factor", rotary.amplitude, usual_amplitude(rotary));
  return json;
}

// Transformers 5 has an object for each kind of block. Version 4's scaling is the global blocks'.
void read_global_rope(const ConfigValue& scaling, ModelConfig& config) {
  if (const ConfigValue kinds = scaling.in_file("rope_parameters")) {
    if (kinds["full_attention"]) read_rope(kinds["full_attention"], config);
    if (const ConfigValue local = kinds["sliding_attention"]) {
      ModelConfig unscaled = {.rotary = {.theta = config.number("local_rope_theta")}};
      read_rope(local, unscaled);
      if (unscaled.rotary.factor != 1 || unscaled.rotary.scaling != Rotary().scaling) {
        local.refuse_as_not("without scaling");
      }
      config.options["local_rope_theta"] = unscaled.rotary.theta;
    }
  }
  if (scaling) read_rope(scaling, config);
}

void read_fraction(const ConfigValue& given, ModelConfig& config) {
  const ConfigValue rope = rope_object(given);
  const ConfigValue fraction =
      rope && rope["partial_rotary_factor"] ? rope["partial_rotary_factor"] : given;
  const int head_size =
      config.head_size > 0 ? config.head_size : config.hidden / std::max(1, config.heads);
  const double share = number_or(fraction, 1);
  if (share > 1 || share * head_size < 2) {
    fraction.refuse_as_not("at most 1, and enough for two features of a head");
  }
  config.rotary.features = static_cast<int>(share * head_size);
}

// Transformers takes int(fraction * head_size), so the fraction may not round down.
std::string write_fraction(const ModelConfig& config) {
  const double share = static_cast<double>(config.rotary.features) / config.head_size;
  const bool falls_short = share * config.head_size < config.rotary.features;
  return Json(falls_short ? std::nextafter(share, 1.0) : share).dump();
}

}  // namespace

ConfigKey rope_scaling_key(std::vector<std::string> options) {
  const auto read = [options](const ConfigValue& scaling, ModelConfig& config) {
    read_rope(scaling, config);
    const ConfigValue rope = scaling ? scaling : rope_object(scaling);
    for (const std::string& name : options) {
      if (rope && rope[name]) config.options[name] = rope[name].number();
    }
  };
  const auto write = [options = std::move(options)](const ModelConfig& config) {
    Json rope = write_rope(config);
    for (const std::string& name : options) {
      if (!rope.is_null()) rope[name] = config.number(name);
    }
    return rope.dump();
  };
  return {.key = "rope_scaling", .field = "rope_factor", .read = read, .write = write};
}

ConfigKey global_rope_scaling_key() {
  ConfigKey key = rope_scaling_key();
  key.read = read_global_rope;
  return key;
}

ConfigKey rotary_fraction_key(std::string key, std::string omitted) {
  return {.key = std::move(key),
          .field = "rotary_dim",
          .omitted = std::move(omitted),
          .read = read_fraction,
          .write = write_fraction};
}

const std::vector<std::string>& rope_scaling_keys() {
  static const std::vector<std::string> keys = {"rope_type",
                                                "type",
                                                "rope_theta",
                                                "factor",
                                                "original_max_position_embeddings",
                                                "attention_factor",
                                                "low_freq_factor",
                                                "high_freq_factor",
                                                "beta_slow",
                                                "beta_fast",
                                                "truncate",
                                                "mscale",
                                                "mscale_all_dim",
                                                "short_factor",
                                                "long_factor"};
  return keys;
}

void set_rope_scaling(ModelConfig& config, const std::string& text, int original_positions,
                      const ModelType& family, const std::string& subject) {
  const std::vector<std::string>& known = rope_scaling_keys();
  Json scaling = parse_json(text, subject);
  for (const auto& [key, value] : scaling.items()) {
    if (std::ranges::count(known, key) > 0) continue;
    refuse("{} has the key '{:.80}', which no scaling has. The nearest is {}.", subject, key,
           nearest(key.substr(0, 80), known));
  }
  if (!scaling.empty() && !scaling.contains("rope_type") && !scaling.contains("type")) {
    refuse("{} names no rope_type. Add linear, llama3, yarn, longrope or default.", subject);
  }
  scaling.emplace("original_max_position_embeddings", original_positions);

  const Rotary& old = config.rotary;
  config.rotary = {.features = old.features, .interleaved = old.interleaved, .theta = old.theta};
  const std::vector<ConfigKey>& keys = family.hugging_face.keys;
  const auto own = std::ranges::find(keys, "rope_scaling", &ConfigKey::key);
  const Json file = {{"rope_scaling", scaling}};
  const JsonField root(file, subject);
  const ConfigKey key = own != keys.end() && own->read ? *own : rope_scaling_key();
  key.read({root["rope_scaling"], root}, config);
}

}  // namespace plait
