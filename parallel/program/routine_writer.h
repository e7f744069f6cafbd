#pragma once

#include <optional>
#include <vector>

#include "parallel/program/program.h"

namespace plait {

// Appends to one routine of a program.
class RoutineWriter {
 public:
  // What is to be finished later. Empty for a transfer within a group of one.
  using Pending = std::optional<FinishTransfer>;

  RoutineWriter(Program& program, Routine routine)
      : program_(program), instructions_(program[routine]), loop_(program.loop(routine)) {}

  Program& program() { return program_; }
  Index written() const { return std::ssize(instructions_); }

  // Skips a kernel that has no rows. In the exact mode, points its grids at the overflow flag.
  void run(Kernel kernel);
  void keep(const KeepCounted& counted) { instructions_.emplace_back(counted); }
  // In a group of one rank, the transfer must be in place.
  Pending start(int group, const Transfer& transfer);
  void finish(const Pending& pending);
  void run(int group, const Transfer& transfer) { finish(start(group, transfer)); }
  // Sums `x` in place.
  void sum(int group, const Tensor& x) { run(group, {Transfer::Kind::all_reduce, x, x}); }

  // Makes `body` a loop. What has been written since must be one more turn of it, which stays, and
  // shows what a turn leaves to the next. The buffers before `buffer_count` existed before that.
  void repeat(Range body, BufferId buffer_count, int turns, int micro_batches);

 private:
  Program& program_;
  std::vector<Instruction>& instructions_;
  Loop& loop_;
};

}  // namespace plait
