#include "schedules/planning/plan.h"

#include <memory>
#include <numeric>

#include <fmt/ranges.h>

#include "core/error.h"
#include "core/graph/print.h"
#include "core/units.h"
#include "data/words.h"
#include "kernels/host/memory.h"
#include "kernels/registry.h"
#include "launcher/commands/command.h"
#include "launcher/commands/flag_values.h"
#include "launcher/config/resolve.h"
#include "launcher/model/model.h"
#include "launcher/planning/output.h"
#include "launcher/planning/overrides.h"
#include "launcher/training/sample_length.h"
#include "launcher/training/workload.h"
#include "parallel/program/program.h"
#include "parallel/ranks/world.h"
#include "schedules/checks.h"

namespace plait {
namespace {

constexpr Index max_ranks = 1 << 24;

struct Options {
  std::vector<std::string> arguments;
  std::optional<Index> ranks;
  bool json = false;
  bool graph = false;
  std::optional<Index> shards;
  bool program = false;
  std::optional<Index> program_rank;
  bool search = false;
  Index top = 10;

  std::string machine;
  std::string memory;
  std::string host_memory;
  std::optional<Index> ranks_per_host;
  std::optional<double> tflops;
  std::string memory_speed;
  std::string link_speed;
  std::string network_speed;
  std::optional<double> efficiency;
};

int ranks_of(const Options& options, const ParallelConfig& parallel) {
  if (options.ranks) return in_range("--ranks", *options.ranks, Index{1}, max_ranks);
  if (options.search) refuse("--search needs the size of the job. Add --ranks N.");
  Index ranks =
      parallel.data.value_or(parallel.expert / std::gcd(parallel.expert, parallel.context));
  for (const int size : {parallel.context, parallel.pipeline, parallel.tensor}) {
    ranks = std::min(ranks, max_ranks + 1) * size;
  }
  return in_range("The product of the parallel sizes", ranks, Index{1}, max_ranks);
}

// The machine preset for the device that `train` would use here.
std::string_view default_preset(const std::string& device) {
  if (device == "auto") return preset_for(open_device(device, {})->capabilities());
  return device == "cpu" || device == "reference" ? "cpu" : "h100";
}

Machine machine_of(const Options& options, const TrainConfig& train, int ranks) {
  const std::string name = lower_case(options.machine);
  Machine machine =
      preset_machine(name.empty() ? default_preset(train.device) : name,
                     {train.precision, ranks, train.threads.value_or(1), available_host_memory()});
  const auto take_speed = [](std::string_view flag, std::string_view text, double& speed) {
    if (text.ends_with("/s")) text.remove_suffix(2);
    if (text.ends_with("Mb") || text.ends_with("Gb") || text.ends_with("Tb")) {
      refuse("{} is '{}', which is in bits. Give bytes, such as 50GB/s for 400 Gb/s.", flag, text);
    }
    if (!text.empty()) speed = read_bytes(flag, text);
  };
  if (!options.memory.empty()) {
    machine.memory_bytes = read_bytes("--memory", options.memory);
    machine.keeps_memory_back = machine.hardware == Hardware::accelerator;
  }
  if (!options.host_memory.empty()) {
    machine.host_memory_bytes = read_bytes("--host-memory", options.host_memory);
  }
  take_speed("--memory-speed", options.memory_speed, machine.memory_bytes_per_s);
  take_speed("--link-speed", options.link_speed, machine.link.bytes_per_s);
  take_speed("--network-speed", options.network_speed, machine.network.bytes_per_s);
  if (options.ranks_per_host) {
    machine.ranks_per_host =
        in_range("--ranks-per-host", *options.ranks_per_host, Index{1}, max_ranks);
  }
  if (options.tflops) machine.flops_per_s = 1e12 * in_range("--tflops", *options.tflops, 1e-6, 1e9);
  if (options.efficiency)
    machine.efficiency = in_range("--efficiency", *options.efficiency, 0.01, 1.0);
  return machine;
}

// A config's job on the machine of the options.
struct Job {
  Job(const Options& options, const Overrides& more, const Registry& registry,
      const Reporter& reporter) {
    Overrides arguments = options.arguments;
    arguments.insert(arguments.end(), more.begin(), more.end());
    const Config config =
        with_fitted_seq_len(load_config(arguments), DataUse::planning, registry, reporter);
    ranks = ranks_of(options, config.parallel);
    machine = machine_of(options, config.train, ranks);
    network = planned_network(model_spec(config), registry);
    spec = plan_spec(config);
    const Layout layout = options.search ? Layout{}
                                         : resolve_layout(config.parallel, config.train, ranks,
                                                          network.config, config.keys);
    workload = make_workload(config, network, layout, machine.precision, machine);
  }

  SearchResult search(Index wanted) const {
    return search_layouts(search_space(spec, network.config, workload, ranks), machine, wanted);
  }

  int ranks = 1;
  Machine machine;
  Network network;
  PlanSpec spec;
  Workload workload;
};

Overrides remedy_for(const Job& job, const Options& options, const Registry& registry) {
  return find_remedy(
      job.workload, job.machine.hardware, options.search, [&](const Overrides& more) {
        const Job changed(options, more, registry, {});
        return options.search
                   ? !changed.search(1).fitting.empty()
                   : plan_to_fit(changed.workload, changed.machine).fits(changed.machine);
      });
}

std::string search_text(const Job& job, const Options& options, const Registry& registry) {
  const Index top = in_range("--top", options.top, Index{1}, most_choices);
  const SearchResult search = job.search(top);
  const std::vector<Choice> listed = shortlist(search.fitting, top);
  const Overrides remedy = listed.empty() ? remedy_for(job, options, registry) : Overrides{};
  if (options.json) return search_json(job.spec, search, listed, job.network, job.machine, remedy);

  const std::string opening =
      fmt::format("{}\nOf {} on {}, {} were planned in full, and {} of those fit.\n",
                  describe(job.machine), counted(search.candidates, "candidate"),
                  counted(job.ranks, "rank"), search.planned, search.fitting.size());
  if (listed.empty()) return opening + describe_remedy(remedy) + '\n';
  const Overrides overrides = overrides_for(job.spec, listed[0].candidate);
  return fmt::format(
      "{}The fastest by estimated step time, which is not measured{}:\n{}\n{}{}\n", opening,
      listed[0].candidate.offload ? ", all with optimizer.offload" : "", choice_table(listed),
      overrides.empty() ? "The config already has the first of them." : "For the first, add: ",
      fmt::join(overrides, " "));
}

std::string plan_text(const Options& options, const Registry& registry, World& world) {
  if ((options.graph || options.shards || options.program) && (options.json || options.search)) {
    refuse(
        "--program, --graph and --shards show one layout as text. Leave out --json and --search.");
  }
  if (options.program_rank && !options.program) refuse("--of-rank goes with --program. Add that.");
  const Job job(options, {}, registry, world.reporter());
  if (options.search) return search_text(job, options, registry);
  const Index last_rank = job.ranks - 1;
  if (options.shards) in_range("--shards", *options.shards, Index{0}, last_rank);
  const int program_rank =
      in_range("--of-rank", options.program_rank.value_or(0), Index{0}, last_rank);

  const Plan plan = plan_to_fit(job.workload, job.machine);
  warn_of_ignored_options(*plan.graph, plan.workload, world.reporter());
  const int proved = prove_free_of_deadlock(plan.workload);
  const Overrides remedy =
      plan.fits(job.machine) ? Overrides{} : remedy_for(job, options, registry);
  if (options.json) return plan_json(job.spec, plan, job.network, job.machine, proved, remedy);
  std::string text;
  if (options.graph) text += to_string(*plan.graph) + '\n';
  if (options.shards) text += describe_shards(plan, *options.shards) + '\n';
  if (options.program) {
    text += to_string(compile_training(plan.workload, program_rank)) + '\n';
  }
  return text + describe(job.spec, plan, job.network, job.machine, proved, remedy);
}

}  // namespace

Command plan_command() {
  const auto options = std::make_shared<Options>();
  return {
      .name = "plan",
      .summary = "Show what each rank would hold and do, or find the layouts that fit",
      .example =
          "plait plan configs/gpt3-175b.yaml --ranks 1024 --machine a100 --search --memory 80GB",
      .flags = {config_flag(options->arguments),
                {"--ranks", &options->ranks, "The job's size. By default the config's smallest"},
                {"--json", &options->json, "Print one JSON object"},
                {"--graph", &options->graph, "Print the scheduled graph, with its collectives"},
                {"--shards", &options->shards, "List the shards that this rank updates"},
                {"--program", &options->program, "Print one rank's instructions"},
                {"--of-rank", &options->program_rank, "Whose --program to print. By default 0's"},
                {"--search", &options->search,
                 "Rank the layouts that fit. Keys given here stay fixed"},
                {"--top", &options->top, "How many layouts --search lists"},
                {"--machine", &options->machine,
                 fmt::format("{}. By default as train.device", preset_names)},
                {"--memory", &options->memory, "A device's whole memory, such as 80GB"},
                {"--host-memory", &options->host_memory, "What a rank may offload to its host"},
                {"--ranks-per-host", &options->ranks_per_host, "How many ranks share a host"},
                {"--tflops", &options->tflops, "A rank's peak speed in matrix products"},
                {"--memory-speed", &options->memory_speed, "Of a rank's memory, such as 2TB/s"},
                {"--link-speed", &options->link_speed, "What a rank can send within its host"},
                {"--network-speed", &options->network_speed, "What a rank can send to other hosts"},
                {"--efficiency", &options->efficiency,
                 "The share of those speeds that is reached"}},
      .run = [options](const Context& context) {
        fmt::print("{}", plan_text(*options, context.registry, context.world));
        return 0;
      }};
}

}  // namespace plait
