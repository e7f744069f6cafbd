#pragma once

// What a run began from, and what it goes on from.

#include "data/weights/checkpoint.h"
#include "launcher/model/model.h"

namespace plait {

// Of a run that starts now.
Origin origin_of(const OriginSpec& spec);

// Whether the model that it names can be opened, and still has the same weights.
bool is_unchanged(const Origin& origin);

// What to load a run's model from. A checkpoint is a whole model, so once the output has one,
// it takes the place of the `model.pretrained` or `model.architecture` that the run started from,
// and of a `data.tokenizer` that is not on this disk. Those may have gone, moved or changed since.
// Refuses a `model.pretrained` or `model.adapter` that has another name and other weights,
// and another `model.keep_layers`.
ModelSpec as_resumed(ModelSpec spec, const std::optional<std::string>& output);

}  // namespace plait
