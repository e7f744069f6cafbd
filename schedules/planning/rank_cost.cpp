#include "schedules/planning/rank_cost.h"

#include <algorithm>
#include <span>

#include "core/units.h"
#include "parallel/program/program.h"
#include "schedules/planning/costs.h"

namespace plait {
namespace {

// Plays a routine on one rank. An accelerator's transfers run beside its kernels, one at a time on
// each axis, and one each way to its host. Within its host, a CPU has to do their work itself.
class Stopwatch {
 public:
  Stopwatch(const Program& program, Routine routine, const Layout& layout, const Machine& machine)
      : instructions_(program[routine]), machine_(machine), ends_(instructions_.size()) {
    for (const Group& group : program.groups) {
      routes_.emplace_back(routes_.size(), group.size, layout, machine);
    }
  }

  // Goes on to just before the instruction `end`, and returns how long that takes.
  double run_to(Index end) {
    const double before = now_;
    for (; next_ < end; ++next_) std::visit(*this, instructions_[next_]);
    return now_ - before;
  }
  double run_to_end() { return run_to(std::ssize(instructions_)); }

  // The time that the sends along the pipeline have needed since the last call.
  double take_sending_time() { return std::exchange(sending_, 0); }

  void operator()(const Kernel& kernel) { now_ += kernel_seconds(kernel, machine_); }

  // A plan takes every token to count.
  void operator()(const KeepCounted& /*unused*/) {}

  void operator()(const StartTransfer& start) {
    double& free_at = free_at_[{start.group, start.transfer.kind == Transfer::Kind::send}];
    if (start.group == pipeline_axis) {
      sending_ += start.transfer.kind == Transfer::Kind::send ? seconds_of(start) : 0;
    } else {
      ends_[next_] = free_at = std::max(now_, free_at) + seconds_of(start);
    }
  }

  // Waiting for other stages is left to the pipeline's simulation.
  void operator()(const FinishTransfer& finish) {
    const auto& start = std::get<StartTransfer>(instructions_[finish.start]);
    const bool is_own_work =
        machine_.hardware == Hardware::cpu &&
        (start.group == pipeline_axis || !routes_[start.group].crosses_hosts());
    now_ = is_own_work ? now_ + seconds_of(start) : std::max(now_, ends_[finish.start]);
  }

 private:
  double seconds_of(const StartTransfer& start) const {
    if (start.group != host_group) return routes_[start.group].seconds(start.transfer);
    const Link& link = machine_.host_link;
    return link.latency_s + start.transfer.input.bytes() / (link.bytes_per_s * machine_.efficiency);
  }

  const std::vector<Instruction>& instructions_;
  const Machine& machine_;
  std::vector<Route> routes_;                       // By group.
  std::map<std::pair<int, bool>, double> free_at_;  // By group, and whether it sends.
  std::vector<double> ends_;                        // By the instruction that starts a transfer.
  Index next_ = 0;
  double now_ = 0;
  double sending_ = 0;
};

void add_times(RankCost& cost, const Program& program, const Layout& layout,
               const Machine& machine) {
  std::map<PassKey, int> counts;
  Stopwatch watch(program, Routine::gradients, layout, machine);
  for (const auto& [action, instructions] : program.actions) {
    cost.closing_s += watch.run_to(instructions.begin);
    const double seconds = watch.run_to(instructions.end);
    if (action.computes()) {
      double& mean = cost.pass_s[key_of(action)];
      mean += (seconds - mean) / ++counts[key_of(action)];
    }
    cost.hop_s = std::max(cost.hop_s, watch.take_sending_time());
  }
  cost.closing_s += watch.run_to_end();
  cost.update_s = Stopwatch(program, Routine::update, layout, machine).run_to_end();
}

// Every micro-batch but the last does what the first does.
void add_traffic_and_flops(RankCost& cost, const Program& program, Index left_out) {
  const auto add = [&](std::span<const Instruction> instructions, double times) {
    for (const Instruction& instruction : instructions) {
      if (const auto* kernel = std::get_if<Kernel>(&instruction)) {
        cost.executed_flops += times * executed_flops(*kernel);
      }
      const auto* start = std::get_if<StartTransfer>(&instruction);
      if (start != nullptr && start->group != world_group && start->group != host_group) {
        cost.sent_bytes[axis_of(start->group)] +=
            times * sent_bytes(start->transfer, program.groups[start->group].size);
      }
    }
  };
  const std::span<const Instruction> gradients = program[Routine::gradients];
  add(gradients, 1);
  add(program[Routine::update], 1);
  const auto instructions_of = [&](const ActionSpan& span) {
    return gradients.subspan(span.instructions.begin, span.instructions.size());
  };
  for (const ActionSpan& span : program.actions) {
    if (span.action.micro_batch > 0) continue;
    add(instructions_of(span), left_out);
    if (!span.action.is_woven()) continue;
    // That forward pass is a later micro-batch's. The first's is never woven.
    const Action first = {Action::Kind::forward, span.action.forward_stage};
    add(instructions_of(*std::ranges::find(program.actions, first, &ActionSpan::action)),
        -left_out);
  }
}

// The program's own lists. They count on a CPU, whose device memory is the process's.
Index listing_bytes(const Program& program) {
  Index bytes = program.buffers.size() * sizeof(Allocation);
  for (const auto& routine : program.routines) bytes += routine.size() * sizeof(Instruction);
  return bytes;
}

Index saved_bytes_of(const Program& program, const Graph& graph) {
  Index values = 0;
  for (const Shard& shard : program.shards) {
    if (!shard.primary || !graph.parameters[shard.parameter].storage.is_saved) continue;
    values += shard.region.size() * (1 + std::ssize(shard.slots));
  }
  return bytes_for(values, sizeof(float));
}

RankMemory rank_memory(const Program& program, Index compiled, Index left_out, bool lists_all,
                       const Machine& machine) {
  using enum Allocation::Kind;
  const bool is_cpu = machine.hardware == Hardware::cpu;
  const Index listing = is_cpu ? listing_bytes(program) : 0;
  const Index fed = memory_of(program, feeds) * (is_cpu ? 2 : 1);
  const Index growing = fed + (lists_all ? listing : 0);
  return {.weights = memory_of(program, weights),
          .gradients = memory_of(program, gradients),
          .optimizer = memory_of(program, optimizer),
          .activations = memory_of(program, scratch),
          .other = machine.runtime_bytes + fed + listing + growing / compiled * left_out,
          .offloaded = memory_of(program, offloaded)};
}

}  // namespace

std::vector<RankCost> costs_of_ranks(const Graph& graph, const Workload& workload,
                                     const std::vector<int>& ranks, int compiled_micro_batches,
                                     const Machine& machine) {
  const Layout layout = workload.layout.simplified();
  const int compiled = std::min(compiled_micro_batches, workload.micro_batches());
  const Index left_out = workload.micro_batches() - compiled;
  const auto compile = training_compiler(graph, with_micro_batches(workload, compiled));
  // Under gpipe, each further micro-batch adds its activations, and its instructions.
  const int half = layout.order == PipelineOrder::gpipe && left_out > 0 ? compiled / 2 : 0;
  const auto compile_half =
      half > 0 ? training_compiler(graph, with_micro_batches(workload, half)) : nullptr;

  std::vector<RankCost> costs;
  for (const int rank : ranks) {
    const Program program = compile(rank);
    RankCost& cost =
        costs.emplace_back(RankCost{rank_memory(program, compiled, left_out, half > 0, machine),
                                    saved_bytes_of(program, graph)});
    if (half > 0) {
      Index& activations = cost.memory.activations;
      const Index growth = activations - memory_of(compile_half(rank), Allocation::Kind::scratch);
      activations += bytes_for(left_out, growth / (compiled - half));
    }
    const Index repeated = program.loop(Routine::gradients).repeated_micro_batches();
    add_traffic_and_flops(cost, program, left_out + repeated);
    add_times(cost, program, layout, machine);
  }
  return costs;
}

}  // namespace plait
