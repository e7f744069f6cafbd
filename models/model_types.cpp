#include "models/model_types.h"

#include <algorithm>
#include <cctype>
#include <stdexcept>

#include <fmt/ranges.h>

#include "core/error.h"
#include "core/mapped.h"
#include "data/words.h"
#include "models/hugging_face/config.h"
#include "models/hugging_face/names.h"
#include "plait/decoder.h"

namespace plait {
namespace {

void check_options(const ModelType& family) {
  const auto is_plain = [](unsigned char letter) {
    return std::isalnum(letter) != 0 || letter == '_';
  };
  for (const auto& [name, value] : family.defaults.options) {
    if (!name.empty() && std::ranges::all_of(name, is_plain)) continue;
    refuse("The model '{}' has an option called '{}'. Use letters, digits and underscores.",
           family.name, name);
  }
}

}  // namespace

std::vector<ModelType> built_in_families() {
  using namespace families;
  return {gpt2(),    gpt_neo(),     gptj(),        codegen(),      gpt_bigcode(),
          llama(),   qwen2(),       qwen3(),       mistral(),      gemma3_text(),
          phi3(),    smollm3(),     gpt_neox(),    opt(),          starcoder2(),
          mixtral(), qwen2_moe(),   qwen3_moe(),   qwen3_5_text(), qwen3_5_moe_text(),
          gpt_oss(), deepseek_v3(), gemma4_text(), gemma2(),       olmo3(),
          granite(), ministral3()};
}

void add_family(std::vector<ModelType>& families, ModelType family) {
  const std::string name = lower_case(family.name);
  if (std::ranges::count(families, name, &ModelType::name) > 0) {
    refuse("Two models are called '{}'. Rename yours.", name);
  }
  if (name != family.name) refuse("The model '{}' has capitals. Call it '{}'.", family.name, name);
  if (family.local_layer_period < 1) {
    refuse("The model '{}' has a local_layer_period of {}. Use 1 or more.", name,
           family.local_layer_period);
  }
  check_options(family);
  check_config_keys(family);
  check_stored_modules(family);
  if (!family.base.empty()) {
    find_family(families, family.base, fmt::format("The base of the model '{}'", name));
  } else if (const ModelType* owner = family_stored_as(families, family.hugging_face.model_type)) {
    family.base = owner->name;
  }
  families.push_back(std::move(family));
}

const ModelType& find_family(const std::vector<ModelType>& families, std::string_view name,
                             std::string_view subject) {
  for (const ModelType& family : families) {
    if (family.name == name) return family;
  }
  refuse(
      "{} is '{}', which is not a model that Plait has. Use one of {}, or add it as "
      "docs/own-model.md shows.",
      subject, name, fmt::join(mapped(families, &ModelType::name), ", "));
}

const ModelType* family_stored_as(const std::vector<ModelType>& families,
                                  std::string_view model_type, std::string_view architecture) {
  const ModelType* first = nullptr;
  for (const ModelType& family : families) {
    if (model_type.empty() || family.hugging_face.model_type != model_type) continue;
    if (family.hugging_face.architecture == architecture) return &family;
    if (first == nullptr) first = &family;
  }
  return first;
}

bool is_variation_of(const ModelType& family, std::string_view ancestor,
                     const std::vector<ModelType>& families) {
  if (family.base.empty()) return false;
  return family.base == ancestor ||
         is_variation_of(find_family(families, family.base), ancestor, families);
}

Module build_module(const ModelType& family, const ModelConfig& config) {
  if (!family.build) refuse("The model '{}' has no `build` function. Give it one.", family.name);
  try {
    return family.build(config);
  } catch (const std::invalid_argument& error) {
    refuse("The model {} cannot be built: {}", family.name, error.what());
  }
}

}  // namespace plait
