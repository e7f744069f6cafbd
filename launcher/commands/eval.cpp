#include <cmath>
#include <memory>

#include "core/error.h"
#include "core/units.h"
#include "data/json.h"
#include "launcher/commands/command.h"
#include "launcher/config/resolve.h"
#include "launcher/run/run_folder.h"
#include "launcher/training/compute.h"
#include "launcher/training/sample_length.h"
#include "launcher/training/steps.h"
#include "launcher/training/training_data.h"
#include "launcher/training/workload.h"
#include "parallel/runtime/state.h"

namespace plait {
namespace {

struct Options {
  std::vector<std::string> arguments;
  bool json = false;
};

// The batch changes nothing but the speed, so one that the config leaves open suits the ranks.
int fitting_batch(const TrainConfig& train, const ParallelConfig& parallel, int ranks) {
  const Index data = std::max(1, ranks / parallel.context / parallel.pipeline / parallel.tensor);
  return round_up(train.global_batch, data * train.micro_batch.value_or(1));
}

void report(const ValidationResult& result, bool as_json) {
  const double perplexity = std::exp(result.loss);
  if (as_json) {
    // A number that is not finite is written as null.
    Json json = {{"loss", result.loss}, {"perplexity", perplexity}, {"tokens", result.tokens}};
    for (const auto& [name, loss] : result.source_losses) json["losses"][name] = loss;
    for (const auto& [name, mean] : result.reports) json[name] = mean;
    return fmt::print("{}\n", json_text(json));
  }
  fmt::print("loss {:.4f}, perplexity {:.2f}, over {} tokens\n", result.loss, perplexity,
             format_count(result.tokens));
  for (const auto& [name, loss] : result.source_losses)
    fmt::print("loss {:.4f} on {}\n", loss, name);
  for (const auto& [name, mean] : result.reports) fmt::print("{} {:.4f}\n", name, mean);
}

int run(const Options& options, const Context& context) {
  World& world = context.world;
  Config config = load_config(options.arguments);
  if (!config.keys.has("train.global_batch")) {
    config.train.global_batch = fitting_batch(config.train, config.parallel, world.size());
  }
  world.set_timeout(config.parallel.timeout_s);
  const DataSources& sources = config.data.sources;
  if (sources.validation.empty() && sources.validation_fraction == 0) {
    refuse("{} is not set. Name the files to evaluate on, or a fraction of data.train.",
           config.keys.name("data.validation"));
  }
  config = with_fitted_seq_len(config, DataUse::validation, context.registry, world.reporter());
  const Model model =
      load_model(model_spec(config), context.registry, world.reporter(), &world.group());
  warn_if_untrained(model.origin, world.reporter());
  const Layout layout = resolve_layout(config.parallel, config.train, world.size(),
                                       model.network.config, config.keys);
  const Blend data = open_validation_data(data_spec(config), model, world.reporter());

  const Compute compute = open_compute(config.train, config.keys, world);
  Device& device = *compute.device;
  Workload workload =
      make_workload(config, model.network, layout, compute.precision, hardware_of(device));
  prepare_for(data, workload);
  Executor executor(compile_to_fit(compile_evaluation, workload, device, world.group()), device,
                    world.group());
  load_state(executor, StateKind::weight, model.network.weights);
  Trainer trainer(executor, workload.sequence, workload.global_batch, workload.optimizer);

  const ValidationResult result = validate(trainer, data, workload.global_batch);
  if (!std::isfinite(result.loss)) fail("The loss is not finite. The model's weights are damaged.");
  if (world.rank() == 0) report(result, options.json);
  return 0;
}

}  // namespace

Command eval_command() {
  const auto options = std::make_shared<Options>();
  return {.name = "eval",
          .summary = "Measure a model's loss on all of data.validation",
          .example = "plait eval model.pretrained=runs/my-run data.validation=held-out.txt",
          .flags = {config_flag(options->arguments),
                    {"--json", &options->json, "Print one JSON object"}},
          .ranks = Command::Ranks::all,
          .run = [options](const Context& context) { return run(*options, context); }};
}

}  // namespace plait
