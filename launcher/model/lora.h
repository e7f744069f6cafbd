#pragma once

// From a config's `lora` section, and any stored adapters, to the adapters that a model gets.

#include "launcher/model/model.h"
#include "models/lora/stored_lora.h"
#include "schedules/compile.h"

namespace plait {

struct ChosenLora {
  LoraSettings settings;
  Lora lora;
  ParameterReader stored_weights;  // Empty if the adapters are fresh.
};

// `model` has no adapters yet.
ChosenLora choose_lora(const ModelSpec& spec, const AdaptedSource& source,
                       const HuggingFaceForm& form, const ScheduledModel& model);

}  // namespace plait
