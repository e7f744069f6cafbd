#include "launcher/training/train.h"

#include <csignal>

#include "core/clock.h"
#include "core/error.h"
#include "core/file.h"
#include "launcher/checkpoint/checkpointer.h"
#include "launcher/checkpoint/stop_signal.h"
#include "launcher/config/resolve.h"
#include "launcher/run/notices.h"
#include "launcher/run/run_folder.h"
#include "launcher/run/run_log.h"
#include "launcher/training/compute.h"
#include "launcher/training/learner.h"
#include "launcher/training/profile.h"
#include "launcher/training/workload.h"
#include "launcher/version.h"
#include "parallel/ranks/agreement.h"
#include "parallel/ranks/tree.h"
#include "parallel/runtime/state.h"

namespace plait {
namespace {

// A run whose gradient is not finite for this many steps in a row will not recover by itself.
constexpr int max_skipped_steps = 5;

// What the ranks tell each other after every step: the largest of each.
struct Census {
  Index peak_memory = 0;
  int stop_signal = 0;
};

// Collective.
Census take_census(const Device& device, ProcessGroup& world) {
  const auto merge = [](const Census& first, const Census& second) {
    return Census{std::max(first.peak_memory, second.peak_memory),
                  std::max(first.stop_signal, second.stop_signal)};
  };
  return all_reduce(world, Census{device.peak_memory(), stop_signal()}, merge);
}

std::optional<RunFolder> take_folder(const Config& config, const World& world) {
  if (world.rank() != 0) return std::nullopt;
  return std::optional<RunFolder>(std::in_place, config);
}

// The members are set up in their order, so that what is cheap to refuse comes first.
class Run {
 public:
  Run(const Config& config, const Registry& registry, World& world)
      : config_(config),
        world_(world),
        model_(load_model(config, registry, progress_reporter(world))),
        layout_(resolve_layout(config, world.size(), model_.config)),
        folder_(take_folder(config, world)),
        data_(open_training_data(config, model_, world)),
        checkpointer_(config, registry, model_, data_.corpus.train, world.group(),
                      world.group().exchange(folder_ ? folder_->path().string() : "").front()),
        compute_(open_compute(config, world)),
        workload_(make_workload(config, registry, model_, layout_, compute_.precision,
                                hardware_of(*compute_.device))),
        flops_per_token_(training_flops_per_token(training_graph(workload_), workload_.sequence)),
        learner_(
            compile_to_fit(compile_training, workload_, config, *compute_.device, world.group()),
            workload_, *compute_.device, world.group(), data_.train) {}

  void train() {
    const std::optional<RunPosition> restored = checkpointer_.restore(learner_);
    if (!restored) load_state(learner_.executor(), StateKind::weight, first_weights());
    position_ = restored.value_or(RunPosition{});
    announce(restored.has_value());
    stop_on(SIGTERM);
    std::optional<Profile> profile;
    if (config_.train.profile) profile.emplace(learner_.executor());

    const Index first = position_.step + 1;
    for (Index step = first; step <= config_.train.steps && stop_signal_ == 0; ++step) {
      // The first step pays for page faults and libraries' set-up.
      StepMetrics metrics = take_step(step, profile && step > first ? &*profile : nullptr);
      if (validates_after(step)) {
        metrics.val_loss =
            validate(learner_.trainer(), *data_.validation, workload_.global_batch).loss;
      }
      if (log_) log_->record(metrics);
      count_skipped(metrics);
      if (saves_after(step)) save();
    }
    if (!restored && config_.train.steps == 0) save();
    if (log_ && position_.step < config_.train.steps) {
      fmt::print("Stopped by {} after step {}. To go on, run again with output={}\n",
                 name_of_stop_signal(stop_signal_), position_.step, folder_->path().string());
    }
    if (profile) report(*profile);
  }

 private:
  // The model was loaded before the threads were known.
  ParameterReader first_weights() const {
    if (config_.model.pretrained) return model_.weights;
    return fresh_weights(config_.train.seed, compute_.threads);
  }

  void announce(bool restored) {
    tell_user(world_, model_.notes);
    warn_of_shared_seeds(config_, world_);
    if (config_.train.eval_every > 0 && !data_.validation) {
      tell_user(world_, "Warning: train.eval_every does nothing without data.validation.");
    }
    if (!folder_) return;
    const Capabilities& device = compute_.device->capabilities();
    const std::optional<TokenStream>& validation = data_.corpus.validation;
    const RunSetup setup{.model = model_.config,
                         .parameters = model_.parameter_count(),
                         .train_tokens = data_.corpus.train.size(),
                         .validation_tokens = validation ? validation->size() : 0,
                         .layout = layout_,
                         .micro_batch = workload_.micro_batch,
                         .device = device.name,
                         .device_description = device.description,
                         .precision = compute_.precision,
                         .threads = compute_.threads};
    folder_->start(config_, setup);
    log_.emplace(config_, folder_->path(), position_.step);
    fmt::print("{}", describe_run(config_, setup, folder_->path()));
    if (restored && position_.step >= config_.train.steps) {
      fmt::print("The run has completed step {} already. Raise train.steps to go on.\n",
                 position_.step);
    } else if (restored) {
      fmt::print("Resuming from {}, at step {}.\n", checkpoint_name(position_.step),
                 position_.step + 1);
    } else if (folder_->held_a_run()) {
      fmt::print("The folder has no checkpoint yet, so the run starts again at step 1.\n");
    }
  }

  StepMetrics take_step(Index step, Profile* profile) {
    world_.set_step(step);
    if (profile != nullptr) profile->begin_step();
    const double start = seconds_now();
    const StepResult result = learner_.step(step, position_.samples);
    position_ = {step, position_.samples + workload_.global_batch};
    const Census census = take_census(*compute_.device, world_.group());
    stop_signal_ = census.stop_signal;
    const double seconds = seconds_now() - start;
    if (profile != nullptr) profile->end_step(seconds);

    const double tokens_per_s = Index{workload_.global_batch} * workload_.sequence / seconds;
    return {.step = step,
            .loss = result.loss,
            .grad_norm = result.gradient_norm,
            .lr = result.learning_rate,
            .tokens_per_s = tokens_per_s,
            .tflops = tokens_per_s * flops_per_token_ / world_.size() / 1e12,
            .peak_memory_bytes = census.peak_memory,
            .skipped = result.skipped};
  }

  bool validates_after(Index step) const {
    const Index every = config_.train.eval_every;
    return data_.validation && (step == config_.train.steps || (every > 0 && step % every == 0));
  }

  void count_skipped(const StepMetrics& metrics) {
    skipped_in_a_row_ = metrics.skipped ? skipped_in_a_row_ + 1 : 0;
    if (skipped_in_a_row_ < max_skipped_steps) return;
    fail(
        "The gradient was not finite in steps {} to {}, so the run has diverged. Lower "
        "optimizer.lr or raise optimizer.warmup_steps.",
        metrics.step - max_skipped_steps + 1, metrics.step);
  }

  bool saves_after(Index step) const {
    const Index every = config_.checkpoint.every;
    return stop_signal_ != 0 || step == config_.train.steps || (every > 0 && step % every == 0);
  }

  void save() {
    if (log_) log_->sync();
    const std::filesystem::path folder = checkpointer_.save(learner_, position_);
    // Weights that give no finite gradient must not push out the last good ones.
    if (skipped_in_a_row_ == 0) checkpointer_.remove_old();
    if (log_) fmt::print("Saved {}\n", folder.string());
  }

  void report(const Profile& profile) {
    const std::string trace = profile.trace();
    if (!folder_) return;
    const std::filesystem::path file = folder_->path() / trace_file_name;
    write_file(file, trace);
    fmt::print("\n{}All ranks' first steps are in {}, which Perfetto opens.\n", profile.table(),
               file.string());
  }

  const Config& config_;
  World& world_;
  Model model_;
  Layout layout_;
  std::optional<RunFolder> folder_;  // The first rank has this and the log.
  TrainingData data_;
  Checkpointer checkpointer_;
  Compute compute_;
  Workload workload_;
  double flops_per_token_;
  Learner learner_;
  std::optional<RunLog> log_;
  RunPosition position_;
  int skipped_in_a_row_ = 0;
  int stop_signal_ = 0;  // The same on all ranks.
};

}  // namespace

void train(const Config& config, const Registry& registry, World& world) {
  stop_on(SIGUSR1);
  world.set_timeout(config.parallel.timeout_s);
  require_agreement(world.group(), "Plait's version", version());
  require_agreement(world.group(), "the config", config_text(config));
  Run(config, registry, world).train();
}

}  // namespace plait
