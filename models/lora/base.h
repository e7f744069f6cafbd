#pragma once

// The frozen weights under adapters.

#include <cstdint>
#include <functional>
#include <vector>

#include "models/origin.h"

namespace plait {

// Share `part` out of `parts` of a hash of all the parameters' names and values. The shares add up
// to the hash, so that ranks can divide the reading. Calls `progress` now and then.
std::uint64_t base_hash(const std::vector<Parameter>& parameters, const ParameterReader& read,
                        int part = 0, int parts = 1, const std::function<void()>& progress = {});

// Refuses adapters that record another hash for their base's weights.
void require_base(const ModelOrigin& origin, std::uint64_t hash);

// Every parameter of the adapted model. Those that the adapters do not store are the base's, or if
// only LoRA has them, fresh from `seed`.
ParameterReader adapted(ParameterReader base, const AdapterWeights& adapters, std::uint64_t seed);

// The weights that `adapted` gives, with the added rows in their tables, and with scale * B A added
// where there is an adapter.
ParameterReader merged(ParameterReader adapted, AdapterWeights adapters,
                       const LoraSettings& settings);

}  // namespace plait
