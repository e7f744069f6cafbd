// NCCL runs a rank's transfers in the order in which they start, and each may block until its peers
// start theirs. MPI is more lenient, so this plays the programs under the strict rule.

#include <algorithm>
#include <deque>
#include <map>

#include <gtest/gtest.h>

#include "core/mapped.h"
#include "tests/layouts/draws.h"

namespace plait::testing {
namespace {

// Whether every rank gets through its transfers.
bool ends_if_each_blocks(const std::vector<Program>& programs) {
  std::vector<std::deque<StartTransfer>> queues;
  for (const Program& program : programs) {
    const std::vector<Instruction>& routine = program[Routine::gradients];
    const Loop& loop = program.loop(Routine::gradients);
    std::vector<Range> runs(loop.turns, loop.body);
    runs.insert(runs.begin(), {0, loop.body.begin});
    runs.push_back({loop.body.end, std::ssize(routine)});
    queues.emplace_back();
    for (const Range run : runs) {
      for (Index index = run.begin; index < run.end; ++index) {
        if (const auto* start = std::get_if<StartTransfer>(&routine[index]))
          queues.back().push_back(*start);
      }
    }
  }
  const auto advance = [&](std::size_t rank) {
    if (queues[rank].empty()) return false;
    const StartTransfer own = queues[rank].front();
    std::vector<std::size_t> members;
    for (std::size_t other = 0; other < programs.size(); ++other) {
      if (programs[other].groups[own.group].color == programs[rank].groups[own.group].color)
        members.push_back(other);
    }
    if (own.transfer.kind == Transfer::Kind::receive) return false;
    const auto is_there = [&](std::size_t other) {
      if (queues[other].empty() || queues[other].front().group != own.group) return false;
      const Transfer& theirs = queues[other].front().transfer;
      if (own.transfer.peer < 0) return theirs.kind == own.transfer.kind;
      return theirs.kind == Transfer::Kind::receive && members[theirs.peer] == rank;
    };
    std::vector waited = own.transfer.peer < 0 ? members : std::vector{members[own.transfer.peer]};
    if (!std::ranges::all_of(waited, is_there)) return false;
    if (own.transfer.peer >= 0) waited.push_back(rank);
    for (const std::size_t other : waited) queues[other].pop_front();
    return true;
  };
  for (bool moved = true; std::exchange(moved, false);) {
    for (std::size_t rank = 0; rank < programs.size(); ++rank) moved |= advance(rank);
  }
  return std::ranges::all_of(queues, [](const auto& queue) { return queue.empty(); });
}

// Each rank checks its own draws, and starts no transfer.
TEST(TransferOrder, WovenProgramsEndEvenIfEachTransferBlocks) {
  for (int draw = world().rank(); draw < draws(64); draw += world().size()) {
    Dice dice(draw);
    const bool exact = draw / 2 % 2 == 1;
    const Layout layout = (draw % 2 == 0 ? draw_sparse_layout : draw_layout)(dice, exact ? 3 : 4);
    ModelRequest request = draw_model(dice, layout);
    request["mlp_hidden"] = dice.from(25, 90);
    Trial trial =
        on_layout(make_trial(request, layout.data * dice.from(2, 9), exact ? 600 : 11), layout, 1);
    trial = draw_transfers(draw, draw_recipe(draw, draw_fine_tuning(draw, trial), request));
    Workload& workload = trial.workload;
    workload.overlap = true;
    workload.summation.is_exact = exact;
    workload.tuning.loss_rows = exact ? 100 : 3;
    workload.options = {.attention = {.flash = dice.flip()},
                        .grain = dice.pick({1, 8}),
                        .between_blocks = dice.pick({Sync::replicated, Sync::sequence}),
                        .recompute = dice.pick({0.0, 0.5, 1.0})};
    const Graph graph = training_graph(workload);
    EXPECT_TRUE(ends_if_each_blocks(tabulated(layout.ranks(), training_compiler(graph, workload))))
        << "draw " << draw << ": " << describe(workload);
  }
}

TEST(TransferOrder, TwoThatAreSwappedOnOneRankAreFound) {
  const Trial trial =
      on_layout(make_trial(small_model("llama", 0), 2), {.data = 2, .tensor = 2}, 1);
  const Graph graph = training_graph(trial.workload);
  std::vector programs = tabulated(4, training_compiler(graph, trial.workload));
  EXPECT_TRUE(ends_if_each_blocks(programs));
  std::map<int, StartTransfer*> firsts;
  for (Instruction& instruction : programs[0][Routine::gradients]) {
    if (auto* start = std::get_if<StartTransfer>(&instruction)) firsts.emplace(start->group, start);
  }
  std::swap(*firsts.at(tensor_axis), *firsts.at(data_axis));
  EXPECT_FALSE(ends_if_each_blocks(programs));
}

}  // namespace
}  // namespace plait::testing
