#pragma once

// The weights that a model starts from.

#include "launcher/model/model.h"
#include "models/lora/stored_lora.h"

namespace plait {

// Gives a model the source's weights, or fresh ones, beside those of any adapters.
void attach_weights(Model& model, const ModelSpec& spec, const AdaptedSource& source,
                    const Registry& registry, const Reporter& reporter);

// A plan needs no weights, but where they are at hand it counts frozen ones as they are stored.
void note_narrow_types(Model& model, const AdaptedSource& source, const Registry& registry);

}  // namespace plait
