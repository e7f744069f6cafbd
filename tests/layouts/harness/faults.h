#pragma once

// Faults to plant in a compiled program, so that tests can show that their checks fail.

#include <string_view>

#include "parallel/program/program.h"

namespace plait::testing {

// Shrinks to one element the `which`-th all-reduce of the gradients routine along an axis.
inline void drop_reduction(Program& program, std::string_view axis, int which) {
  for (Instruction& instruction : program[Routine::gradients]) {
    auto* start = std::get_if<StartTransfer>(&instruction);
    if (start == nullptr || program.groups[start->group].name != axis) continue;
    if (start->transfer.kind != Transfer::Kind::all_reduce || which-- != 0) continue;
    for (Tensor* tensor : {&start->transfer.input, &start->transfer.output}) {
      *tensor = tensor->slice({{0, 1}, {0, 1}});
    }
  }
}

// Doubles one parameter's gradient, as summing rather than averaging over two data ranks would.
inline void double_gradient(Program& program, std::string_view name) {
  std::vector<Instruction>& routine = program[Routine::gradients];
  for (const Shard& shard : program.shards) {
    if (program.parameters[shard.parameter].name != name) continue;
    routine.emplace_back(Kernel(kernel::Copy{shard.gradient, shard.gradient, true}));
  }
}

}  // namespace plait::testing
