#pragma once

#include <vector>

#include "models/pretrained.h"

namespace plait {

// `open_weights` for a Hugging Face folder. Every parameter must have a name in the table.
StoredWeights open_hugging_face_weights(const Pretrained& pretrained, const HuggingFaceForm& names,
                                        const std::vector<Parameter>& parameters,
                                        const Reporter& reporter);

}  // namespace plait
