#pragma once

// A ModelConfig as a list of named fields: the one place that comparing and storing go through.

#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include "plait/model_type.h"

namespace plait {

// What the name of an option's field starts with.
constexpr std::string_view options_prefix = "options.";

// Calls visit(name, field) for each field. Checkpoints store these names.
template <class Config, class Visit>
void for_each_field(Config& config, Visit&& visit) {
  visit("type", config.type);
  visit("layers", config.layers);
  visit("hidden", config.hidden);
  visit("heads", config.heads);
  visit("kv_heads", config.kv_heads);
  visit("head_size", config.head_size);
  visit("mlp_hidden", config.mlp_hidden);
  visit("vocab", config.vocab);
  visit("max_positions", config.max_positions);
  visit("attention_dropout", config.attention_dropout);
  visit("residual_dropout", config.residual_dropout);
  visit("embedding_dropout", config.embedding_dropout);
  visit("window", config.window);
  visit("local_layers", config.local_layers);
  visit("rotary_dim", config.rotary.features);
  visit("rotary_interleaved", config.rotary.interleaved);
  visit("rope_theta", config.rotary.theta);
  visit("rope_factor", config.rotary.factor);
  visit("rope_low_frequency_factor", config.rotary.low_frequency_factor);
  visit("rope_high_frequency_factor", config.rotary.high_frequency_factor);
  visit("rope_original_positions", config.rotary.original_positions);
  visit("norm_eps", config.norm_eps);
  visit("activation", config.activation);
  visit("tie_embeddings", config.tie_embeddings);
  visit("attention_bias", config.attention_bias);
  visit("mlp_bias", config.mlp_bias);
  visit("scale_by_head_size", config.scale_by_head_size);
  visit("scale_by_layer", config.scale_by_layer);
  // `is_in_every_checkpoint` holds for those above.
  visit("rope_scaling", config.rotary.scaling);
  visit("rope_amplitude", config.rotary.amplitude);
  visit("rope_rounds_blend", config.rotary.rounds_blend);
  visit("rope_short_factors", config.rotary.short_factors);
  visit("rope_long_factors", config.rotary.long_factors);
  visit("padding_id", config.padding_id);
  visit("experts", config.experts);
  visit("experts_per_token", config.experts_per_token);
  visit("expert_hidden", config.expert_hidden);
  visit("init_std", config.init_std);
  for (auto& [option, value] : config.options) {
    const std::string name = std::string(options_prefix) + option;
    std::visit([&](auto& held) { visit(name.c_str(), held); }, value);
  }
}

// Other fields keep their defaults where a checkpoint lacks them.
bool is_in_every_checkpoint(std::string_view field);

// Each field's name, and its value for people.
std::vector<std::pair<std::string, std::string>> shown_fields(const ModelConfig& config);

struct ModelDifference {
  std::string field;
  std::string first;  // The two values, for people.
  std::string second;
};

// The first field that makes these two different models. Those that only concern training do not,
// and neither does an option that only one of them has.
std::optional<ModelDifference> first_difference(const ModelConfig& first,
                                                const ModelConfig& second);

// The name that Transformers gives it.
std::string_view name_of(Activation activation);
std::string_view name_of(RotaryScaling scaling);
// Empty if there is none of that name.
std::optional<RotaryScaling> rotary_scaling_named(std::string_view name);
// Takes Plait's and Transformers' names. A refusal starts with `subject`.
Activation activation_named(std::string_view name, std::string_view subject);

}  // namespace plait
