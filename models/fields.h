#pragma once

// A ModelConfig as one table of named fields.

#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <variant>

#include "plait/model_type.h"

namespace plait {

// What the name of an option's field starts with.
constexpr std::string_view options_prefix = "options.";

// A row of the table in `for_each_field`.
struct ModelField {
  enum Trait : unsigned {
    key = 1,            // A config may set it, as `model.NAME`.
    probability = 2,    // Otherwise a real number must be above 0.
    training_only = 4,  // Models that differ only in it are the same model.
    sparse_only = 8,    // Only a mixture of experts has it.
    defaulted = 16,     // A checkpoint may leave it out. Every field that is added must have this.
  };

  std::string name;  // In configs, checkpoints and a ConfigKey's `field`.
  unsigned traits = 0;

  bool is(Trait trait) const { return (traits & trait) != 0; }
};

// Calls visit(ModelField, member) for each member of a ModelConfig. A row here is all that it takes
// for a member to be set, checked, stored, compared, and mapped to a key of config.json.
template <class MaybeConst, class Visit>
void for_each_field(MaybeConst& config, Visit&& visit) {
  using enum ModelField::Trait;
  constexpr unsigned dropout = key | probability | training_only;
  constexpr unsigned of_experts = key | sparse_only | defaulted;
  const auto row = [&](const std::string& name, auto& member, unsigned traits = 0) {
    visit(ModelField{name, traits}, member);
  };
  row("type", config.type);
  row("layers", config.layers, key);
  row("hidden", config.hidden, key);
  row("heads", config.heads, key);
  row("kv_heads", config.kv_heads, key);
  row("head_size", config.head_size, key);
  row("mlp_hidden", config.mlp_hidden, key);
  row("experts", config.experts, of_experts);
  row("experts_per_token", config.experts_per_token, of_experts);
  row("expert_hidden", config.expert_hidden, of_experts);
  row("vocab", config.vocab, key);
  row("max_positions", config.max_positions, key);
  row("attention_dropout", config.attention_dropout, dropout);
  row("residual_dropout", config.residual_dropout, dropout);
  row("embedding_dropout", config.embedding_dropout, dropout);
  row("window", config.window, key);
  row("local_layers", config.local_layers);
  row("rotary_dim", config.rotary.features, key);
  row("rotary_interleaved", config.rotary.interleaved);
  row("rope_theta", config.rotary.theta, key);
  row("rope_factor", config.rotary.factor);
  row("rope_low_frequency_factor", config.rotary.low_frequency_factor);
  row("rope_high_frequency_factor", config.rotary.high_frequency_factor);
  row("rope_original_positions", config.rotary.original_positions);
  row("rope_scaling", config.rotary.scaling, defaulted);
  row("rope_amplitude", config.rotary.amplitude, defaulted);
  row("rope_rounds_blend", config.rotary.rounds_blend, defaulted);
  row("rope_short_factors", config.rotary.short_factors, defaulted);
  row("rope_long_factors", config.rotary.long_factors, defaulted);
  row("norm_eps", config.norm_eps, key);
  row("init_std", config.init_std, key | training_only | defaulted);
  row("activation", config.activation, key);
  row("tie_embeddings", config.tie_embeddings, key);
  row("attention_bias", config.attention_bias);
  row("mlp_bias", config.mlp_bias);
  row("scale_by_head_size", config.scale_by_head_size);
  row("scale_by_layer", config.scale_by_layer);
  row("padding_id", config.padding_id, training_only | defaulted);
  for (auto& [option, value] : config.options) {
    const std::string name = std::string(options_prefix) + option;
    std::visit([&](auto& held) { row(name, held, defaulted); }, value);
  }
}

// Each field's name, and its value for people.
std::map<std::string, std::string> shown_fields(const ModelConfig& config);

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
