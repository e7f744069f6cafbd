#include <memory>
#include <numeric>

#include "core/error.h"
#include "core/file.h"
#include "core/units.h"
#include "data/words.h"
#include "launcher/commands/command.h"
#include "launcher/commands/flag_values.h"
#include "launcher/model/model.h"
#include "launcher/planning/output.h"
#include "launcher/planning/overrides.h"
#include "launcher/run/run_folder.h"
#include "launcher/training/compute.h"
#include "launcher/training/sample_length.h"
#include "launcher/training/workload.h"
#include "parallel/ranks/tree.h"
#include "schedules/planning/measure.h"

namespace plait {
namespace {

namespace fs = std::filesystem;

struct Options {
  std::vector<std::string> arguments;
  fs::path out;
  Index top = 5;
  bool all = false;
  double seconds = 3;
  std::string memory;
  bool json = false;
};

// --out, or else the first free one of NAME-tuned.yaml, NAME-tuned-2.yaml and so on.
fs::path free_path(const Options& options, const fs::path& config) {
  if (!options.out.empty()) {
    if (is_taken(options.out)) {
      refuse("--out {} exists. Name a new file, or remove it.", options.out.string());
    }
    return options.out;
  }
  const std::string name = config.empty() ? "tuned" : config.stem().string() + "-tuned";
  fs::path path = name + ".yaml";
  for (int number = 2; is_taken(path); ++number) path = fmt::format("{}-{}.yaml", name, number);
  return path;
}

// Sorts the choices by their median step times. They take turns, because a machine's speed drifts.
void time_choices(std::vector<Choice>& choices, int vocabulary, double seconds, Device& device,
                  World& world) {
  constexpr int rounds = 4;
  std::vector<std::vector<double>> times(choices.size());
  for (int round = 0; round < rounds; ++round) {
    for (std::size_t index = 0; index < choices.size(); ++index) {
      std::vector<double>& own = times[index];
      if (std::reduce(own.begin(), own.end()) >= seconds) continue;
      const std::vector<double> more =
          time_steps(choices[index].plan, vocabulary, seconds / rounds, device, world.group());
      own.insert(own.end(), more.begin(), more.end());
      choices[index].measured_s = median(own);
    }
  }
  std::ranges::stable_sort(choices, {}, &Choice::measured_s);
}

void write_config(const fs::path& path, std::vector<Setting> settings, const PlanSpec& spec,
                  const Candidate& winner) {
  for (const Setting& change : changes_for(spec, winner))
    *std::ranges::find(settings, change.key, &Setting::key) = change;
  write_file(path, fmt::format("# Written by `plait tune` for {}.\n{}",
                               counted(winner.layout.ranks(), "rank"), config_text(settings)));
}

int tune(const Options& options, const Registry& registry, World& world) {
  const Index top = in_range("--top", options.top, Index{1}, most_choices);
  const double seconds = in_range("--seconds", options.seconds, 0.001, 86400.0);
  const Index memory = options.memory.empty() ? 0 : read_bytes("--memory", options.memory);
  Config given = load_config(options.arguments);
  world.set_timeout(given.parallel.timeout_s);
  require_agreement(world.group(), "the config", config_text(settings_of(given)));
  if (world.rank() == 0) require_writable("--out", free_path(options, given.keys.file));
  const Config config = with_fitted_seq_len(given, DataUse::planning, registry, world.reporter());
  const Network network = planned_network(model_spec(config), registry);
  const PlanSpec spec = plan_spec(config);
  const Compute compute = open_compute(config.train, config.keys, world);

  Machine machine =
      measure_machine(*compute.device, compute.precision, network.config.hidden, world);
  if (memory > 0) machine.memory_bytes = std::min(machine.memory_bytes, memory);
  world.reporter().note("{}", trim(describe(machine)));
  const Index wanted = options.all ? most_choices : top;
  const Workload workload = make_workload(config, network, {}, machine.precision, machine);
  const SearchResult search =
      search_layouts(search_space(spec, network.config, workload, world.size()), machine, wanted);
  if (search.fitting.empty()) {
    refuse(
        "not enough memory: no layout on {} fits in {} a rank. Use more ranks, or lower "
        "data.seq_len.",
        counted(world.size(), "rank"), format_bytes(machine.memory_bytes));
  }

  std::vector<Choice> timed = shortlist(search.fitting, wanted);
  world.reporter().note("Timing {} of {} that fit.", timed.size(),
                        counted(search.fitting.size(), "candidate"));
  time_choices(timed, network.config.vocab, seconds, *compute.device, world);
  if (world.rank() != 0) return 0;

  if (!options.json) fmt::print("{}", choice_table(timed));
  const fs::path path = free_path(options, given.keys.file);
  given.data.sources = data_spec(given).sources;
  write_config(path, settings_of(given), spec, timed[0].candidate);
  fmt::print("{}", options.json ? tune_json(spec, search, timed, machine, path.string())
                                : fmt::format("Wrote the first to {}.\n", path.string()));
  return 0;
}

}  // namespace

Command tune_command() {
  const auto options = std::make_shared<Options>();
  return {.name = "tune",
          .summary = "Time the most promising layouts, and write the fastest one's config",
          .example = "mpirun -n 8 plait tune configs/gpt2-124m.yaml --out fast.yaml",
          .flags = {{"CONFIG", &options->arguments,
                     "An optional YAML file, then any section.key=value, which stay fixed"},
                    {"--out", &options->out, "A new file. By default NAME-tuned.yaml"},
                    {"--top", &options->top, "How many candidates to time"},
                    {"--all", &options->all, "Time every candidate that fits"},
                    {"--seconds", &options->seconds, "How long to time each for"},
                    {"--memory", &options->memory, "The most that a rank may use, such as 70GB"},
                    {"--json", &options->json, "Print one JSON object"}},
          .ranks = Command::Ranks::all,
          .run = [options](const Context& context) {
            return tune(*options, context.registry, context.world);
          }};
}

}  // namespace plait
