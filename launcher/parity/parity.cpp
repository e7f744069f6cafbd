#include "launcher/parity/parity.h"

#include <cmath>
#include <map>

#include "core/error.h"
#include "core/file.h"
#include "core/random.h"
#include "data/logs/loss_log.h"
#include "data/words.h"
#include "launcher/config/resolve.h"
#include "launcher/parity/tolerance.h"
#include "launcher/parity/variant.h"
#include "launcher/run/console.h"
#include "launcher/run/run_folder.h"
#include "launcher/scoring/reference.h"
#include "launcher/training/advice.h"
#include "launcher/training/sample_length.h"

namespace plait {
namespace {

using Curve = std::vector<StepResult>;

constexpr double drift_margin = 10;

std::optional<Layout> baseline_layout(const std::string& name, int ranks) {
  const std::map<std::string, Layout> layouts = {{"zero3", {.data = ranks, .zero = 3}},
                                                 {"zero2", {.data = ranks, .zero = 2}},
                                                 {"zero1", {.data = ranks, .zero = 1}},
                                                 {"ddp", {.data = ranks}},
                                                 {"single", {}}};
  const auto found = layouts.find(lower_case(name));
  return found == layouts.end() ? std::nullopt : std::optional(found->second);
}

Module without_dropout(ModelConfig config, const Registry& registry) {
  config.attention_dropout = config.residual_dropout = config.embedding_dropout = 0;
  return build_module(find_family(registry.families, config.type), config);
}

// Moves a random half of the weights by about one rounding of `precision`.
ParameterReader perturbed(const ParameterReader& weights, DType precision, int seed) {
  const float factor = 1 + (precision == DType::bf16 ? 0x1p-8F : 0x1p-23F);
  return [=](const Parameter& parameter, const Region& region, std::span<float> out) {
    weights(parameter, region, out);
    for (float& weight : out) {
      if (mix(seed, std::bit_cast<std::uint32_t>(weight)) % 2 == 0) weight *= factor;
    }
  };
}

// Widens the tolerances by how far `control` strays from `curve`. Returns the drift of the loss.
double allow_drift(std::vector<StepComparison>& steps, const Curve& curve, const Curve& control) {
  double loss_drift = 0;
  double norm_drift = 0;
  Index done = 0;
  for (StepComparison& step : steps) {
    for (; done < std::min(step.step, std::ssize(control)); ++done) {
      const double norm_ratio = control[done].gradient_norm / curve[done].gradient_norm;
      loss_drift = std::max(loss_drift, std::abs(control[done].loss - curve[done].loss));
      norm_drift = std::max(norm_drift, std::abs(norm_ratio - 1));
    }
    step.loss.tolerance = std::max(step.loss.tolerance, drift_margin * loss_drift);
    if (std::optional<Pair>& norm = step.norm) {
      norm->tolerance = std::max(norm->tolerance, drift_margin * norm_drift * norm->baseline);
    }
  }
  return loss_drift;
}

double root_mean_square_distance(const Curve& a, const Curve& b) {
  double squares = 0;
  for (std::size_t step = 0; step < a.size(); ++step) {
    squares += std::pow(a[step].loss - b[step].loss, 2);
  }
  return std::sqrt(squares / a.size());
}

// What the log's trainer would have written for this entry, had it followed `curve`.
double loss_as_logged(const Curve& curve, const LoggedLoss& logged) {
  const auto mean_of_last = [&](Index steps) {
    double sum = 0;
    for (Index step = logged.step - steps; step < logged.step; ++step) sum += curve[step].loss;
    return sum / steps;
  };
  const double usual = mean_of_last(logged.steps_averaged);
  if (!logged.may_average_one_more || logged.steps_averaged == logged.step) return usual;
  const double longer = mean_of_last(logged.steps_averaged + 1);
  return std::abs(longer - logged.loss) < std::abs(usual - logged.loss) ? longer : usual;
}

class Checker {
 public:
  Checker(Variant run, Index steps, const Network& network, VariantRunner variants, World& world)
      : run_(std::move(run)),
        steps_(steps),
        network_(network),
        variants_(std::move(variants)),
        world_(world),
        tolerance_(run_.workload.summation.in_fp8 ? DType::fp8 : run_.workload.precision,
                   run_.workload.options.attention.fast_softmax),
        verdict_{.run = describe(run_.workload.layout)} {}

  Verdict against(const Layout& baseline, const Registry& registry) {
    verdict_.baseline = describe(baseline) + ", without the schedule";
    if (run_.workload.summation.is_exact) {
      tolerance_ = Tolerance::none();
      verdict_.notes.emplace_back(
          "With train.exact no bit may differ. So the baseline must use the run's attention "
          "kernel, which only a check without train.exact compares with another.");
    }
    if (run_.workload.options.dropout_seeds != DropoutSeeds::per_rank ||
        network_.config.attention_dropout == 0) {
      compare_in_full(run_, baseline);
      return conclude();
    }
    verdict_.notes.emplace_back(
        "With per_rank seeds the dropout masks differ by design, so the table below has "
        "dropout off.");
    Variant steady = run_;
    steady.workload.model = without_dropout(network_.config, registry);
    compare_in_full(steady, baseline);
    compare_with_seeds(baseline);
    return conclude();
  }

  Verdict against(const LossLog& log, const std::string& path) {
    std::vector<LoggedLoss> common = log.losses;
    std::erase_if(common, [&](const LoggedLoss& logged) {
      return logged.step < logged.steps_averaged || logged.step > steps_;
    });
    if (common.empty()) {
      refuse("{}: logs steps {} to {}, and the config runs steps 1 to {}: none is in common.", path,
             log.losses.front().step, log.losses.back().step, steps_);
    }
    verdict_.baseline = path;
    if (run_.workload.summation.is_exact && log.is_exact) {
      tolerance_ = Tolerance::none();
    } else if (run_.workload.summation.is_exact) {
      verdict_.notes.emplace_back(
          "The log is not of a run with train.exact, so the usual tolerances apply.");
    }
    Variant run = run_;
    for (const ValidationLoss& logged : log.validation) run.validate_after.insert(logged.step);
    const VariantResult ours = variants_.train(std::move(run), common.back().step, 0);
    for (LoggedLoss logged : common) {
      // A step in which no token counts is logged as null, and its result holds 0.
      if (std::isnan(logged.loss) && ours.steps[logged.step - 1].empty) logged.loss = 0;
      verdict_.steps.push_back({logged.step,
                                {loss_as_logged(ours.steps, logged), logged.loss,
                                 is_exact() ? 0 : tolerance_.loss(logged.step) + log.rounding}});
    }
    for (const auto& [step, loss] : log.validation) {
      if (!ours.validation.contains(step)) continue;
      verdict_.validation.push_back({step, {ours.validation.at(step), loss}});
    }
    allow_for_sensitivity(run_, ours.steps);
    if (!verdict_.match() && !log.caveat.empty()) verdict_.notes.push_back(log.caveat);
    if (!verdict_.match() && log.losses.front().step == 0) {
      verdict_.notes.emplace_back(
          "The log has a step 0, but Plait counts from 1. If that is its first training step, add "
          "1 to its steps.");
    }
    return conclude();
  }

 private:
  bool is_exact() const { return tolerance_.loss(1) == 0; }

  Verdict conclude() {
    if (verdict_.match() && !is_exact() && run_.workload.precision == DType::bf16) {
      verdict_.notes.emplace_back(
          "In bf16 this check is coarse: a small fault, such as a window that is off by one, can "
          "pass. With train.exact=true, it allows no difference at all.");
    }
    return std::move(verdict_);
  }

  // The model as it was written, so that the baseline shares no fault with the schedule. It does
  // recompute where the run does, because it may not fit otherwise.
  static Variant baseline_of(const Variant& run, const Layout& layout) {
    Variant baseline{"baseline", run.workload, run.weights};
    baseline.workload.layout = layout;
    baseline.workload.inspection.as_baseline = true;
    baseline.workload.auto_micro_batch = true;
    return baseline;
  }

  void compare_in_full(const Variant& run, const Layout& layout) {
    Variant baseline = baseline_of(run, layout);
    const auto [ours, theirs] = compare_gradients_at(1, run, baseline, steps_);
    // A step in which no token counts has no gradients.
    const Index first = std::ranges::find(ours, false, &StepResult::empty) - ours.begin() + 1;
    if (first > 1 && first <= steps_) compare_gradients_at(first, run, baseline, first);
    for (Index step = 1; step <= steps_; ++step) {
      const StepResult& a = ours[step - 1];
      const StepResult& b = theirs[step - 1];
      verdict_.steps.push_back(
          {step, Pair{a.loss, b.loss, tolerance_.loss(step)},
           Pair{a.gradient_norm, b.gradient_norm, tolerance_.gradient(step) * b.gradient_norm}});
    }
    allow_for_sensitivity(baseline, theirs);
    if (const std::optional<Index> step = verdict_.first_step(); step > 1) {
      compare_gradients_at(*step, run, baseline, *step);
    }
  }

  // Trains both. `baseline` is left following the run's choices of experts, if it makes any.
  std::pair<VariantResult, VariantResult> train_both(Variant run, Variant& baseline, Index steps,
                                                     Index step) {
    const bool has_ties =
        !is_exact() && std::ranges::any_of(network_.parameters, &Parameter::experts);
    if (has_ties) {
      run.workload.inspection.choice_log = ChoiceLog::record;
      baseline.workload.inspection.choice_log = ChoiceLog::follow;
      baseline.tie_margin = [this](Index at) { return tolerance_.tie(at); };
    }
    VariantResult ours = variants_.train(std::move(run), steps, step);
    baseline.choices = std::move(ours.choices);
    return {std::move(ours), variants_.train(baseline, steps, step)};
  }

  std::pair<Curve, Curve> compare_gradients_at(Index step, const Variant& run, Variant& baseline,
                                               Index steps) {
    const auto [ours, theirs] = train_both(run, baseline, steps, step);
    verdict_.gradient_step = step;
    verdict_.gradient_tolerance = tolerance_.gradient(step);
    verdict_.gradients =
        compare_gradients(network_.parameters, ours.gradients, theirs.gradients, world_.group());
    compare_activations_at(step, run, baseline);
    return {ours.steps, theirs.steps};
  }

  // In runs of their own, since probes keep kernels from being fused.
  void compare_activations_at(Index step, Variant run, Variant baseline) {
    run.workload.inspection.has_probes = baseline.workload.inspection.has_probes = true;
    const auto [ours, theirs] = train_both(std::move(run), baseline, step, step);
    verdict_.activations = compare_activations(ours.activations, theirs.activations, is_exact());
    verdict_.head = training_graph(baseline.workload).nodes.back().path;
  }

  // Training can amplify rounding without bound, as it does at a loss spike. Before a late
  // difference is called a fault, this measures what one rounding does to a variant's own curve.
  void allow_for_sensitivity(const Variant& variant, const Curve& curve) {
    // One control's drift is a random draw, and by chance can be far below the typical one.
    constexpr int most_controls = 4;
    const std::optional<Index> suspect = verdict_.first_step();
    if (!suspect || *suspect == 1 || is_exact()) return;
    double drift = 0;
    for (int seed = 0; seed < most_controls && verdict_.first_step(); ++seed) {
      Variant control = variant;
      control.name = "control";
      control.weights = perturbed(variant.weights, variant.workload.precision, seed);
      // Later controls stop early, so that a real fault in a long run is soon reported. One that
      // explains every step so far is run further, since its drift goes on growing too.
      for (Index steps = 0; verdict_.first_step() > steps;) {
        const Index wanted = seed == 0 ? std::ssize(curve) : 4 * *verdict_.first_step();
        steps = std::min(wanted, std::ssize(curve));
        const Curve moved = variants_.train(control, steps, 0).steps;
        drift = std::max(drift, allow_drift(verdict_.steps, curve, moved));
      }
    }
    verdict_.notes.push_back(fmt::format(
        "Step {} is beyond the usual tolerance, so the {} was repeated from weights moved by one "
        "rounding. Its own loss drifted by up to {:.1e}, and each step allows {} times the drift "
        "so far.",
        *suspect, variant.name, drift, drift_margin));
  }

  // The weights and the samples stay the same throughout. Only the masks' seed changes.
  void compare_with_seeds(const Layout& layout) {
    const auto curve_of = [&](Variant variant, std::uint64_t seed_offset) {
      variant.name += " with dropout";
      variant.workload.seed += seed_offset;
      return variants_.train(std::move(variant), steps_, 0).steps;
    };
    const Variant baseline = baseline_of(run_, layout);
    const Curve same_seed = curve_of(baseline, 0);
    verdict_.seeds = {root_mean_square_distance(curve_of(run_, 0), same_seed),
                      std::max(root_mean_square_distance(curve_of(baseline, 1), same_seed),
                               root_mean_square_distance(curve_of(baseline, 2), same_seed))};
  }

  Variant run_;
  Index steps_;
  const Network& network_;
  VariantRunner variants_;
  World& world_;
  Tolerance tolerance_;
  Verdict verdict_;
};

}  // namespace

Verdict check_parity(Config config, const Registry& registry, World& world,
                     const std::string& against, const Compiler& compile) {
  world.set_timeout(config.parallel.timeout_s);
  if (config.train.steps < 1 && !config.train.epochs) {
    refuse("{} is 0, which leaves nothing to compare.", config.keys.name("train.steps"));
  }
  const std::optional<Layout> baseline = baseline_layout(against, world.size());
  if (!baseline && !is_there(against)) {
    refuse("--against is '{}'. Give zero3, zero2, zero1, ddp, single, or the path of a loss log.",
           against);
  }
  const LossLog log = baseline ? LossLog() : read_loss_log(against);

  const Reporter& reporter = world.reporter();
  config = with_fitted_seq_len(config, DataUse::training, registry, reporter);
  const Model model = load_model(model_spec(config), registry, reporter, &world.group());
  const Network& network = model.network;
  const Layout layout =
      resolve_layout(config.parallel, config.train, world.size(), network.config, config.keys);
  TrainingData data = open_training_data(data_spec(config), model, reporter);
  config = with_steps_for(config, data.train.count());
  Compute compute = open_compute(config.train, config.keys, world);
  warn_of_shared_seeds(config.parallel.dropout_seeds, reporter);

  Workload workload = make_workload(config, network, layout, compute.precision, compute.machine);
  if (network.references > 0) {
    prepare_for(data, workload);
    std::vector<ReferenceScores::Need> needs = {
        {data.train, Range{0, config.train.steps * workload.global_batch}}};
    if (data.validation && !baseline) needs.push_back({*data.validation});
    ReferenceScores scores;
    scores.score(needs, reference_of(model_spec(config), model.vocabulary, registry, world),
                 workload, *compute.device, world);
    data.train = scores.attached_to(data.train);
    if (needs.size() > 1) data.validation = scores.attached_to(*data.validation);
  }
  Checker checker({"run", workload, network.weights, compile}, config.train.steps, network,
                  {std::move(data), std::move(compute), world}, world);
  return baseline ? checker.against(*baseline, registry) : checker.against(log, against);
}

}  // namespace plait
