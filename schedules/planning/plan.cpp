#include "schedules/planning/plan.h"

#include <numeric>
#include <set>

#include "core/mapped.h"
#include "parallel/pipeline/orders.h"
#include "schedules/planning/costs.h"
#include "schedules/planning/fit.h"

namespace plait {
namespace {

// Micro-batches times stages: what bounds the time and memory of a simulation.
constexpr int most_timed_passes = 1 << 13;
constexpr int most_proved_passes = 1 << 18;

// A multiple of twice the pipeline's size.
int affordable_micro_batches(const Layout& layout, int passes) {
  const int unit = 2 * layout.pipeline;
  return unit * std::max(2, passes / layout.stages() / unit);
}

// The elements that a rank holds of each of its parameters.
std::vector<Index> shard_sizes(const Graph& graph, const std::set<ValueId>& parameters,
                               const MeshRank& here) {
  std::vector<Index> sizes;
  for (const ValueId id : parameters) {
    Index& size = sizes.emplace_back();
    for (const Region& region : regions_of(graph, graph.values[id], here)) size += region.size();
  }
  return sizes;
}

std::vector<RankClass> classes_of(const Graph& graph, const Layout& layout) {
  std::vector<std::set<ValueId>> parameters(layout.pipeline);
  for (const Node& node : graph.nodes) {
    for (const ValueId id : node.inputs) {
      if (graph.is_parameter(id)) parameters[node.stage % layout.pipeline].insert(id);
    }
  }
  std::vector<RankClass> classes;
  for (int pipeline = 0; pipeline < layout.pipeline; ++pipeline) {
    std::map<std::vector<Index>, std::size_t> by_sizes;
    for (int tensor = 0; tensor < layout.tensor; ++tensor) {
      const std::vector<Index> sizes =
          shard_sizes(graph, parameters[pipeline], layout.at(0).moved(tensor_axis, tensor));
      const auto [found, is_new] = by_sizes.emplace(sizes, classes.size());
      if (is_new) classes.push_back({pipeline, {}, std::reduce(sizes.begin(), sizes.end())});
      classes[found->second].tensor.push_back(tensor);
    }
  }
  return classes;
}

struct PipelineTimes {
  double passes_s = 0;  // Until the last pass ends.
  double busy_s = 0;    // The mean over the ranks.
  double step_s = 0;
};

// No rank updates before all have the gradient's norm.
PipelineTimes pipeline_times(const Plan& plan, int micro_batches) {
  const Timeline timeline = timeline_of(plan, micro_batches);
  PipelineTimes times;
  double update_s = 0;
  for (const RankClass& rank : plan.ranks) {
    const double end = timeline[rank.pipeline].back().end;
    times.passes_s = std::max(times.passes_s, end);
    times.step_s = std::max(times.step_s, end + rank.cost.closing_s);
    update_s = std::max(update_s, rank.cost.update_s);
  }
  times.step_s += update_s;
  times.busy_s = times.passes_s / (1 + idle_ratio(timeline));
  return times;
}

// Once the pipeline is full, each further micro-batch adds the same time.
PipelineTimes estimate_step(const Plan& plan) {
  const int all = plan.workload.micro_batches();
  const int many = affordable_micro_batches(plan.workload.layout.simplified(), most_timed_passes);
  if (all <= many) return pipeline_times(plan, all);
  const PipelineTimes full = pipeline_times(plan, many);
  const PipelineTimes half = pipeline_times(plan, many / 2);
  const auto extended = [&](double PipelineTimes::* time) {
    return full.*time + (full.*time - half.*time) * 2 * (all - many) / many;
  };
  return {extended(&PipelineTimes::passes_s), extended(&PipelineTimes::busy_s),
          extended(&PipelineTimes::step_s)};
}

}  // namespace

Index Plan::peak_memory_bytes() const {
  Index peak = 0;
  for (const RankClass& rank : ranks) peak = std::max(peak, rank.cost.memory.total());
  return peak;
}

Index Plan::offloaded_bytes() const {
  Index most = 0;
  for (const RankClass& rank : ranks) most = std::max(most, rank.cost.memory.offloaded);
  return most;
}

Index Plan::host_memory_bytes(const Machine& machine, bool saves_in_background) const {
  Index most = 0;
  for (const RankClass& rank : ranks) {
    const RankMemory& memory = rank.cost.memory;
    const Index running =
        machine.hardware == Hardware::cpu ? memory.total() : memory.other + memory.offloaded;
    most = std::max(most, running + (saves_in_background ? rank.cost.saved_bytes : 0));
  }
  return most;
}

Dispatch Plan::dispatch() const { return fastest_dispatch(*graph, workload).first; }

double Plan::tokens_per_s() const {
  return Index{workload.global_batch} * workload.sequence / step_s;
}

double Plan::tflops() const {
  return tokens_per_s() * training_flops_per_token(*graph, workload.sequence) /
         workload.layout.ranks() / 1e12;
}

double Plan::executed_tflops() const {
  double flops = 0;
  for (const RankClass& rank : ranks) flops += rank.cost.executed_flops * rank.tensor.size();
  return flops / workload.layout.pipeline / workload.layout.tensor / step_s / 1e12;
}

static Plan make_plan(const Workload& workload, std::shared_ptr<const Graph> graph,
                      const Machine& machine) {
  const Layout layout = workload.layout.simplified();
  Plan plan{.workload = workload,
            .graph = std::move(graph),
            .compiled_micro_batches =
                filling_micro_batches(layout, workload.micro_batches(), workload.overlaps())};
  plan.ranks = classes_of(*plan.graph, layout);
  const std::vector<int> firsts = mapped(plan.ranks, [&](const RankClass& rank) {
    return layout.at(0).moved(pipeline_axis, rank.pipeline).moved(tensor_axis, rank.tensor[0]).rank;
  });
  const std::vector<RankCost> costs =
      costs_of_ranks(*plan.graph, workload, firsts, plan.compiled_micro_batches, machine);
  for (std::size_t index = 0; index < costs.size(); ++index) plan.ranks[index].cost = costs[index];
  const PipelineTimes times = estimate_step(plan);
  plan.step_s = times.step_s;
  plan.idle_share = std::max(0.0, 1 - times.busy_s / times.passes_s);
  return plan;
}

Plan plan_to_fit(Workload workload, const Machine& machine, std::shared_ptr<const Graph> graph) {
  if (!graph) graph = std::make_shared<const Graph>(training_graph(workload));
  workload.machine = machine;
  Plan plan;
  for (const Workload& choice : choices_to_fit(workload)) {
    plan = make_plan(choice, graph, machine);
    if (plan.fits(machine)) break;
  }
  return plan;
}

// Tensor ranks meet all the time, so a pass takes as long as on the slowest.
Timeline timeline_of(const Plan& plan, int micro_batches) {
  std::map<PassKey, double> pass_s;
  double hop_s = 0;
  for (const RankClass& rank : plan.ranks) {
    for (const auto& [pass, seconds] : rank.cost.pass_s) {
      pass_s[pass] = std::max(pass_s[pass], seconds);
    }
    hop_s = std::max(hop_s, rank.cost.hop_s);
  }
  // Only a few micro-batches were compiled, which need not have woven every pair of stages.
  const auto duration = [&](const Action& action) {
    if (const auto known = pass_s.find(key_of(action)); known != pass_s.end()) return known->second;
    double apart = 0;
    for (const Action& pass : action.passes()) apart += pass_s.at(key_of(pass));
    return apart;
  };
  const Workload& workload = plan.workload;
  return simulate(training_order(workload.layout.simplified(), micro_batches, workload.overlaps()),
                  duration, hop_s);
}

int prove_free_of_deadlock(const Workload& workload) {
  const Layout layout = workload.layout.simplified();
  if (layout.pipeline == 1) return workload.micro_batches();
  const int proved =
      std::min(workload.micro_batches(), affordable_micro_batches(layout, most_proved_passes));
  with_transfers(training_order(layout, proved, workload.overlaps()));
  return proved;
}

}  // namespace plait
