#include "schedules/planning/costs.h"

#include <algorithm>
#include <cmath>

#include "core/ops/expert_exchange.h"

namespace plait {
namespace {

double touched_bytes(const Kernel& kernel) {
  // These touch only the rows of their table that the ids name.
  if (const auto* embed = std::get_if<kernel::Embed>(&kernel)) return 2.0 * embed->out.bytes();
  if (const auto* embed = std::get_if<kernel::EmbedBackward>(&kernel)) {
    return embed->out_gradient.bytes() + 2.0 * sizeof(float) * embed->out_gradient.size() +
           (embed->accumulate ? 0 : embed->table_gradient.bytes());
  }
  // An MoE kernel lists its output as updated only because it skips unused rows. It reads none.
  const bool is_routed = routing_in(kernel) != nullptr;
  double bytes = 0;
  std::vector<Tensor> seen;  // The parts of a fused kernel pass over what they share only once.
  for_each_tensor(kernel, [&](const Tensor& tensor, Access access) {
    if (access == Access::read && std::ranges::count(seen, tensor) > 0) return;
    seen.push_back(tensor);
    const bool reads_too = access == Access::update && !is_routed;
    bytes += (reads_too ? 2.0 : 1.0) * tensor.rows * tensor.first_rows(1).bytes();
  });
  return bytes;
}

double tiled_flops(const Kernel& kernel, Index tile) {
  const kernel::Matmul* product = matmul_in(kernel);
  if (product == nullptr) return executed_flops(kernel);
  // Each expert's last tile is half empty.
  if (const kernel::Routing* routing = routing_in(kernel)) {
    return executed_flops(kernel) * (1 + 0.5 * tile * routing->experts / routing->expected);
  }
  const Tensor& out = product->out;
  return executed_flops(kernel) / out.size() * round_up(out.rows, tile) *
         round_up(out.columns, tile);
}

// How much longer a product takes for its grid.
double grid_factor(const Kernel& kernel, const Machine& machine) {
  const kernel::Matmul* product = matmul_in(kernel);
  if (product == nullptr || !product->grid) return 1;
  double leaf = std::min(product->leaves.size, product->leaves.period);
  if (const kernel::Routing* routing = routing_in(kernel); routing && product->transpose_a) {
    leaf = static_cast<double>(routing->expected) / (routing->experts * routing->leaves());
  }
  return 1 + machine.leaf_terms / std::max(leaf, 1.0);
}

}  // namespace

// Routing is taken to be even.
double kernel_seconds(const Kernel& kernel, const Machine& machine) {
  Kernel filled = kernel;
  if (const kernel::Routing* routing = routing_in(kernel)) {
    if (routing->expected == 0) return machine.launch_s;
    keep_tokens(filled, routing->expected);
  }
  double flops = tiled_flops(filled, machine.tile) * grid_factor(filled, machine);
  if (std::holds_alternative<kernel::ScaledMatmul>(kernel)) flops /= machine.fp8_speedup;
  const double at_peak =
      flops / machine.flops_per_s + touched_bytes(filled) / machine.memory_bytes_per_s;
  return machine.launch_s + at_peak / machine.efficiency;
}

double sent_bytes(const Transfer& transfer, int group_size) {
  const double others = (group_size - 1.0) / group_size;
  switch (transfer.kind) {
    case Transfer::Kind::all_reduce: return 2 * others * transfer.input.bytes();
    case Transfer::Kind::all_to_all:
    case Transfer::Kind::reduce_scatter: return others * transfer.input.bytes();
    case Transfer::Kind::all_gather: return others * transfer.output.bytes();
    case Transfer::Kind::dispatch:
    case Transfer::Kind::combine:
      return (group_size - 1) * transfer.runs.expected_rows * transfer.input.first_rows(1).bytes();
    case Transfer::Kind::send: return transfer.input.bytes();
    case Transfer::Kind::receive: break;
  }
  return 0;
}

Route::Route(int group, int size, const Layout& layout, const Machine& machine)
    : machine_(machine), size_(size) {
  // How many ranks apart the group's members lie.
  const Axis nearest = group == data_axis ? context_axis : axis_of(group);
  const bool is_dense = group == world_group || group == expert_tensor_group;
  int stride = is_dense ? 1 : layout.mesh().stride(nearest);
  if (group == expert_replicas_group) stride = layout.tensor * layout.expert;
  members_per_host_ = std::clamp(machine.ranks_per_host / stride, 1, size);
  crosses_hosts_ = size > 1 && layout.ranks() > machine.ranks_per_host &&
                   machine.ranks_per_host % (stride * size) != 0;
}

double Route::seconds(const Transfer& transfer) const {
  const bool collective = transfer.peer < 0;
  Link way = machine_.link;
  if (crosses_hosts_) {
    // A ring leaves each host once, so its members there share the work among their ports.
    double ports = collective ? members_per_host_ : 1;
    // In an all-to-all, a rank's own port carries all that is for other hosts.
    if (transfer.kind == Transfer::Kind::all_to_all || transfer.is_routed()) {
      ports = (size_ - 1.0) / std::max(1, size_ - members_per_host_);
    }
    way = {std::min(way.bytes_per_s, ports * machine_.network.bytes_per_s),
           machine_.network.latency_s};
  }
  // The host must first learn the sizes from its device.
  const double sizes_s = transfer.is_routed() ? 2 * machine_.host_link.latency_s : 0;
  return sizes_s + way.latency_s * (collective ? std::log2(size_) : 1) +
         sent_bytes(transfer, size_) / (way.bytes_per_s * machine_.efficiency);
}

std::pair<Dispatch, double> fastest_dispatch(const Graph& graph, const Workload& workload) {
  const Layout& layout = workload.layout;
  const Index tokens = workload.micro_batch * divide_up(workload.sequence, layout.context);
  const Route among_experts(expert_axis, layout.expert, layout, workload.machine);
  const Route with_tensor(expert_tensor_group, layout.expert * layout.tensor, layout,
                          workload.machine);
  std::map<Dispatch, double> seconds;
  for (const Parameter& stack : graph.parameters) {
    if (stack.role != Parameter::Role::experts_up || layout.expert == 1) continue;
    const Tensor all =
        Tensor::at(nullptr, workload.precision, layout.expert * tokens, stack.columns);
    const Transfer gather = {Transfer::Kind::all_gather, {}, all};
    const double share = share_that_chooses(divide_up(stack.experts, layout.expert), stack.experts,
                                            stack.active_experts);
    if (workload.dispatch.value_or(Dispatch::gather) == Dispatch::gather) {
      seconds[Dispatch::gather] += among_experts.seconds(gather);
    }
    if (workload.dispatch.value_or(Dispatch::all_to_all) == Dispatch::all_to_all) {
      // Its rows are packed first, and its sizes take a transfer of their own.
      seconds[Dispatch::all_to_all] +=
          among_experts.seconds({.kind = Transfer::Kind::dispatch,
                                 .input = all,
                                 .runs = {.expected_rows = share * tokens}}) +
          among_experts.seconds({Transfer::Kind::all_to_all}) +
          kernel_seconds(
              kernel::Copy{all.first_rows(share * all.rows), all.first_rows(share * all.rows)},
              workload.machine);
    }
    const bool saves = layout.tensor > 1 && among_experts.crosses_hosts();
    if (workload.dispatch == Dispatch::gather_once ||
        (saves && workload.dispatch != Dispatch::all_to_all)) {
      seconds[Dispatch::gather_once] += with_tensor.seconds(gather);
    }
  }
  if (seconds.empty()) return {Dispatch::gather, 0};
  return *std::ranges::min_element(seconds, {}, [](const auto& entry) { return entry.second; });
}

}  // namespace plait
