#include "models/fields.h"

#include <algorithm>
#include <array>
#include <utility>

#include <fmt/ranges.h>

#include "core/error.h"
#include "data/words.h"

namespace plait {
namespace {

// An activation's first name is the one that is written.
constexpr std::array<std::pair<std::string_view, Activation>, 11> activations{{
    {"gelu_new", Activation::gelu_tanh},
    {"gelu_tanh", Activation::gelu_tanh},
    {"gelu_pytorch_tanh", Activation::gelu_tanh},
    {"gelu_fast", Activation::gelu_tanh},
    {"gelu", Activation::gelu},
    {"relu", Activation::relu},
    {"silu", Activation::silu},
    {"swish", Activation::silu},
    {"sigmoid", Activation::sigmoid},
    {"tanh", Activation::tanh},
    {"relu2", Activation::squared_relu},
}};

// In the order of the enumeration.
constexpr std::array<std::string_view, 4> scalings = {"llama3", "yarn", "linear", "longrope"};

template <class T>
std::string show(const T& value) {
  return fmt::format("{}", value);
}

std::string show(Activation activation) { return std::string(name_of(activation)); }
std::string show(RotaryScaling scaling) { return std::string(name_of(scaling)); }
std::string show(std::optional<int> id) { return id ? show(*id) : "none"; }

}  // namespace

std::map<std::string, std::string> shown_fields(const ModelConfig& config) {
  std::map<std::string, std::string> fields;
  for_each_field(config, [&](const ModelField& field, const auto& value) {
    fields[field.name] = show(value);
  });
  return fields;
}

std::optional<ModelDifference> first_difference(const ModelConfig& first,
                                                const ModelConfig& second) {
  const auto seconds = shown_fields(second);
  std::optional<ModelDifference> difference;
  for_each_field(first, [&](const ModelField& field, const auto& value) {
    const auto other = seconds.find(field.name);
    if (difference || field.is(ModelField::training_only) || other == seconds.end()) return;
    if (show(value) != other->second) difference = {field.name, show(value), other->second};
  });
  return difference;
}

std::string_view name_of(Activation activation) {
  return std::ranges::find(activations, activation, [](auto entry) { return entry.second; })->first;
}

std::string_view name_of(RotaryScaling scaling) { return scalings[static_cast<int>(scaling)]; }

std::optional<RotaryScaling> rotary_scaling_named(std::string_view name) {
  const auto* found = std::ranges::find(scalings, name);
  if (found == scalings.end()) return std::nullopt;
  return static_cast<RotaryScaling>(found - scalings.begin());
}

Activation activation_named(std::string_view name, std::string_view subject) {
  for (const auto& [known, activation] : activations) {
    if (known == lower_case(name)) return activation;
  }
  refuse(
      "{} is '{}', which Plait does not have. Use gelu_new, gelu, relu, relu2, silu, sigmoid or "
      "tanh.",
      subject, name);
}

}  // namespace plait
