#include "launcher/training/train.h"

#include <algorithm>
#include <cerrno>
#include <cmath>

#include "core/clock.h"
#include "core/error.h"
#include "core/file.h"
#include "core/reporter.h"
#include "core/units.h"
#include "data/json.h"
#include "data/words.h"
#include "kernels/host/memory.h"
#include "launcher/checkpoint/saver.h"
#include "launcher/checkpoint/timed_saves.h"
#include "launcher/run/run_folder.h"
#include "launcher/run/run_log.h"
#include "launcher/run/summary.h"
#include "launcher/training/advice.h"
#include "launcher/training/health.h"
#include "launcher/training/profile.h"
#include "launcher/training/sample_length.h"
#include "launcher/training/steps.h"
#include "launcher/training/stop.h"
#include "launcher/training/straggler.h"
#include "launcher/training/training_job.h"
#include "launcher/version.h"
#include "parallel/ranks/tree.h"
#include "parallel/runtime/state.h"

namespace plait {
namespace {

namespace fs = std::filesystem;

// What the ranks tell each other after a step. Its size does not depend on their number.
struct StepStatus {
  Index peak_memory = 0;
  bool wants_to_stop = false;
  bool is_saving = false;    // It is still writing a checkpoint.
  bool save_is_due = false;  // By the clock.
  KernelTimes kernel_times;
};

// Collective. The largest memory, and each flag if any rank has set it.
StepStatus all_reduce_status(Communicator& ranks, const StepStatus& own) {
  return all_reduce(ranks, own, [](const StepStatus& first, const StepStatus& second) {
    return StepStatus{std::max(first.peak_memory, second.peak_memory),
                      first.wants_to_stop || second.wants_to_stop,
                      first.is_saving || second.is_saving, first.save_is_due || second.save_is_due,
                      merge(first.kernel_times, second.kernel_times)};
  });
}

class Run {
 public:
  Run(TrainingJob& job, const std::filesystem::path& follow, World& world)
      : job_(job),
        train_(job.config.train),
        world_(world),
        position_(job.start),
        first_step_(position_.step + 1),
        health_(job.model.network.config.vocab),
        saver_(job.executor, world.group(), job.store, std::move(job.side_files)) {
    if (!job_.folder || follow.empty()) return;
    follower_ = std::make_unique<AppendFile>(follow);
    follower_->append(json_text({{"output", absolute(job_.folder->path()).string()}}) + '\n');
  }

  void train() {
    if (job_.resumes() && position_.step >= train_.steps) return report_finished();
    timed_saves_.emplace(job_.config.checkpoint, job_.store, world_.group(),
                         saver_.checkpoint_bytes());
    if (job_.resumes()) {
      job_.best.recall([this](const Checkpoint& earlier) {
        job_.checkpointer.load_weights(earlier, job_.trainer);
        return validate(job_.trainer, *job_.data.validation).loss;
      });
      job_.checkpointer.restore(job_.trainer);
    } else {
      load_state(job_.executor, StateKind::weight, job_.model.network.weights);
    }
    announce();
    if (job_.resumes()) recall_earlier_steps();
    catch_all_stops();
    // An earlier job's log stays as it is until this one has a step to add.
    if (job_.folder && !job_.folder->held_a_run()) open_log();
    const double start = seconds_now();
    try {
      take_steps();
    } catch (const Divergence& divergence) {
      const std::string advice = job_.folder ? recovery_advice(job_.store, health_) : "";
      if (job_.folder) job_.best.link_best_left();
      fail("{} The run has diverged. {}", divergence.what(), first_text(world_.group(), advice));
    }
    if (stop_) report(*stop_);
    if (position_.step < train_.steps) return;
    if (position_.step > 0 && job_.trainer.updates() == 0) {
      fail(
          "The run has learned nothing: every step was skipped, since no token counted or the "
          "gradient was not finite. 'plait preview' shows what counts.");
    }
    if (job_.folder) sum_up(seconds_now() - start);
  }

 private:
  void show(std::string_view text) const {
    if (world_.rank() == 0) print_to_console(text);
  }

  void report_finished() const {
    if (!job_.folder) return;
    show(fmt::format("The run has completed step {} already. Raise train.{} to go on.\n",
                     position_.step, train_.epochs ? "epochs" : "steps"));
    const std::string changes = job_.folder->changed_settings(job_.record());
    if (changes.empty()) return;
    show(fmt::format("These settings were not used. To train with them, name another output.\n{}",
                     changes));
  }

  void announce() const {
    warn_of_shared_seeds(job_.workload.options.dropout_seeds, world_.reporter());
    warn_of_cooldown(job_.workload.optimizer, world_.reporter());
    warn_of_idle_keys(job_.config, job_.model.network, job_.data, world_.reporter());
    if (!job_.folder) return;
    show(describe_run(job_.setup(), job_.folder->path()));
    if (job_.resumes()) {
      show(fmt::format("Resuming from {}, at step {}.\n{}", checkpoint_name(position_.step),
                       first_step_, job_.checkpointer.notes()));
    } else if (job_.folder->held_a_run()) {
      show("The folder has no checkpoint yet, so the run starts again at step 1.\n");
    }
  }

  void recall_earlier_steps() {
    if (job_.folder) {
      std::optional<double> last_rate;
      replay_metrics(job_.folder->path() / metrics_file_name, position_.step,
                     [&](const auto& step) {
                       health_.recall(step.step, step.loss, step.skipped);
                       summary_.note(step);
                       if (step.step == position_.step) last_rate = step.lr;
                       world_.group().make_progress();
                     });
      if (!last_rate) health_.trust_until(position_.step);
      warn_of_learning_rate(job_.workload.optimizer, {first_step_, train_.steps + 1}, last_rate,
                            world_.reporter());
    }
    health_ = broadcast(world_.group(), health_);
  }

  void open_log() {
    if (!job_.folder || log_) return;
    job_.store.set_damaged_aside();
    job_.folder->start(job_.record());
    job_.reference.write(job_.folder->path() / reference_file_name);
    job_.best.link_recalled();
    if (const auto base = base_checkpoint(job_.model.network.trained_lora.base)) {
      job_.store.adopt(*base, kept_base_name);
    }
    log_.emplace(job_.setup(), job_.folder->path(), first_step_ - 1, !job_.sample_prompts.empty(),
                 follower_.get());
  }

  void take_steps() {
    if (train_.profile) {
      profile_.emplace(job_.executor);
    } else if (world_.size() > 1) {
      kernel_timer_.emplace(job_.executor);
    }
    const Index every = job_.config.checkpoint.every;
    timed_saves_->restart_clock();
    bool is_best = false;
    for (Index step = first_step_; step <= train_.steps; ++step) {
      StepMetrics metrics = take_step(step);
      std::vector<SampleAnswer> answers;
      if (validates_after(step) && (!stop_ || stop_->error.empty())) {
        add_validation(metrics);
        if (job_.sample_decoder) answers = job_.sample_decoder->answer(world_.group());
      }
      is_best = job_.best.note(metrics.val_loss);
      const bool is_last = stop_ || step == train_.steps;
      const bool is_asked_for = is_last || is_best || (every > 0 && step % every == 0);
      const bool is_timed = !is_asked_for && save_is_due_ && timed_saves_->has_room();
      const bool saves = is_asked_for || is_timed;
      if (job_.workload.summation.is_exact) {
        warn_of_overflow(metrics, world_.reporter());
        if (saves) metrics.state_hash = job_.trainer.state_hash();
      }
      open_log();
      if (log_) log_->record(metrics, answers);
      summary_.note(metrics);
      require_health();
      if (is_last) break;
      // By now a step has touched all the memory that training needs, so what is free is spare.
      if (is_timed || (every > 0 && round_up(step, every) < train_.steps)) reserve_copy();
      if (!saves) continue;
      start_save(is_best, is_timed);
      if (saves_in_background_ != true) saver_.finish();
      timed_saves_->restart_clock();
    }
    // No later step will check the last update, so its loss is measured here.
    const bool has_finished = position_.step == train_.steps && (!stop_ || stop_->error.empty());
    if (has_finished && healthy_batch_)
      health_.note_final(batch_loss(job_.trainer, job_.batches, *healthy_batch_));
    open_log();
    if (profile_) report(*profile_);
    start_save(is_best, /*is_timed=*/false);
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
    const StepResult result = train_step(job_.trainer, job_.batches, step, position_.samples);
    const StepStatus status = exchange_status(step);
    const double seconds = seconds_now() - start;
    if (is_profiled) profile_->end_step(seconds);
    if (!status.is_saving) saver_.advance();
    save_is_due_ = status.save_is_due && !status.is_saving;

    if (!result.empty) {
      health_.note(step, result.loss, result.skipped);
      if (health_.is_well() || !healthy_batch_) healthy_batch_ = position_.samples;
    }
    position_ = {step, position_.samples + job_.workload.global_batch};
    const auto unless_empty = [&](double value) { return result.empty ? NAN : value; };
    const double tokens_per_s = job_.tokens_per_step() / seconds;
    return {.step = step,
            .loss = unless_empty(result.loss),
            .grad_norm = unless_empty(result.gradient_norm),
            .lr = result.learning_rate,
            .tokens_per_s = unless_empty(tokens_per_s),
            .tflops = unless_empty(tokens_per_s * job_.flops_per_token / world_.size() / 1e12),
            .peak_memory_bytes = status.peak_memory,
            .skipped = result.skipped,
            .empty = result.empty,
            .batch_tokens = job_.tokens_per_step(),
            .named = result.empty ? NamedNumbers{} : job_.trainer.metrics(),
            .epoch = epochs_after(step)};
  }

  // Why this rank wants the run to stop after the present step.
  std::optional<Stop> own_stop(Index step) {
    std::optional<std::string> fault =
        step < train_.steps
            ? job_.batches.find_fault(position_.samples + job_.workload.global_batch)
            : job_.data.train.find_change();
    if (!fault && job_.data.validation && validates_after(step))
      fault = job_.data.validation->find_change();
    return fault ? Stop{"its data", *fault} : stop_from_outside();
  }

  // Collective.
  StepStatus exchange_status(Index step) {
    const std::optional<Stop> stop = own_stop(step);
    const StepStatus status = all_reduce_status(
        world_.group(),
        {.peak_memory = job_.compute.device->peak_memory(),
         .wants_to_stop = stop.has_value(),
         .is_saving = saver_.busy(),
         .save_is_due = timed_saves_->is_due(),
         .kernel_times = kernel_timer_ ? kernel_timer_->end_step() : KernelTimes{}});
    if (status.wants_to_stop) stop_ = first_stop(world_.group(), stop);
    const std::optional<Straggler> straggler = stragglers_.note(status.kernel_times);
    if (straggler && straggler->rank == world_.rank()) {
      stderr_reporter().warn(
          "rank {} on {} is steadily slower than its peers: its kernels take {:.1f} times as long, "
          "and all ranks wait for it. Check what else runs there, and its cooling.",
          straggler->rank, world_.host(), straggler->slowdown);
    }
    return status;
  }

  // Collective. Data that cannot be read stops the run, which then saves.
  void add_validation(StepMetrics& metrics) {
    for (const Task& task : job_.tasks) {
      metrics.tasks.push_back(result_of(task, score_choices(job_.task_scorer->trainer(), task)));
    }
    if (!job_.data.validation) return;
    try {
      ValidationResult result = validate(job_.trainer, *job_.data.validation);
      metrics.val_loss = result.loss;
      metrics.val_losses = std::move(result.source_losses);
      for (const auto& [name, mean] : result.reports)
        metrics.named.emplace_back("val_" + name, mean);
    } catch (const InputError& fault) {
      stop_ = Stop{"its data", fault.what()};
    }
  }

  double epochs_after(Index step) const {
    return static_cast<double>(job_.samples_after(step)) / job_.data.train.count();
  }

  // A run that is counted in epochs validates after each, unless it is told when.
  bool validates_after(Index step) const {
    const Index every = train_.eval_every;
    const bool is_due = every > 0 ? step % every == 0
                                  : train_.epochs && std::floor(epochs_after(step)) >
                                                         std::floor(epochs_after(step - 1));
    return is_due || step == train_.steps;
  }

  void require_health() {
    const std::optional<std::string> cause = health_.divergence();
    if (!cause) return;
    saver_.finish();
    throw Divergence(*cause);
  }

  // The other half of what is free is left to the page cache and to other programs.
  void reserve_copy() {
    if (saves_in_background_ || !job_.config.checkpoint.background) return;
    saves_in_background_ = saver_.reserve_copy(available_host_memory() / world_.local_ranks() / 2);
    if (*saves_in_background_) return;
    world_.reporter().note(
        "Training waits for each save, since a host has too little free "
        "memory to copy the state ({} on rank 0).",
        format_bytes(saver_.copy_bytes()));
  }

  void start_save(bool is_best, bool is_timed) {
    const auto tidy_up = [this, is_best, step = position_.step, health = health_,
                          pruning = timed_saves_->note_save(position_.step, is_timed)]() mutable {
      show(fmt::format("Saved {}\n", job_.store.folder_of(step).string()));
      if (is_best) job_.best.link(step);
      // Weights that may have diverged must not push out the last good ones.
      if (!health.is_well()) pruning.spared = job_.store.newest_before(health.last_healthy_step());
      job_.store.prune(pruning);
    };
    CheckpointInfo info = job_.checkpointer.info_at(position_, job_.trainer);
    job_.best.describe(info);
    saver_.start(std::move(info), {.before = [this] { log_->sync(); }, .after = tidy_up});
  }

  void sum_up(double seconds) const {
    show(summary_.text(first_step_, job_.tokens_per_step(), seconds));
    show(next_commands(program_invocation_name, job_.folder->path(),
                       prompting_of(job_.model, job_.data)));
  }

  void report(const Profile& profile) const {
    const std::string trace = profile.trace();
    if (!job_.folder) return;
    const fs::path file = job_.folder->path() / trace_file_name;
    write_file(file, trace);
    show(fmt::format("\n{}All ranks' first steps are in {}, which Perfetto opens.\n",
                     profile.table(), file.string()));
  }

  void report(const Stop& stop) const {
    if (job_.folder && position_.step < train_.steps) {
      const std::string line =
          fmt::format("Stopped by {} after step {}.\nTo go on, run again with {}\n", stop.cause,
                      position_.step, override_for_shell("output", job_.folder->path()));
      if (!print_to_console(line)) world_.reporter().note("{}", trim(line));
    }
    if (!stop.error.empty()) refuse("{}", stop.error);
  }

  TrainingJob& job_;
  const TrainConfig& train_;
  World& world_;
  std::unique_ptr<AppendFile> follower_;
  std::optional<RunLog> log_;  // The first rank has it.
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
  std::optional<TimedSaves> timed_saves_;
  bool save_is_due_ = false;
  std::optional<bool> saves_in_background_;  // Empty until a save needs to know.

  Saver saver_;  // Last, since its thread uses the rest.
};

}  // namespace

void train(const Config& config, const std::filesystem::path& follow, const Registry& registry,
           World& world) {
  catch_early_stops();
  world.set_timeout(config.parallel.timeout_s);
  require_agreement(world.group(), "Plait's version", version());
  require_agreement(world.group(), "the config", config_text(settings_of(config)));
  TrainingJob job(with_fitted_seq_len(config, DataUse::training, registry, world.reporter()),
                  registry, world);
  Run(job, follow, world).train();
  // The result is the run folder, so a console that could not be written is no failure.
  std::fflush(stdout);
  std::clearerr(stdout);
}

}  // namespace plait
