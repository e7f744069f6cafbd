#include "models/rope_scaling.h"

#include <algorithm>

#include "core/error.h"
#include "core/suggestion.h"
#include "data/json_fields.h"

namespace plait {

void set_rope_scaling(ModelConfig& config, const std::string& text, int original_positions,
                      const ModelType& family, const std::string& subject) {
  const std::vector<std::string> known = {"rope_type",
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
