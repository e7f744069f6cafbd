#include "launcher/training/train.h"

#include <cerrno>
#include <cmath>

#include "core/clock.h"
#include "core/error.h"
#include "core/file.h"
#include "core/units.h"
#include "data/tokenizer/load.h"
#include "kernels/host/memory.h"
#include "launcher/checkpoint/best.h"
#include "launcher/checkpoint/checkpointer.h"
#include "launcher/checkpoint/own_sources.h"
#include "launcher/checkpoint/saver.h"
#include "launcher/config/resolve.h"
#include "launcher/run/notices.h"
#include "launcher/run/run_folder.h"
#include "launcher/run/run_log.h"
#include "launcher/run/summary.h"
#include "launcher/training/advice.h"
#include "launcher/training/compute.h"
#include "launcher/training/data_summary.h"
#include "launcher/training/health.h"
#include "launcher/training/peak_speed.h"
#include "launcher/training/profile.h"
#include "launcher/training/rank_status.h"
#include "launcher/training/rate_change.h"
#include "launcher/training/stop.h"
#include "launcher/training/training_data.h"
#include "launcher/training/workload.h"
#include "launcher/version.h"
#include "parallel/ranks/agreement.h"
#include "parallel/runtime/state.h"
#include "schedules/checks.h"

namespace plait {
namespace {

namespace fs = std::filesystem;

std::optional<RunFolder> take_folder(const Config& config, const World& world) {
  if (world.rank() != 0) return std::nullopt;
  return std::optional<RunFolder>(std::in_place, config);
}

// A template that is given takes the place of the tokenizer's, so that it goes with the weights.
SideFiles side_files_of(const Config& config, const Model& model) {
  SideFiles files = read_side_files(model.side_files);
  const std::filesystem::path own = model.tokenizer_folder / chat_template_name;
  if (config.data.chat_template || (!model.tokenizer_folder.empty() && exists(own))) {
    files[std::string(chat_template_name)] =
        read_text(config.data.chat_template.value_or(own), max_uncut_bytes);
  }
  return files;
}

// The members are set up in their order, so that what is cheap to refuse comes first.
class Run {
 public:
  Run(const Config& config, const Registry& registry, World& world)
      : world_(world),
        model_(load_model(model_spec_of_run(config), registry, world)),
        side_files_(world.rank() == 0 ? side_files_of(config, model_) : SideFiles{}),
        layout_(resolve_layout(config, world.size(), model_.config)),
        folder_(take_folder(config, world)),
        data_(open_data(config)),
        config_(with_steps_for(config, data_.train.count())),
        store_(world.group(), first_text(world.group(), folder_ ? folder_->path().string() : "")),
        checkpointer_(config, registry, model_, data_.train, world.group(), store_),
        best_(config, data_.validation, store_, world.group()),
        compute_(open_compute(config, world)),
        workload_(training_workload()),
        executor_(compile_to_fit(compile_training, workload_, *compute_.device, world.group()),
                  *compute_.device, world.group()),
        trainer_(executor_, workload_.sequence, workload_.global_batch, workload_.optimizer),
        batches_(checkpointer_.data(), workload_.global_batch, trainer_.samples()),
        position_(checkpointer_.resumes_at().value_or(RunPosition{})),
        first_step_(position_.step + 1),
        health_(model_.config.vocab),
        saver_(executor_, world.group(), store_, std::move(side_files_)) {
    const Graph graph = training_graph(workload_);
    flops_per_token_ = training_flops_per_token(graph, workload_.sequence);
    model_.notes += notes_on_ignored_options(graph, workload_);
  }

  void train() {
    if (resumes() && position_.step >= config_.train.steps) {
      return show(fmt::format("The run has completed step {} already. Raise train.{} to go on.\n",
                              position_.step, config_.train.epochs ? "epochs" : "steps"));
    }
    if (resumes()) {
      checkpointer_.restore(trainer_);
    } else {
      load_state(executor_, StateKind::weight, first_weights());
    }
    announce();
    if (resumes()) recall_earlier_steps();
    catch_all_stops();
    // An earlier job's log stays as it is until this one has a step to add.
    if (folder_ && !folder_->held_a_run()) open_log();
    const double start = seconds_now();
    try {
      take_steps();
    } catch (const Divergence& divergence) {
      const std::string advice = folder_ ? recovery_advice(store_, health_) : "";
      if (folder_) best_.link();
      fail("{} The run has diverged. {}", divergence.what(), first_text(world_.group(), advice));
    }
    if (profile_) report(*profile_);
    if (stop_) report(*stop_);
    if (folder_ && position_.step == config_.train.steps) sum_up(seconds_now() - start);
  }

 private:
  bool resumes() const { return checkpointer_.resumes_at().has_value(); }

  // The token that ends the assistant's turns must end generation too.
  TrainingData open_data(const Config& config) {
    TrainingData data = open_training_data(config, model_, world_);
    std::vector<TokenId>& ends = model_.tokens.trained_ends;
    if (data.end_of_turn && std::ranges::count(ends, *data.end_of_turn) == 0)
      ends.push_back(*data.end_of_turn);
    return data;
  }

  Workload training_workload() {
    model_.narrow_types = checkpointer_.narrow_types();
    Workload workload =
        make_workload(config_, model_, layout_, compute_.precision, hardware_of(*compute_.device));
    prepare_for(data_, workload);
    return workload;
  }

  void show(std::string_view text) const {
    if (world_.rank() == 0) print_to_console(text);
  }

  // The model was loaded before the threads were known.
  ParameterReader first_weights() const {
    if (config_.model.pretrained || config_.adapter) return model_.weights;
    return fresh_weights(config_.train.seed, compute_.threads);
  }

  RunSetup setup() const {
    const Capabilities& device = compute_.device->capabilities();
    return {.model = model_.config,
            .parameters = model_.parameter_count(),
            .trained_parameters = model_.trained_parameter_count(),
            .train_files = paths_of(config_.data.sources.train),
            .train_tokens = data_.train.tokens(),
            .validation_tokens = data_.validation ? data_.validation->tokens() : 0,
            .layout = layout_,
            .steps = config_.train.steps,
            .is_counted_in_epochs = config_.train.epochs.has_value(),
            .global_batch = workload_.global_batch,
            .sequence = workload_.sequence,
            .micro_batch = workload_.micro_batch,
            .device = device.name,
            .device_description = device.description,
            .precision = compute_.precision,
            .peak_tflops = peak_tflops(device, compute_.precision),
            .exact_kind = device.exact_kind,
            .threads = compute_.threads,
            .objective = model_.objective,
            .lora = model_.trained_lora.settings,
            .packing = describe_packing(data_.train),
            .packing_mode = packing_names(data_.train),
            .source_table = source_table(checkpointer_.data(), samples_after(config_.train.steps))};
  }

  void announce() const {
    tell_user(world_, model_.notes);
    warn_of_shared_seeds(config_.parallel.dropout_seeds, world_);
    tell_user(world_, start_warnings(config_, model_, data_));
    if (!folder_) return;
    show(describe_run(setup(), folder_->path()));
    if (resumes()) {
      show(fmt::format("Resuming from {}, at step {}.\n{}", checkpoint_name(position_.step),
                       first_step_, checkpointer_.notes()));
    } else if (folder_->held_a_run()) {
      show("The folder has no checkpoint yet, so the run starts again at step 1.\n");
    }
  }

  void recall_earlier_steps() {
    if (folder_) {
      std::optional<double> last_rate;
      replay_metrics(folder_->path() / metrics_file_name, position_.step, [&](const auto& step) {
        health_.recall(step.step, step.loss, step.skipped);
        summary_.note(step);
        if (step.step == position_.step) last_rate = step.lr;
        world_.group().make_progress();
      });
      health_.resume_at(position_.step, last_rate.has_value());
      tell_user(world_, learning_rate_warnings(config_.optimizer,
                                               {first_step_, config_.train.steps + 1}, last_rate));
    }
    health_ = broadcast(world_.group(), health_);
  }

  void open_log() {
    if (!folder_ || log_) return;
    store_.set_damaged_aside();
    folder_->start(config_, setup());
    log_.emplace(setup(), folder_->path(), first_step_ - 1);
  }

  void take_steps() {
    if (config_.train.profile) {
      profile_.emplace(executor_);
    } else if (world_.size() > 1) {
      kernel_timer_.emplace(executor_);
    }
    const Index every = config_.checkpoint.every;
    for (Index step = first_step_; step <= config_.train.steps; ++step) {
      StepMetrics metrics = take_step(step);
      if (validates_after(step) && (!stop_ || stop_->error.empty())) add_validation(metrics);
      const bool is_best = best_.note(metrics.val_loss);
      const bool is_last = stop_ || step == config_.train.steps;
      const bool saves = is_last || is_best || (every > 0 && step % every == 0);
      if (workload_.exact) {
        tell_user(world_, range_warnings(metrics));
        if (saves) metrics.state_hash = trainer_.state_hash();
      }
      open_log();
      if (log_) log_->record(metrics);
      summary_.note(metrics);
      require_health();
      if (is_last) break;
      // By now a step has touched all the memory that training needs, so what is free is spare.
      if (step == first_step_ && every > 0 && round_up(step, every) < config_.train.steps) {
        saves_in_background_ = config_.checkpoint.background && reserve_copy();
      }
      if (saves) save_and_go_on();
    }
    // No later step will check the last update, so its loss is measured here.
    if (!stop_ && healthy_batch_)
      health_.note_final(batch_loss(trainer_, batches_, *healthy_batch_));
    open_log();
    start_save();
    saver_.finish();
    require_health();
  }

  StepMetrics take_step(Index step) {
    world_.set_step(step);
    // The first step pays for page faults and libraries' set-up.
    const bool is_profiled = profile_ && step > first_step_;
    if (is_profiled) profile_->begin_step();
    if (kernel_timer_) kernel_timer_->begin_step();
    const double start = seconds_now();
    const StepResult result = train_step(trainer_, batches_, step, position_.samples);
    const RankStatus status = exchange_status(step);
    const double seconds = seconds_now() - start;
    if (is_profiled) profile_->end_step(seconds);
    if (!status.is_saving) saver_.advance();

    if (!result.empty) {
      health_.note(step, result.loss, result.skipped);
      if (health_.is_well() || !healthy_batch_) healthy_batch_ = position_.samples;
    }
    position_ = {step, position_.samples + workload_.global_batch};
    const auto unless_empty = [&](double value) { return result.empty ? NAN : value; };
    const double tokens_per_s = Index{workload_.global_batch} * workload_.sequence / seconds;
    return {
        .step = step,
        .loss = unless_empty(result.loss),
        .grad_norm = unless_empty(result.gradient_norm),
        .lr = result.learning_rate,
        .tokens_per_s = unless_empty(tokens_per_s),
        .tflops = unless_empty(tokens_per_s * flops_per_token_ / world_.size() / 1e12),
        .peak_memory_bytes = status.peak_memory,
        .skipped = result.skipped,
        .empty = result.empty,
        .batch_tokens = Index{workload_.global_batch} * workload_.sequence,
        .loss_terms = result.empty ? decltype(StepMetrics::loss_terms){} : trainer_.loss_terms(),
        .epoch = epochs_after(step),
        .expert_load = result.empty ? std::nullopt : trainer_.expert_load()};
  }

  // Why this rank wants the run to stop after the present step.
  std::optional<Stop> own_stop(Index step) {
    std::optional<std::string> fault =
        step < config_.train.steps ? batches_.find_fault(position_.samples + workload_.global_batch)
                                   : data_.train.find_change();
    if (!fault && validates_after(step)) fault = data_.validation->find_change();
    return fault ? Stop{"its data", *fault} : stop_from_outside();
  }

  // Collective.
  RankStatus exchange_status(Index step) {
    const std::optional<Stop> stop = own_stop(step);
    const RankStatus status = all_reduce_status(
        world_.group(),
        {.peak_memory = compute_.device->peak_memory(),
         .wants_to_stop = stop.has_value(),
         .is_saving = saver_.busy(),
         .kernel_times = kernel_timer_ ? kernel_timer_->end_step() : KernelTimes{}});
    if (status.wants_to_stop) stop_ = first_stop(world_.group(), stop);
    const std::optional<Straggler> straggler = stragglers_.note(status.kernel_times);
    if (straggler && straggler->rank == world_.rank()) {
      warn(fmt::format(
          "rank {} on {} is steadily slower than its peers: its kernels take {:.1f} times as long, "
          "and all ranks wait for it. Check what else runs there, and its cooling.",
          straggler->rank, world_.host(), straggler->slowdown));
    }
    return status;
  }

  // Collective. Data that cannot be read stops the run, which then saves.
  void add_validation(StepMetrics& metrics) {
    try {
      ValidationResult result = validate(trainer_, *data_.validation, workload_.global_batch);
      metrics.val_loss = result.loss;
      metrics.val_losses = std::move(result.source_losses);
    } catch (const InputError& fault) {
      stop_ = Stop{"its data", fault.what()};
    }
  }

  Index samples_after(Index step) const {
    return position_.samples + (step - position_.step) * workload_.global_batch;
  }

  double epochs_after(Index step) const {
    return static_cast<double>(samples_after(step)) / data_.train.count();
  }

  // A run that is counted in epochs validates after each, unless it is told when.
  bool validates_after(Index step) const {
    const Index every = config_.train.eval_every;
    const bool is_due = every > 0 ? step % every == 0
                                  : config_.train.epochs && std::floor(epochs_after(step)) >
                                                                std::floor(epochs_after(step - 1));
    return data_.validation && (is_due || step == config_.train.steps);
  }

  void require_health() {
    const std::optional<std::string> cause = health_.divergence();
    if (!cause) return;
    saver_.finish();
    throw Divergence(*cause);
  }

  void save_and_go_on() {
    start_save();
    if (!saves_in_background_) saver_.finish();
  }

  // The other half of what is free is left to the page cache and to other programs.
  bool reserve_copy() {
    if (saver_.reserve_copy(available_host_memory() / world_.local_ranks() / 2)) return true;
    tell_user(world_, fmt::format("Training waits for each save, since a host has too little free "
                                  "memory to copy the state ({} on rank 0).",
                                  format_bytes(saver_.copy_bytes())));
    return false;
  }

  void start_save() {
    const auto tidy_up = [this, step = position_.step, health = health_] {
      show(fmt::format("Saved {}\n", store_.folder_of(step).string()));
      best_.link();
      // Weights that may have diverged must not push out the last good ones.
      store_.prune(config_.checkpoint.keep, health.is_well()
                                                ? std::nullopt
                                                : store_.newest_before(health.last_healthy_step()));
    };
    CheckpointInfo info = checkpointer_.info_at(position_, trainer_);
    best_.describe(info);
    saver_.start(std::move(info), {.before = [this] { log_->sync(); }, .after = tidy_up});
  }

  void sum_up(double seconds) const {
    show(summary_.text(first_step_, Index{workload_.global_batch} * workload_.sequence, seconds));
    show(next_commands(program_invocation_name, folder_->path(),
                       prompting_of(config_, model_, data_)));
  }

  void report(const Profile& profile) const {
    const std::string trace = profile.trace();
    if (!folder_) return;
    const fs::path file = folder_->path() / trace_file_name;
    write_file(file, trace);
    show(fmt::format("\n{}All ranks' first steps are in {}, which Perfetto opens.\n",
                     profile.table(), file.string()));
  }

  void report(const Stop& stop) const {
    if (folder_ && position_.step < config_.train.steps) {
      const std::string line =
          fmt::format("Stopped by {} after step {}.\nTo go on, run again with output={}\n",
                      stop.cause, position_.step, folder_->path().string());
      if (!print_to_console(line)) tell_user(world_, line);
    }
    if (!stop.error.empty()) refuse("{}", stop.error);
  }

  World& world_;
  Model model_;
  SideFiles side_files_;  // Read at once, since their folder may be gone before the first save.
  Layout layout_;
  std::optional<RunFolder> folder_;  // The first rank has this and the log.
  TrainingData data_;
  Config config_;
  CheckpointStore store_;
  Checkpointer checkpointer_;
  BestCheckpoint best_;
  Compute compute_;
  Workload workload_;
  double flops_per_token_ = 0;
  Executor executor_;
  Trainer trainer_;
  BatchReader batches_;
  std::optional<RunLog> log_;
  RunSummary summary_;
  std::optional<Profile> profile_;
  std::optional<KernelTimer> kernel_timer_;

  // These are the same on all ranks.
  RunPosition position_;
  Index first_step_;
  Health health_;
  std::optional<Index> healthy_batch_;  // The position of a batch that gave a sane loss.
  StragglerWatch stragglers_;
  std::optional<Stop> stop_;
  bool saves_in_background_ = false;

  Saver saver_;  // Last, since its thread uses the rest.
};

}  // namespace

void train(const Config& config, const Registry& registry, World& world) {
  catch_early_stops();
  world.set_timeout(config.parallel.timeout_s);
  require_agreement(world.group(), "Plait's version", version());
  require_agreement(world.group(), "the config", config_text(config));
  Run(config, registry, world).train();
  // The result is the run folder, so a console that could not be written is no failure.
  std::fflush(stdout);
  std::clearerr(stdout);
}

}  // namespace plait
