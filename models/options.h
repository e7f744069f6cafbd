#pragma once

// The keys that a model declares for itself, under `model.options`.

#include <map>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "plait/model_type.h"

namespace plait {

// An option as it was typed, before its model gives it a type: one word, or a list of them.
using OptionText = std::variant<std::string, std::vector<std::string>>;

// Sets the option `name`, which `config` must have, from text that must be of its type. A refusal
// starts with `subject`: "run.yaml:3: model.options.scale".
void set_option(ModelConfig& config, const std::string& name, const OptionText& text,
                std::string_view subject);

// Text from which `set_option` gives each option the value that it has now.
std::map<std::string, OptionText> option_texts(const ModelConfig& config);

}  // namespace plait
