#pragma once

#include <string>

#include "plait/model_type.h"

namespace plait {

// Gives `config` the scaling of `model.rope_scaling`, which is `text`: an object as in config.json.
// `original_positions` counts if it names none. A refusal starts with `subject`.
void set_rope_scaling(ModelConfig& config, const std::string& text, int original_positions,
                      const ModelType& family, const std::string& subject);

}  // namespace plait
