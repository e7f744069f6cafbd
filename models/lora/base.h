#pragma once

// The frozen weights under adapters.

#include <cstdint>
#include <functional>
#include <vector>

#include "models/lora/stored_lora.h"

namespace plait {

// Share `part` out of `parts` of a hash of all the parameters' names and values. The shares add up
// to the hash, so that ranks can divide the reading. Calls `progress` now and then.
std::uint64_t base_hash(const std::vector<Parameter>& parameters, const ParameterReader& read,
                        int part = 0, int parts = 1, const std::function<void()>& progress = {});

// Refuses unless the adapters were trained on weights with this hash, if they know.
void require_base(const AdaptedSource& source, std::uint64_t hash);

// The base's weights, each with scale * B A added where it has an adapter.
ParameterReader merged(ParameterReader base, AdapterWeights adapters, const LoraSettings& settings);

}  // namespace plait
