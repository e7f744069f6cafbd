#include "launcher/training/training_job.h"

#include "core/file.h"
#include "data/tokenizer/load.h"
#include "launcher/config/resolve.h"
#include "launcher/training/data_summary.h"
#include "launcher/training/peak_speed.h"
#include "launcher/training/workload.h"
#include "parallel/ranks/tree.h"
#include "schedules/checks.h"

namespace plait {
namespace {

std::optional<RunFolder> take_folder(const Config& config, const World& world) {
  if (world.rank() != 0) return std::nullopt;
  return std::optional<RunFolder>(std::in_place, config);
}

// A template that is given takes the place of the tokenizer's, so that it goes with the weights.
SideFiles side_files_of(const Config& config, const Model& model) {
  SideFiles files = model.read_side_files();
  if (config.data.chat_template) {
    replace_chat_template(files, read_text(*config.data.chat_template, max_uncut_bytes));
  }
  return as_in_checkpoint(files, model.tokenizer_folder);
}

// The token that ends the assistant's turns must end generation too.
TrainingData open_data(const Config& config, Model& model, World& world) {
  TrainingData data = open_training_data(config, model, world);
  std::vector<TokenId>& ends = model.tokens.trained_ends;
  if (data.end_of_turn && std::ranges::count(ends, *data.end_of_turn) == 0) {
    ends.push_back(*data.end_of_turn);
  }
  return data;
}

// Reads only the members that are set up before the workload.
Workload workload_of(TrainingJob& job) {
  job.model.narrow_types = job.checkpointer.narrow_types();
  Workload workload = make_workload(job.config, job.model, job.layout, job.compute.precision,
                                    hardware_of(*job.compute.device));
  prepare_for(job.data, workload);
  return workload;
}

}  // namespace

TrainingJob::TrainingJob(const Config& given, const Registry& registry, World& world)
    : model(load_model(model_spec_of_run(given), registry, world)),
      side_files(world.rank() == 0 ? side_files_of(given, model) : SideFiles{}),
      layout(resolve_layout(given, world.size(), model.config)),
      folder(take_folder(given, world)),
      data(open_data(given, model, world)),
      store(world.group(), first_text(world.group(), folder ? folder->path().string() : "")),
      checkpointer(given, registry, model, data.train, world.group(), store),
      start(checkpointer.resumes_at().value_or(RunPosition{})),
      config(with_steps_for(given, data.train.count(), start.step, start.samples)),
      best(given, data.validation, store, world.group()),
      compute(open_compute(given, world)),
      workload(workload_of(*this)),
      executor(compile_to_fit(compile_training, workload, *compute.device, world.group()),
               *compute.device, world.group()),
      trainer(executor, workload.sequence, workload.global_batch, workload.optimizer),
      batches(checkpointer.data(), workload.global_batch, trainer.samples()) {
  const Graph graph = training_graph(workload);
  flops_per_token = training_flops_per_token(graph, workload.sequence);
  warn_of_ignored_options(graph, workload, world.reporter());
}

RunSetup TrainingJob::setup() const {
  const Capabilities& device = compute.device->capabilities();
  return {.model = model.config,
          .parameters = model.parameter_count(),
          .trained_parameters = model.trained_parameter_count(),
          .train_files = paths_of(config.data.sources.train),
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
          .objective = model.objective,
          .lora = model.trained_lora.settings,
          .packing = describe_packing(data.train),
          .packing_mode = packing_names(data.train),
          .source_table = source_table(checkpointer.data(), samples_after(config.train.steps))};
}

}  // namespace plait
