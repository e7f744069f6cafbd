#pragma once

// From a config's `lora` section, and any stored adapters, to the adapters that a model gets.

#include "launcher/model/model.h"
#include "models/lora/stored_lora.h"
#include "schedules/compile.h"

namespace plait {

// What the model has that its base lacks. Frozen, it would stay as it starts, so it is trained.
struct NewParts {
  Range ids;                            // Of added tokens.
  std::vector<std::string> parameters;  // Of a variation, or of a schedule's replacements.
};

struct ChosenLora {
  LoraSettings settings;
  AdapterWeights weights;
  Lora lora;
};

// `model` has no adapters yet. `new_parts` is called only if it is to get some.
ChosenLora choose_lora(const ModelSpec& spec, const AdaptedSource& source,
                       const HuggingFaceForm& form, const ScheduledModel& model,
                       const std::function<NewParts()>& new_parts);

}  // namespace plait
