#include "schedules/planning/fit.h"

#include <algorithm>

#include "core/error.h"
#include "core/units.h"
#include "parallel/pipeline/orders.h"
#include "parallel/program/program.h"
#include "parallel/ranks/tree.h"
#include "schedules/planning/costs.h"

namespace plait {
namespace {

// A step's time, in units of one token's. Each micro-batch has a fixed cost, for reading all the
// weights and for launches, and more under ZeRO-2 and 3, which communicate for each.
double relative_step_time(const Workload& workload) {
  const Layout& layout = workload.layout;
  const bool communicates = layout.replicas() > 1 && layout.zero >= 2;
  const double fixed =
      (workload.machine.hardware == Hardware::cpu ? 32 : 1024) * (communicates ? 4 : 1);
  const double bubble = (layout.pipeline - 1.0) / layout.chunks;
  return (workload.micro_batches() + bubble) *
         (fixed + static_cast<double>(workload.micro_batch) * workload.sequence / layout.context);
}

// A CPU does the work of a transfer itself, unless a network does it.
bool overlap_pays(const Workload& workload) {
  const Layout& layout = workload.layout;
  if (workload.machine.hardware == Hardware::accelerator) return layout.transfers_in_passes();
  return std::ranges::any_of(std::array{tensor_axis, context_axis, expert_axis}, [&](Axis axis) {
    return Route(axis, layout.mesh().sizes[axis], layout, workload.machine).crosses_hosts();
  });
}

// Collective. What the first rank that is short of memory has to say, if there is one.
std::string find_shortage(const Program& program, const Device& device, ProcessGroup& world) {
  std::string mine;
  if (const Index available = device.available_memory(); program.memory_bytes > available) {
    using enum Allocation::Kind;
    const Index state =
        memory_of(program, weights) + memory_of(program, gradients) + memory_of(program, optimizer);
    mine = fmt::format(
        "not enough memory: rank {} needs {} ({} for the model's state and {} for activations), "
        "but its share of the {}'s memory is {}.",
        world.rank(), format_bytes(program.memory_bytes), format_bytes(state),
        format_bytes(program.memory_bytes - state), device.capabilities().name,
        format_bytes(available));
  }
  return first_text(world, std::move(mine));
}

// Collective. No micro-batch changes this.
void require_host_memory(const Program& program, const Device& device, ProcessGroup& world) {
  const Index needed = memory_of(program, Allocation::Kind::offloaded);
  const Index available = device.available_host_memory();
  const std::string shortage = first_text(
      world, needed <= available
                 ? ""
                 : fmt::format("rank {} needs {} of its host's memory, but its share is {}",
                               world.rank(), format_bytes(needed), format_bytes(available)));
  if (shortage.empty()) return;
  refuse(
      "not enough memory: for optimizer.offload, {}. Divide the state among the data ranks with "
      "parallel.data.zero=1, use more hosts, or train adapters with lora.rank.",
      shortage);
}

// The keys that would shrink the model's state, and that the workload has not set yet.
std::string smaller_states(const Workload& workload, const Device& device) {
  if (!workload.lora.adapters.empty()) {
    return workload.lora.quantized.empty() ? ", or hold the base in 4 bits with lora.quantize=nf4"
                                           : "";
  }
  const bool can_offload = !workload.optimizer.offload && !device.capabilities().host_memory;
  return fmt::format("{}, or train adapters with lora.rank",
                     can_offload ? ", or set optimizer.offload" : "");
}

}  // namespace

std::vector<int> micro_batch_choices(const Workload& workload) {
  if (!workload.auto_micro_batch) return {workload.micro_batch};
  constexpr double about_as_fast = 1.03;
  const int share = divide_up(workload.global_batch, workload.layout.data);
  std::vector<int> sizes;
  std::vector<double> times;
  Workload trial = workload;
  for (int size = 1; size <= std::max(1, share / workload.layout.pipeline); ++size) {
    if (share % size != 0) continue;
    trial.micro_batch = size;
    sizes.push_back(size);
    times.push_back(relative_step_time(trial));
  }
  const double limit = about_as_fast * std::ranges::min(times);
  const auto first_fast = std::ranges::find_if(times, [&](double time) { return time <= limit; });
  sizes.resize(first_fast - times.begin() + 1);
  return {sizes.rbegin(), sizes.rend()};
}

std::vector<Workload> choices_to_fit(const Workload& workload) {
  std::vector<bool> overlaps = {workload.overlap.value_or(false)};
  if (!workload.overlap && overlap_pays(workload)) overlaps = {true, false};
  std::vector<Workload> choices;
  for (const int micro_batch : micro_batch_choices(workload)) {
    for (const bool overlap : overlaps) {
      Workload& choice = choices.emplace_back(workload);
      choice.micro_batch = micro_batch;
      choice.overlap = overlap;
    }
  }
  return choices;
}

Program compile_to_fit(const Compiler& compile, Workload& workload, const Device& device,
                       ProcessGroup& world) {
  std::string shortage;
  for (const Workload& choice : choices_to_fit(workload)) {
    workload = choice;
    // A few micro-batches show a shortage before all of them have been planned.
    const int few = filling_micro_batches(workload.layout.simplified(), workload.micro_batches(),
                                          workload.overlaps());
    if (few < workload.micro_batches()) {
      shortage =
          find_shortage(compile(with_micro_batches(workload, few), world.rank()), device, world);
      if (!shortage.empty()) continue;
    }
    Program program = compile(workload, world.rank());
    shortage = find_shortage(program, device, world);
    if (!shortage.empty()) continue;
    require_host_memory(program, device, world);
    return program;
  }
  refuse(
      "{} For the state, raise parallel.data.zero or use more pipeline, tensor or expert ranks{}. "
      "For the activations, {}raise parallel.recompute or parallel.context.size, or lower "
      "data.seq_len.",
      shortage, smaller_states(workload, device),
      workload.micro_batch > 1 ? "lower train.micro_batch, " : "");
}

void require_memory(const Program& program, const Device& device, ProcessGroup& world,
                    std::string_view remedy) {
  const std::string shortage = find_shortage(program, device, world);
  if (!shortage.empty()) refuse("{} {}", shortage, remedy);
}

}  // namespace plait
