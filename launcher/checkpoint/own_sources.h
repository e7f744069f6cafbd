#pragma once

#include "launcher/model/model.h"

namespace plait {

// What to load a run's model from. A checkpoint is a whole model, so once the output has one,
// it takes the place of the `model.pretrained` or `model.architecture` that the run started from,
// and of a `data.tokenizer` that is not on this disk. Those may have gone or changed since. A
// source that the run's config.yaml does not name is the user's new choice, and stays.
ModelSpec model_spec_of_run(const Config& config);

}  // namespace plait
