#pragma once

// Moves a program's state to and from the host by global name and region, a few megabytes at a
// time. This is all that weights files and checkpoints see of a layout.

#include <cstdint>
#include <functional>
#include <span>

#include "core/parameter.h"
#include "parallel/runtime/executor.h"

namespace plait {

// Collective. Fills this rank's shards from `reader`. Frozen parameters have only weights. Fresh
// weights are drawn by the device itself, and those in nf4 are quantized as they are read.
void load_state(Executor& executor, StateKind kind, const ParameterReader& reader);

enum class Copies { primary, all };

using StateVisitor =
    std::function<void(const Parameter& parameter, const Region& region, std::span<const float>)>;

// Shows `visit` what this rank holds, but for weights in nf4. Over all ranks, the primary copies
// cover each element once.
void visit_state(Executor& executor, StateKind kind, const StateVisitor& visit,
                 Copies copies = Copies::primary);

// Collective. Of all that a checkpoint stores of the model: the weights, the optimizer's slots
// and its count of `updates`. Elements count by their global name and place, so no layout changes
// it.
std::uint64_t hash_state(Executor& executor, Index updates);

}  // namespace plait
