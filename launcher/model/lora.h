#pragma once

// From a config's `lora` section, and any stored adapters, to the adapters that a model gets.

#include "launcher/model/network.h"

namespace plait {

// What the model has that its base lacks. Frozen, it would stay as it starts, so it is trained.
struct NewParts {
  Range ids;                            // Of added tokens.
  std::vector<std::string> parameters;  // Of a variation, or of a schedule's replacements.
};

struct ChosenLora {
  Lora lora;
  TrainedLora trained;  // Without its base.
  AdapterWeights weights;
};

// `model` has no adapters yet. `new_parts` is called only if it is to get some.
ChosenLora choose_lora(const NetworkSpec& spec, const ModelOrigin& origin,
                       const HuggingFaceForm& form, const ScheduledModel& model,
                       const std::function<NewParts()>& new_parts);

}  // namespace plait
