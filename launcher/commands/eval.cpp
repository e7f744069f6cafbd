#include <cmath>
#include <memory>

#include "core/error.h"
#include "core/file.h"
#include "core/units.h"
#include "data/json.h"
#include "launcher/checkpoint/own_sources.h"
#include "launcher/commands/command.h"
#include "launcher/config/resolve.h"
#include "launcher/run/run_folder.h"
#include "launcher/scoring/record_lines.h"
#include "launcher/scoring/reference.h"
#include "launcher/scoring/scorer.h"
#include "launcher/training/compute.h"
#include "launcher/training/sample_length.h"
#include "launcher/training/steps.h"
#include "launcher/training/training_data.h"
#include "launcher/training/workload.h"

namespace plait {
namespace {

struct Options {
  std::vector<std::string> arguments;
  std::filesystem::path per_record;
  bool json = false;
};

// The batch changes nothing but the speed, so one that the config leaves open suits the ranks.
int fitting_batch(const TrainConfig& train, const ParallelConfig& parallel, int ranks) {
  const Index data = std::max(1, ranks / parallel.context / parallel.pipeline / parallel.tensor);
  return round_up(train.global_batch, data * train.micro_batch.value_or(1));
}

struct Results {
  std::optional<ValidationResult> validation;
  bool has_perplexity = true;  // The loss is a mean of the tokens' cross-entropy.
  std::vector<TaskResult> tasks;
  std::string record_lines;
};

// A number that is not finite is written as null.
void print_json(const Results& results) {
  Json json = Json::object();
  if (const auto& result = results.validation) {
    json = {{"loss", result->loss}, {"tokens", result->tokens}};
    if (results.has_perplexity) json["perplexity"] = std::exp(result->loss);
    for (const auto& [name, loss] : result->source_losses) json["losses"][name] = loss;
    for (const auto& [name, mean] : result->reports) json[name] = mean;
  }
  if (!results.tasks.empty()) json["tasks"] = Json::parse(tasks_json(results.tasks));
  fmt::print("{}\n", json_text(json));
}

void print_text(const Results& results) {
  if (const auto& result = results.validation) {
    fmt::print(
        "loss {:.4f}{}, over {} tokens\n", result->loss,
        results.has_perplexity ? fmt::format(", perplexity {:.2f}", std::exp(result->loss)) : "",
        format_count(result->tokens));
    for (const auto& [name, loss] : result->source_losses)
      fmt::print("loss {:.4f} on {}\n", loss, name);
    for (const auto& [name, mean] : result->reports) fmt::print("{} {:.4f}\n", name, mean);
  }
  for (const TaskResult& task : results.tasks) fmt::print("{}\n", describe(task));
}

// Without `dpo.reference`: what a run began with, or the base of adapters.
ModelSpec with_default_reference(ModelSpec spec, const ModelOrigin& origin,
                                 const Reporter& reporter) {
  std::optional<std::string>& reference = spec.network.dpo.reference;
  if (reference) return spec;
  // dpo.reference cannot carry keep_layers, so a cut reference goes in as the spec's origin, which
  // `reference_of` then loads.
  const auto take = [&](const std::string& name, const KeptLayers& kept) {
    if (kept.empty())
      reference = name;
    else
      spec.origin = {.pretrained = name, .qkv_groups = origin.qkv_groups, .keep_layers = kept};
  };
  if (origin.model && origin.model->is_checkpoint) {
    const std::optional<Origin> began = Checkpoint(origin.model->folder).info().origin;
    if (!began || began->pretrained.empty() || began->adapter_hash != 0 ||
        !origin.model->kept_layers.empty() || !is_unchanged(*began)) {
      refuse("the weights that {} began with are not at hand. Name a model as dpo.reference.",
             origin.model->folder.string());
    }
    take(began->pretrained, began->keep_layers);
  } else if (origin.lora) {
    take(origin.base, origin.model->kept_layers);
  } else {
    reporter.warn(
        "dpo.reference is not set, so the model is its own, and every margin is 0. Name the model "
        "that it was tuned from.");
  }
  return spec;
}

void require_finite(double number) {
  if (!std::isfinite(number)) fail("The loss is not finite. The model's weights are damaged.");
}

Config resolved_config(const Options& options, const Context& context) {
  Config config = load_config(options.arguments);
  if (!config.keys.has("train.global_batch")) {
    config.train.global_batch = fitting_batch(config.train, config.parallel, context.world.size());
  }
  context.world.set_timeout(config.parallel.timeout_s);
  config.data =
      with_splits(config.data, DataUse::validation, config.keys, context.world.reporter());
  DataSources& sources = config.data.sources;
  if (!sources.has_validation()) {
    if (!config.data.tasks.empty()) return config;
    refuse("{} is not set. Name the files to evaluate on, a fraction of data.train, or data.tasks.",
           config.keys.name("data.validation"));
  }
  if (!options.per_record.empty()) {
    if (sources.packing.value_or(PackingMode::records) != PackingMode::records)
      refuse("{} must be records for --per-record. Leave it out.",
             config.keys.name("data.packing"));
    sources.packing = PackingMode::records;
  }
  return with_fitted_seq_len(config, DataUse::validation, context.registry,
                             context.world.reporter());
}

int run(const Options& options, const Context& context) {
  World& world = context.world;
  const bool by_record = !options.per_record.empty();
  if (by_record && world.rank() == 0) require_room_for_record_lines(options.per_record);
  const Config config = resolved_config(options, context);
  const ModelSpec spec = model_spec(config);
  const Model model = load_model(spec, context.registry, world.reporter(), &world.group());
  warn_if_untrained(model.origin, world.reporter());
  const Layout layout = resolve_layout(config.parallel, config.train, world.size(),
                                       model.network.config, config.keys);
  std::optional<Blend> data;
  if (config.data.sources.has_validation())
    data = open_validation_data(data_spec(config), model, world.reporter());
  const std::vector<Task> tasks = open_tasks(data_spec(config), model);

  const Compute compute = open_compute(config.train, config.keys, world);
  Device& device = *compute.device;
  Workload workload =
      make_workload(config, model.network, layout, compute.precision, compute.machine);
  Results results{.has_perplexity = !model.network.needs_teacher &&
                                    workload.objective.data != Objective::Data::preference_pairs};
  if (data) {
    prepare_for(*data, workload);
    if (model.network.references > 0) {
      ReferenceScores scores;
      scores.score({{*data}},
                   reference_of(with_default_reference(spec, model.origin, world.reporter()),
                                model.vocabulary, context.registry, world),
                   workload, device, world);
      data = scores.attached_to(*data);
    }
    workload.scores = by_record ? Scores::metrics : Scores::none;
    Scorer scorer(workload, model.network.weights, device, world.group());
    RecordLines lines;
    results.validation =
        by_record ? validate(scorer.trainer(), *data, std::bind_front(&RecordLines::add, &lines))
                  : validate(scorer.trainer(), *data);
    require_finite(results.validation->loss);
    if (by_record)
      results.record_lines = lines.text(*data, scorer.trainer().executor().program().ports);
  }
  if (!tasks.empty()) {
    Scorer scorer(task_workload(workload, tasks), model.network.weights, device, world.group());
    for (const Task& task : tasks) {
      const ChoiceScores scores = score_choices(scorer.trainer(), task);
      for (const std::vector<double>& of_question : scores)
        std::ranges::for_each(of_question, require_finite);
      results.tasks.push_back(result_of(task, scores));
      if (by_record) results.record_lines += question_lines(task, scores);
    }
  }

  if (world.rank() != 0) return 0;
  if (by_record) write_file(options.per_record, results.record_lines);
  options.json ? print_json(results) : print_text(results);
  return 0;
}

}  // namespace

Command eval_command() {
  const auto options = std::make_shared<Options>();
  return {.name = "eval",
          .summary = "Measure a model's loss on data.validation, and its accuracy on data.tasks",
          .example = "plait eval model.pretrained=runs/my-run data.validation=held-out.txt",
          .flags = {config_flag(options->arguments),
                    {"--per-record", &options->per_record,
                     "Write a line of JSON for each record and question"},
                    {"--json", &options->json, "Print one JSON object"}},
          .ranks = Command::Ranks::all,
          .run = [options](const Context& context) { return run(*options, context); }};
}

}  // namespace plait
