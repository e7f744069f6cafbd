#include <cmath>
#include <set>

#include <fmt/ranges.h>

#include "core/mapped.h"
#include "core/units.h"
#include "launcher/config/keys.h"
#include "launcher/planning/output.h"
#include "launcher/run/console.h"
#include "schedules/planning/costs.h"

namespace plait {
namespace {

using Row = std::vector<std::string>;

// The first `left` columns are aligned to the left, and the others to the right.
std::string table(const std::vector<Row>& rows, std::size_t left) {
  std::vector<std::size_t> widths(rows.front().size());
  for (const Row& row : rows) {
    for (std::size_t i = 0; i < row.size(); ++i) widths[i] = std::max(widths[i], row[i].size());
  }
  std::string text;
  for (const Row& row : rows) {
    for (std::size_t i = 0; i < row.size(); ++i) {
      text += i < left ? fmt::format("  {:<{}}", row[i], widths[i])
                       : fmt::format("  {:>{}}", row[i], widths[i]);
    }
    text.erase(text.find_last_not_of(' ') + 1) += '\n';
  }
  return text;
}

std::string format_seconds(double seconds) {
  if (seconds >= 100) return format_duration(seconds);
  return seconds < 0.9995 ? fmt::format("{:.3g} ms", 1e3 * seconds)
                          : fmt::format("{:.3g} s", seconds);
}

// "0-2,5" for ascending numbers.
std::string format_runs(const std::vector<int>& numbers) {
  Row runs;
  for (std::size_t first = 0, last = 0; first < numbers.size(); first = ++last) {
    while (last + 1 < numbers.size() && numbers[last + 1] == numbers[last] + 1) ++last;
    runs.push_back(first == last ? std::to_string(numbers[first])
                                 : fmt::format("{}-{}", numbers[first], numbers[last]));
  }
  return fmt::to_string(fmt::join(runs, ","));
}

// "blocks.*.mlp.up" and 3 for "blocks.3.mlp.up". The number is -1 if the path has none.
std::pair<std::string, int> without_number(const std::string& path) {
  const std::string block = block_of(path);
  const std::size_t number = block.rfind('.') + 1;
  if (number == 0) return {path, -1};
  return {block.substr(0, number) + "*" + path.substr(block.size()),
          std::atoi(block.c_str() + number)};
}

void erase_column(std::vector<Row>& rows, int column) {
  for (Row& row : rows) row.erase(row.begin() + column);
}

// The paths of the modules with parameters on one pipeline rank. A block that it shares with
// another rank is given by its largest parts that it does not.
Row paths_on(const Graph& graph, int pipeline_rank, int pipeline) {
  const auto is_parameter = [&](ValueId id) { return graph.is_parameter(id); };
  const auto enclosing = [](const std::string& path) {
    Row paths = {block_of(path)};
    while (paths.back().size() < path.size()) {
      paths.push_back(path.substr(0, path.find('.', paths.back().size() + 1)));
    }
    return paths;
  };
  Row own;
  std::set<std::string> elsewhere;
  for (const Node& node : graph.nodes) {
    if (std::ranges::none_of(node.inputs, is_parameter)) continue;
    if (node.stage % pipeline == pipeline_rank) {
      own.push_back(node.path);
    } else {
      for (const std::string& path : enclosing(node.path)) elsewhere.insert(path);
    }
  }
  for (std::string& path : own) {
    const Row paths = enclosing(path);
    const auto whole = std::ranges::find_if(paths, [&](auto& p) { return !elsewhere.contains(p); });
    if (whole != paths.end()) path = *whole;
  }
  return own;
}

// "tokens, positions, blocks.0-10, blocks.11.attention_norm, blocks.11.attention"
std::string modules_on(const Graph& graph, int pipeline_rank, int pipeline) {
  Row names;
  std::map<std::string, std::set<int>> numbers;
  for (const std::string& path : paths_on(graph, pipeline_rank, pipeline)) {
    const auto [name, number] = path == block_of(path) ? without_number(path) : std::pair{path, -1};
    if (!numbers.contains(name)) names.push_back(name);
    numbers[name].insert(number);
  }
  for (std::string& name : names) {
    const std::set<int>& held = numbers[name];
    if (name.ends_with('*'))
      name.replace(name.size() - 1, 1, format_runs({held.begin(), held.end()}));
  }
  return fmt::to_string(fmt::join(names, ", "));
}

std::string describe_stages(const Plan& plan) {
  const int pipeline = plan.workload.layout.pipeline;
  if (pipeline == 1) return "";
  const std::vector<Row> rows = tabulated(pipeline, [&](int rank) {
    return Row{std::to_string(rank), modules_on(*plan.graph, rank, pipeline)};
  });
  return "\nModules by pipeline rank\n" + table(rows, 2);
}

std::string describe_splits(const Graph& graph) {
  if (graph.mesh.sizes[tensor_axis] == 1) return "";
  std::vector<Row> rows;
  for (const ValueInfo& value : graph.values) {
    const Placement& placement = value.placement[tensor_axis];
    if (!value.is(ValueInfo::Source::parameter) || placement.extents.empty()) continue;
    const Parameter& parameter = graph.parameters[value.index];
    Row row = {without_number(parameter.name).first,
               fmt::format("{} x {}", parameter.rows, parameter.columns), to_string(placement)};
    if (std::ranges::count(rows, row) == 0) rows.push_back(std::move(row));
  }
  if (rows.empty()) return "\nThe schedule splits no parameter among the tensor ranks.\n";
  return "\nShards by tensor rank. Other parameters are replicated.\n" + table(rows, 3);
}

std::string describe_ranks(const Plan& plan) {
  std::vector<Row> held = {{"pipeline", "tensor", "parameters", "weights", "gradients", "optimizer",
                            "activations", "other", "peak"}};
  std::vector<Row> sent = {
      {"pipeline", "tensor", "to data", "to pipeline", "to tensor", "to context", "to expert"}};
  for (const RankClass& rank : plan.ranks) {
    const Row place = {std::to_string(rank.pipeline), format_runs(rank.tensor)};
    const RankMemory& memory = rank.cost.memory;
    held.emplace_back(place).push_back(format_count(rank.parameters));
    for (const Index bytes : {memory.weights, memory.gradients, memory.optimizer,
                              memory.activations, memory.other, memory.total()}) {
      held.back().push_back(format_bytes(bytes));
    }
    sent.push_back(place);
    for (const Axis axis : all_axes) {
      sent.back().push_back(format_bytes(rank.cost.sent_bytes[axis]));
    }
  }
  for (const Axis axis : {expert_axis, context_axis}) {
    if (plan.workload.layout.mesh().sizes[axis] == 1) erase_column(sent, 2 + axis);
  }
  std::string text = "\nMemory of each rank\n" + table(held, 2);
  if (plan.workload.layout.ranks() == 1) return text;
  return text + "\nSent by each rank in a step\n" + table(sent, 2);
}

std::string describe_crossings(const Layout& layout, const Machine& machine) {
  Row crossing;
  for (const Axis axis : all_axes) {
    const int size = axis == data_axis ? layout.replicas() : layout.mesh().sizes[axis];
    if (Route(axis, size, layout, machine).crosses_hosts()) {
      crossing.emplace_back(name_of(axis));
    }
  }
  return crossing.empty() ? "" : fmt::format("  Between hosts: {}.\n", fmt::join(crossing, ", "));
}

std::string describe_transfers(const Plan& plan) {
  const Workload& workload = plan.workload;
  std::string text =
      workload.overlaps() ? "  Transfers within a pass overlap with other work.\n" : "";
  if (workload.layout.expert == 1) return text;
  return text + fmt::format("  Tokens reach their experts by {}.\n",
                            plan.dispatch() == Dispatch::all_to_all ? "an all-to-all" : "a gather");
}

std::string describe_fit(const PlanSpec& spec, const Plan& plan, const Machine& machine,
                         const Overrides& remedy) {
  const Index kept_back = machine.memory_bytes - machine.usable_bytes();
  const bool copies = spec.saves_in_background;
  std::string text = fmt::format(
      "\nPeak memory: {}, which {} in {}{}.\nHost memory: {} for a rank{}.\n",
      format_bytes(plan.peak_memory_bytes()),
      plan.peak_memory_bytes() <= machine.usable_bytes() ? "fits" : "does not fit",
      format_bytes(machine.memory_bytes),
      kept_back > 0 ? fmt::format(", of which the device keeps {} back", format_bytes(kept_back))
                    : "",
      format_bytes(plan.host_memory_bytes(machine, copies)),
      copies ? ", with the copy that it saves in the background" : "");
  if (const Index offloaded = plan.offloaded_bytes(); offloaded > 0) {
    text +=
        fmt::format("Offloaded: {} of that, which {} in a rank's {}.\n", format_bytes(offloaded),
                    offloaded <= machine.host_memory_bytes ? "fits" : "does not fit",
                    format_bytes(machine.host_memory_bytes));
  }
  if (plan.fits(machine)) return text;
  return text + (remedy.empty() ? "" : describe_remedy(remedy) + " ") +
         "--search finds the layouts that fit.\n";
}

std::string describe_pipeline(const Plan& plan, int proved) {
  if (plan.workload.layout.pipeline == 1) return "";
  const int all = plan.workload.micro_batches();
  const int drawn = plan.compiled_micro_batches;
  const auto share_of_all = [&](int some) {
    return some == all ? "" : fmt::format(" with {} of its {} micro-batches", some, all);
  };
  return fmt::format(
      "\nThe pipeline{}: F forward, B backward, {}W weight gradients, . idle\n{}"
      "  Over the whole step it idles {:.1f}% of the time. It is proved free of deadlock{}.\n",
      share_of_all(drawn), plan.workload.overlaps() ? "X both woven together, " : "",
      draw(timeline_of(plan, drawn), /*width=*/92), 100 * plan.idle_share, share_of_all(proved));
}

}  // namespace

std::string describe(const Machine& machine) {
  return fmt::format(
      "machine {}: {}, {} a rank, {} a host\n"
      "speeds  {:.3g} TFLOPS, memory {}/s, links {}/s within a host and {}/s between{}\n",
      machine.name, name_of(machine.precision), format_bytes(machine.memory_bytes),
      counted(machine.ranks_per_host, "rank"), machine.flops_per_s / 1e12,
      format_bytes(machine.memory_bytes_per_s), format_bytes(machine.link.bytes_per_s),
      format_bytes(machine.network.bytes_per_s),
      machine.efficiency == 1 ? "" : fmt::format(", all at {:.0f}%", 100 * machine.efficiency));
}

std::string describe(const PlanSpec& spec, const Plan& plan, const Network& network,
                     const Machine& machine, int proved, const Overrides& remedy) {
  const std::optional<Index> steps = spec.steps;
  const Workload& workload = plan.workload;
  std::string text = fmt::format(
      "model   {}\nlayout  {}\nbatch   {} of {} a step, micro-batch {}\n{}",
      describe(network.config, network.parameter_count(), network.trained_parameter_count()),
      describe(workload.layout), counted(workload.global_batch, "sample"),
      counted(workload.sequence, "token"), workload.micro_batch, describe(machine));
  text += describe_stages(plan) + describe_splits(*plan.graph) + describe_ranks(plan) +
          describe_crossings(workload.layout, machine) + describe_transfers(plan) +
          describe_pipeline(plan, proved);
  return text + describe_fit(spec, plan, machine, remedy) +
         fmt::format(
             "Estimate, not measured: {} a step, {} tokens/s{}.\n"
             "Each device: {} tokens/s, {:.3g} TFLOPS with masked attention ({:.0f}% MFU), "
             "{:.3g} executed.\n",
             format_seconds(plan.step_s), format_count(std::llround(plan.tokens_per_s())),
             steps ? fmt::format(", {} for {}", format_seconds(*steps * plan.step_s),
                                 counted(*steps, "step"))
                   : "",
             format_count(std::llround(plan.tokens_per_s() / workload.layout.ranks())),
             plan.tflops(), 100 * plan.mfu(machine), plan.executed_tflops());
}

std::string describe_shards(const Plan& plan, int rank) {
  const Program program =
      training_compiler(*plan.graph, with_micro_batches(plan.workload, 1))(rank);
  std::vector<Row> rows = {{"parameter", "rows", "columns"}};
  for (const Shard& shard : program.shards) {
    const auto span = [](Range range) { return fmt::format("{}:{}", range.begin, range.end); };
    rows.push_back({plan.graph->parameters[shard.parameter].name, span(shard.region.rows),
                    span(shard.region.columns)});
  }
  const MeshRank& at = program.here;
  return fmt::format(
      "Rank {} (data {}, {}pipeline {}, tensor {}) updates\n{}", rank, at.index(data_axis),
      at.size(context_axis) > 1 ? fmt::format("context {}, ", at.index(context_axis)) : "",
      at.index(pipeline_axis), at.index(tensor_axis), table(rows, 3));
}

std::string choice_table(const std::vector<Choice>& choices) {
  std::vector<Row> rows = {{"data", "context", "expert", "zero", "pipeline", "order", "chunks",
                            "tensor", "grain", "sequence", "recompute", "micro", "memory",
                            "estimate"}};
  if (choices[0].measured_s) rows[0].emplace_back("measured");
  for (const auto& [candidate, plan, rated_s, measured_s] : choices) {
    const Layout& layout = candidate.layout;
    const auto along = [](int size, auto value) {
      return size > 1 ? fmt::format("{}", value) : "-";
    };
    rows.push_back({std::to_string(layout.data), std::to_string(layout.context),
                    std::to_string(layout.expert), along(layout.replicas(), layout.zero),
                    std::to_string(layout.pipeline), along(layout.pipeline, name_of(layout.order)),
                    along(layout.pipeline, layout.chunks), std::to_string(layout.tensor),
                    along(layout.tensor, candidate.grain),
                    along(layout.tensor, candidate.sequence_parallel),
                    fmt::format("{:g}", candidate.recompute), std::to_string(candidate.micro_batch),
                    format_bytes(plan.peak_memory_bytes()), format_seconds(plan.step_s)});
    if (measured_s) rows.back().push_back(format_seconds(*measured_s));
  }
  for (const auto& [axis, column] : {std::pair{expert_axis, 2}, {context_axis, 1}}) {
    const auto is_unused = [axis = axis](const Choice& x) {
      return x.candidate.layout.mesh().sizes[axis] == 1;
    };
    if (std::ranges::all_of(choices, is_unused)) erase_column(rows, column);
  }
  return table(rows, 0);
}

std::string draw(const Timeline& timeline, int width) {
  double end = 0;
  for (const auto& actions : timeline) end = std::max(end, actions.back().end);
  std::vector<Row> rows;
  for (const auto& actions : timeline) {
    std::string line(width, '.');
    for (const auto& [action, start_s, end_s] : actions) {
      // Neighbouring micro-batches differ in case, so that they can be told apart.
      const char* letters = action.micro_batch % 2 == 0 ? "FBWX" : "fbwx";
      std::fill(line.begin() + std::lround(width * start_s / end),
                line.begin() + std::lround(width * end_s / end),
                letters[action.is_woven() ? 3 : static_cast<int>(action.kind)]);
    }
    rows.push_back({std::to_string(rows.size()), line});
  }
  return table(rows, 0);
}

}  // namespace plait
