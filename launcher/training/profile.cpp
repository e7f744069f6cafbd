#include "launcher/training/profile.h"

#include <algorithm>

#include <fmt/ranges.h>

#include "core/clock.h"

namespace plait {
namespace {

constexpr Index traced_steps = 3;

std::string label_of(const Instruction& instruction, const Program& program) {
  if (const auto* start = std::get_if<StartTransfer>(&instruction)) {
    return fmt::format("wait: {} {}", program.groups[start->group].name,
                       name_of(start->transfer.kind));
  }
  const auto& kernel = std::get<Kernel>(instruction);
  const kernel::Matmul* product = matmul_in(kernel);
  if (product == nullptr || product->transpose_b) return std::string(name_of(kernel));
  return product->transpose_a ? "matmul (weight gradient)" : "matmul (input gradient)";
}

}  // namespace

Profile::Profile(Executor& executor) : executor_(executor) {
  executor.group(world_group).exchange("");
  epoch_ = seconds_now();
}

void Profile::begin_step() {
  executor_.observe(
      [this](const Instruction& what, double start, double end) { add(what, start, end); });
}

void Profile::end_step(double seconds) {
  executor_.observe({});
  ++steps_;
  seconds_ += seconds;
}

void Profile::add(const Instruction& instruction, double start, double end) {
  const std::string label = label_of(instruction, executor_.program());
  Total& total = totals_[label];
  ++total.calls;
  total.seconds += end - start;
  if (const auto* kernel = std::get_if<Kernel>(&instruction)) {
    total.flops += executed_flops(*kernel);
  }
  if (steps_ >= traced_steps) return;
  events_ += fmt::format(R"(,{}{{"name":"{}","ph":"X","pid":{},"tid":0,"ts":{:.1f},"dur":{:.1f}}})",
                         '\n', label, executor_.group(world_group).rank(), (start - epoch_) * 1e6,
                         (end - start) * 1e6);
}

std::string Profile::table() const {
  if (steps_ == 0) return "No profile: it leaves the first step out. Run at least two.\n";
  std::vector<std::pair<std::string, Total>> rows(totals_.begin(), totals_.end());
  std::ranges::sort(rows, std::greater(), [](const auto& row) { return row.second.seconds; });
  Total all;
  for (const auto& [label, total] : rows) {
    all = {all.calls + total.calls, all.seconds + total.seconds, all.flops + total.flops};
  }
  rows.push_back({"outside the program", {.seconds = seconds_ - all.seconds}});
  rows.push_back({"whole step", {all.calls, seconds_, all.flops}});

  std::string text = fmt::format("Rank {}, mean of {} steps:\n{:<32}{:>7}{:>11}{:>8}{:>10}\n",
                                 executor_.group(world_group).rank(), steps_, "", "calls", "ms",
                                 "share", "GFLOP/s");
  for (const auto& [label, total] : rows) {
    text += fmt::format(
        "{:<32}{:>7}{:>11.2f}{:>7.1f}%{}\n", label, total.calls / steps_,
        1e3 * total.seconds / steps_, 100 * total.seconds / seconds_,
        total.flops > 0 ? fmt::format("{:>10.1f}", total.flops / total.seconds / 1e9) : "");
  }
  return text;
}

std::string Profile::trace() const {
  ProcessGroup& world = executor_.group(world_group);
  const std::string mine =
      fmt::format(R"({{"name":"process_name","ph":"M","pid":{0},"args":{{"name":"rank {0}"}}}}{1})",
                  world.rank(), events_);
  return fmt::format("[{}]\n", fmt::join(world.exchange(mine), ",\n"));
}

}  // namespace plait
