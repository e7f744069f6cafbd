#include "launcher/training/training_job.h"

#include "core/error.h"
#include "core/mapped.h"
#include "launcher/config/resolve.h"
#include "launcher/training/compute.h"
#include "launcher/training/data_summary.h"
#include "launcher/training/workload.h"
#include "parallel/ranks/tree.h"
#include "schedules/checks.h"

namespace plait {
namespace {

// Reads only the members that are set up before the workload.
Workload workload_of(const TrainingJob& job) {
  Network resumed = job.model.network;
  resumed.half_types = job.checkpointer.half_types();
  Workload workload =
      make_workload(job.config, resumed, job.layout, job.compute.precision, job.compute.machine);
  prepare_for(job.data, workload);
  return workload;
}

}  // namespace

TrainingJob::TrainingJob(const Config& given, const Registry& registry, World& world)
    : model(load_model(as_resumed(model_spec(given), given.output), registry, world.reporter(),
                       &world.group())),
      side_files(world.rank() == 0 ? side_files_of(model.origin, model.vocabulary) : SideFiles{}),
      layout(resolve_layout(given.parallel, given.train, world.size(), model.network.config,
                            given.keys)),
      folder(world.rank() == 0
                 ? std::make_optional<RunFolder>(given.output, given.train.profile, given.keys)
                 : std::nullopt),
      data(open_training_data(data_spec(given), model, world.reporter())),
      tasks(open_tasks(data_spec(given), model)),
      sample_prompts(given, model, data, layout, folder, world.reporter()),
      store(world.group(), first_text(world.group(), folder ? folder->path().string() : "")),
      checkpointer(model_spec(given), model, data_spec(given), data, given.optimizer, registry,
                   world.group(), store),
      start(checkpointer.resumes_at().value_or(RunPosition{})),
      config(with_steps_for(given, data.train.count(), start.step, start.samples)),
      best(given.checkpoint.keep_best, given.keys, data.validation, store, world.group()),
      compute(open_compute(given.train, given.keys, world)),
      workload(workload_of(*this)),
      executor(compile_and_score(registry, world), *compute.device, world.group()),
      trainer(executor, workload.sequence, workload.global_batch, workload.optimizer),
      batches(reference.attached_to(checkpointer.data()), workload.global_batch,
              trainer.samples()) {
  const Graph graph = training_graph(workload);
  flops_per_token = training_flops_per_token(graph, workload.sequence);
  warn_of_ignored_options(graph, workload, world.reporter());
  if (data.validation) data.validation = reference.attached_to(*data.validation);
  if (!sample_prompts.empty()) sample_decoder.emplace(sample_prompts, workload, executor);
  if (tasks.empty()) return;
  Workload scoring = task_workload(workload, tasks);
  scoring.lender = std::make_shared<const Workload>(workload);
  task_scorer.emplace(scoring, executor);
}

Program TrainingJob::compile_and_score(const Registry& registry, World& world) {
  Program program = compile_to_fit(compile_training, workload, *compute.device, world.group());
  sample_prompts.require_room_beside(program, workload, *compute.device, world.group());
  if (model.network.references == 0) return program;

  const Reference source = reference_of(model_spec(config), model.vocabulary, registry, world);
  if (resumes()) {
    std::optional<std::uint64_t> began_with;
    if (checkpointer.origin() && !config.dpo.reference)
      began_with = identity_of(*checkpointer.origin(), workload.seed);
    reference = {std::filesystem::path(*config.output) / reference_file_name, began_with,
                 world.group()};
  }
  if (config.dpo.reference && reference.are_of_another(source)) {
    if (!config.checkpoint.allow_changed_model) {
      refuse(
          "{} is {}, but the run's reference had other weights. Leave it out, or set "
          "checkpoint.allow_changed_model=true to score the pairs again.",
          config.keys.name("dpo.reference"), *config.dpo.reference);
    }
    reference = {};
  }
  const Index end = samples_after(std::max(start.step, config.train.steps));
  std::vector<ReferenceScores::Need> needs = {{checkpointer.data(), Range{start.samples, end}}};
  if (data.validation) needs.push_back({*data.validation});
  reference.score(needs, source, workload, *compute.device, world);
  return program;
}

RunSetup TrainingJob::setup() const {
  const Capabilities& device = compute.device->capabilities();
  return {.model = model.network.config,
          .parameters = model.network.parameter_count(),
          .trained_parameters = model.network.trained_parameter_count(),
          .train_files = mapped(config.data.sources.train, &DataEntry::path),
          .train_tokens = data.train.tokens(),
          .validation_tokens = data.validation ? data.validation->tokens() : 0,
          .layout = layout,
          .steps = config.train.steps,
          .is_counted_in_epochs = config.train.epochs.has_value(),
          .global_batch = workload.global_batch,
          .sequence = workload.sequence,
          .micro_batch = workload.micro_batch,
          .device = device.name,
          .device_description = device.description,
          .precision = compute.precision,
          .peak_tflops = peak_tflops(device, compute.precision),
          .exact_kind = device.exact_kind,
          .threads = compute.threads,
          .objective = model.network.objective.name,
          .lora = model.network.trained_lora.settings,
          .packing = describe_packing(data.train),
          .packing_mode = packing_names(data.train),
          .source_table = source_table(checkpointer.data(), samples_after(config.train.steps))};
}

}  // namespace plait
