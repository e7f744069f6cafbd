#pragma once

// The first weights of a model that is more, or less, than the pretrained one that it starts from.

#include <cstdint>
#include <vector>

#include "models/pretrained.h"

namespace plait {

// The names of those `parameters` that the pretrained model has no weights for.
std::vector<std::string> new_parameters(const Pretrained& pretrained,
                                        const std::vector<ModelType>& families,
                                        const std::vector<Parameter>& parameters);

// Weights for `parameters`, which are those of a model with `vocab` ids after its schedule.
// Those that the pretrained model has are read, and grow or shrink with the vocabulary. A head that
// is no longer tied starts as the embedding. The others start
// fresh from `seed`. `reporter` hears what is fresh and what is left out. Refuses a tensor that the
// pretrained model should have and lacks, and a parameter whose shape has changed.
StoredWeights open_starting_weights(const Pretrained& pretrained,
                                    const std::vector<ModelType>& families,
                                    const std::vector<Parameter>& parameters, int vocab,
                                    std::uint64_t seed, const Reporter& reporter);

}  // namespace plait
