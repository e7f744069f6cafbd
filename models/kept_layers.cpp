#include "models/kept_layers.h"

#include <algorithm>
#include <charconv>
#include <optional>
#include <set>
#include <stdexcept>
#include <utility>

#include "core/error.h"
#include "models/model_types.h"

namespace plait {
namespace {

constexpr std::string_view own_stem = "blocks.";

// "blocks.3.mlp.up.weight" is {3, ".mlp.up.weight"}.
struct NameInBlock {
  int layer = 0;
  std::string_view rest;
};

std::optional<NameInBlock> split_name(std::string_view name, std::string_view stem) {
  if (!name.starts_with(stem)) return std::nullopt;
  int layer = 0;
  const char* const last = name.data() + name.size();
  const auto [end, error] = std::from_chars(name.data() + stem.size(), last, layer);
  if (error != std::errc()) return std::nullopt;
  return NameInBlock{layer, {end, last}};
}

void require_numbered_blocks(const ModelConfig& whole, const ModelType& family,
                             std::string_view subject) {
  std::set<int> layers;
  for (const Parameter& parameter : parameters_of(build_module(family, whole))) {
    if (const auto split = split_name(parameter.name, own_stem)) layers.insert(split->layer);
  }
  if (std::ssize(layers) == whole.layers && *layers.rbegin() == whole.layers - 1) return;
  refuse("{} is set, but the layers of {} are not the modules blocks.0 to blocks.{}. Remove it.",
         subject, family.name, whole.layers - 1);
}

void cut_options(ModelConfig& config, const ModelConfig& whole, const KeptLayers& kept,
                 const ModelType& family, std::string_view subject) {
  config.options.clear();
  try {
    if (family.options_for_layers) config.options = family.options_for_layers(whole, kept);
  } catch (const std::invalid_argument& error) {
    refuse("{} does not suit this {}: {}", subject, family.name, error.what());
  }
  for (const auto& [name, value] : whole.options) {
    const bool is_unchanged = config.options.emplace(name, value).second;
    const auto* list = std::get_if<std::vector<std::int64_t>>(&value);
    if (!is_unchanged || list == nullptr || list->empty()) continue;
    refuse(
        "{} is set, but model.options.{} is a list, which may be about layers. Give {} an "
        "`options_for_layers` that says what becomes of it.",
        subject, name, family.name);
  }
}

}  // namespace

ModelConfig cut_config(const ModelConfig& whole, const KeptLayers& kept, const ModelType& family,
                       std::string_view subject) {
  require_numbered_blocks(whole, family, subject);
  ModelConfig config = whole;
  config.layers = static_cast<int>(kept.size());
  config.local_layers.clear();
  for (int layer = 0; layer < config.layers; ++layer) {
    const int source = kept[layer];
    if (source < 0 || source >= whole.layers) {
      refuse("{} has {}, but the pretrained model's blocks are 0 to {}. Use those.", subject,
             source, whole.layers - 1);
    }
    if (whole.scale_by_layer && source != layer) {
      refuse(
          "{} moves block {} to place {}, but this model divides attention scores by a block's "
          "place (scale_attn_by_inverse_layer_idx). Keep only its first blocks, in their order.",
          subject, source, layer);
    }
    if (std::ranges::count(whole.local_layers, source) > 0) config.local_layers.push_back(layer);
  }
  cut_options(config, whole, kept, family, subject);
  return config;
}

Parameter in_source(Parameter parameter, const KeptLayers& kept) {
  const auto split = split_name(parameter.name, own_stem);
  if (split && !kept.empty())
    parameter.name = fmt::format("{}{}{}", own_stem, kept.at(split->layer), split->rest);
  return parameter;
}

std::vector<Parameter> in_source(const std::vector<Parameter>& parameters, const KeptLayers& kept) {
  std::vector<Parameter> sources;
  std::set<std::string> names;
  for (const Parameter& parameter : parameters) {
    Parameter source = in_source(parameter, kept);
    if (names.insert(source.name).second) sources.push_back(std::move(source));
  }
  return sources;
}

ParameterReader cut_reader(ParameterReader source, const KeptLayers& kept) {
  if (kept.empty()) return source;
  return [source = std::move(source), kept](const Parameter& parameter, const Region& region,
                                            std::span<float> out) {
    source(in_source(parameter, kept), region, out);
  };
}

std::vector<std::string> cut_names(const std::string& name, const KeptLayers& kept,
                                   std::string_view stem) {
  const auto split = split_name(name, stem);
  if (!split || kept.empty()) return {name};
  std::vector<std::string> names;
  for (std::size_t layer = 0; layer < kept.size(); ++layer) {
    if (kept[layer] != split->layer) continue;
    names.push_back(fmt::format("{}{}{}", stem, layer, split->rest));
  }
  return names;
}

std::vector<std::string> cut_names(const std::vector<std::string>& names, const KeptLayers& kept) {
  std::vector<std::string> all;
  for (const std::string& source : names) {
    for (std::string& name : cut_names(source, kept)) all.push_back(std::move(name));
  }
  return all;
}

ParameterTypes cut_types(const ParameterTypes& types, const KeptLayers& kept) {
  ParameterTypes cut;
  for (const auto& [source, type] : types) {
    for (const std::string& name : cut_names(source, kept)) cut[name] = type;
  }
  return cut;
}

}  // namespace plait
