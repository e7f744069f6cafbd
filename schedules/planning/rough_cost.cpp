#include "schedules/planning/rough_cost.h"

#include <algorithm>
#include <cmath>

#include "schedules/planning/costs.h"

namespace plait {
namespace {

double passes_seconds(const RankCost& cost) {
  double sum = 0;
  for (const auto& [pass, seconds] : cost.pass_s) sum += seconds;
  return sum;
}

// The time that filling and draining the pipeline costs, in micro-batches.
double bubble_of(const Layout& layout) {
  return (layout.pipeline - 1.0) / (layout.order == PipelineOrder::zero_bubble ? 3 : layout.chunks);
}

// The micro-batches whose activations the first pipeline rank holds at once.
double in_flight(const Layout& layout, double micro_batches) {
  if (layout.order == PipelineOrder::gpipe && layout.pipeline > 1) return micro_batches;
  const double ahead = layout.chunks > 1 ? (layout.pipeline - 1.0) / layout.chunks : 0;
  return std::min(micro_batches, layout.pipeline + ahead);
}

// Zero-bubble keeps what the weights' gradients need until their late pass, recomputed or not.
double activation_bytes(const Candidate& candidate, double micro_batches, Index keeping,
                        Index recomputing) {
  const Layout layout = candidate.layout.simplified();
  const bool defers = layout.pipeline > 1 && layout.order == PipelineOrder::zero_bubble;
  // About half of a recomputing pass's peak is the block at work, which a rank has only once.
  const double at_work = recomputing / 2.0;
  const double kept = std::lerp(keeping - at_work, at_work, defers ? 0 : candidate.recompute);
  return at_work + kept * in_flight(layout, micro_batches) / layout.pipeline;
}

}  // namespace

std::shared_ptr<const Graph> GraphCache::graph_of(const Candidate& candidate) {
  const Layout layout = candidate.layout.simplified();
  auto& graph = graphs_[{layout.tensor, layout.context, layout.expert, layout.stages(),
                         candidate.grain, candidate.sequence_parallel, candidate.recompute}];
  if (!graph) {
    graph = std::make_shared<const Graph>(training_graph(with_candidate(workload_, candidate)));
  }
  return graph;
}

const RankCost& RoughCostModel::one_micro_batch(Candidate candidate, double recompute) {
  const std::tuple key(candidate.layout.tensor, candidate.layout.context,
                       candidate.sequence_parallel, recompute, candidate.micro_batch);
  if (const auto known = known_.find(key); known != known_.end()) return known->second;
  candidate.layout = {.tensor = candidate.layout.tensor, .context = candidate.layout.context};
  candidate.grain = space_.workload.options.grain;
  candidate.recompute = recompute;
  candidate.offload = false;
  const Workload workload = with_micro_batches(with_candidate(space_.workload, candidate), 1);
  if (known_.empty()) weigh_parameters(*(graph_ = graphs_.graph_of(candidate)));
  return known_[key] = costs_of_ranks(*graphs_.graph_of(candidate), workload, {0}, 1, machine_)[0];
}

void RoughCostModel::weigh_parameters(const Graph& graph) {
  double all = 0;
  double of_experts = 0;
  Index largest = 0;
  for (const Parameter& parameter : graph.parameters) {
    all += parameter.size();
    of_experts += parameter.experts > 0 ? parameter.size() : 0;
    largest = std::max(largest, parameter.experts > 0 ? 0 : parameter.size());
  }
  experts_share_ = of_experts / all;
  embedding_share_ = largest / all;
}

// The experts' dispatch and combine, forward and backward.
double RoughCostModel::expert_exchange_s(const Candidate& candidate) const {
  Workload workload = with_candidate(space_.workload, candidate);
  workload.machine = machine_;
  return 4 * fastest_dispatch(*graph_, workload).second;
}

RoughCost RoughCostModel::estimate(const Candidate& candidate) {
  const Layout layout = candidate.layout.simplified();
  const RankCost& keeping = one_micro_batch(candidate, 0);
  const RankCost& recomputing = one_micro_batch(candidate, 1);
  const RankMemory& whole = keeping.memory;
  const int micro_batches = space_.workload.global_batch / layout.data / candidate.micro_batch;
  // The busiest pipeline rank's share of the model.
  const double share = 1.0 * divide_up(space_.model.layers, layout.pipeline) / space_.model.layers;
  // What a rank computes with, and what it keeps of a part of the state that ZeRO shards from
  // `stage`.
  const double used = 1 - experts_share_ + experts_share_ / layout.expert;
  const auto kept = [&](int stage) {
    return layout.zero >= stage ? 1.0 / layout.replicas() : used;
  };

  const double of_optimizer = whole.optimizer * kept(1);
  const double offloading_s = candidate.offload ? of_optimizer / machine_.host_link.bytes_per_s : 0;
  const double state =
      (candidate.offload ? 0 : of_optimizer) + whole.gradients * kept(2) + whole.weights * kept(3);
  // The first stage has the embedding beside its blocks, and the last the head.
  const double of_state =
      layout.pipeline == 1 ? 1 : embedding_share_ + (1 - 2 * embedding_share_) / layout.pipeline;
  // ZeRO works on two blocks' whole gradients, and at stage 3 on their whole weights too.
  const double buckets =
      2 * used / space_.model.layers *
      ((layout.zero >= 2 ? whole.gradients : 0) + (layout.zero == 3 ? whole.weights : 0));
  const double activations =
      activation_bytes(candidate, micro_batches, whole.activations, recomputing.memory.activations);

  const Route data(data_axis, layout.replicas(), layout, machine_);
  const auto exchange_s = [&](Index bytes) {
    const Tensor floats = Tensor::at(nullptr, DType::f32, 1, share * used * bytes / sizeof(float));
    return data.seconds({Transfer::Kind::reduce_scatter, floats});
  };
  const double reduce_s = exchange_s(whole.gradients);
  const double gather_s = exchange_s(whole.weights);
  const double computing_s = share * (std::lerp(passes_seconds(keeping),
                                                passes_seconds(recomputing), candidate.recompute) +
                                      expert_exchange_s(candidate));
  const double sending_s =
      (layout.zero >= 2 ? reduce_s : 0) + (layout.zero == 3 ? 2 * gather_s : 0);
  const double micro_batch_s = machine_.hardware == Hardware::cpu
                                   ? computing_s + sending_s
                                   : std::max(computing_s, sending_s) + sending_s / 10;
  const double once_s[] = {2 * reduce_s, reduce_s + gather_s, gather_s, 0};  // By ZeRO stage.

  return {.step_s = (micro_batches + bubble_of(layout)) * micro_batch_s + once_s[layout.zero] +
                    share * (keeping.update_s * kept(1) + offloading_s),
          .memory_bytes = of_state * state + buckets + activations};
}

}  // namespace plait
