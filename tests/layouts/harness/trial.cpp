#include "tests/layouts/harness/trial.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include <fmt/format.h>

#include "core/graph/tracer.h"
#include "core/ops/rewrites.h"
#include "core/random.h"
#include "kernels/registry.h"
#include "parallel/optimizer/slots.h"
#include "parallel/ranks/tree.h"
#include "parallel/runtime/state.h"
#include "schedules/rules.h"

namespace plait::testing {
namespace {

void noisy_weights(const Parameter& parameter, const Region& region, std::span<float> out) {
  Parameter noisy = parameter;
  if (noisy.deviation == 0) noisy.deviation = 0.05F;
  fresh_weights(7)(noisy, region, out);
}

// Tokens that depend on the step, the sample and the position alone.
class Batch {
 public:
  Batch(const Trial& trial, Index step, Range samples) {
    const int length = trial.workload.sequence;
    const auto counted = [&](Index sample) {
      return trial.counted_tokens.empty() ? length : trial.counted_tokens[sample];
    };
    for (Index sample = 0; sample < trial.workload.global_batch; ++sample) {
      counted_ += counted(sample);
      if (samples.contains(sample) && !trial.lengths.empty())
        lengths_.push_back(trial.lengths[sample]);
      for (int position = 0; samples.contains(sample) && position < length; ++position) {
        const std::uint64_t key = mix(step, sample);
        tokens_.push_back(mix(key, position) % trial.vocabulary);
        targets_.push_back(mix(key, position + 1) % trial.vocabulary);
        weights_.push_back(position >= length - counted(sample) ? 1 : 0);
        references_.push_back(mix(key, 2 * length + position) % 2 == 0 ? 3.25F : -2.75F);
        if (trial.document_length == 0) continue;
        const bool starts = position == 0 || mix(~key, position) % trial.document_length == 0;
        positions_.push_back(starts ? 0 : positions_.back() + 1);
        if (trial.workload.objective.data != Objective::Data::preference_pairs) continue;
        sides_.push_back(position == 0 ? 1 : starts ? -sides_.back() : sides_.back());
        if (!starts || sides_.back() > 0) continue;
        const int chosen = positions_[positions_.size() - 2] + 1;
        if (trial.workload.objective.shares_prompts)
          positions_.back() = mix(key, ~position) % chosen;
      }
    }
  }

  LocalBatch view() const {
    return {tokens_, targets_, weights_, positions_, lengths_, sides_, references_};
  }
  Index counted() const { return counted_; }

 private:
  std::vector<std::int32_t> tokens_;
  std::vector<std::int32_t> targets_;
  std::vector<float> weights_;
  std::vector<std::int32_t> positions_;
  std::vector<std::int32_t> lengths_;
  std::vector<std::int8_t> sides_;
  std::vector<float> references_;
  Index counted_ = 0;
};

// Calls `visit` with each element's index in the whole parameter, and its index in the region.
template <class Visit>
void for_each_element(const Parameter& parameter, const Region& region, Visit visit) {
  Index local = 0;
  for (Index row = region.rows.begin; row < region.rows.end; ++row) {
    for (Index column = region.columns.begin; column < region.columns.end; ++column) {
      visit(row * parameter.columns + column, local++);
    }
  }
}

bool has_slot(const OptimizerSettings& optimizer, const Parameter& parameter, StateKind kind) {
  return !parameter.is_frozen() &&
         std::ranges::count(slots_of(uses_muon(optimizer, parameter)), kind) > 0;
}

// Assembles the primary copies on every rank, and checks all other copies against them.
Tensors gather(Executor& executor, StateKind kind, std::string& faults,
               const OptimizerSettings& optimizer = {}) {
  const bool is_slot = std::ranges::count(slot::all, kind) > 0;
  std::map<std::string, Index> starts;
  Index total = 0;
  for (const Parameter& parameter : executor.program().parameters) {
    if (kind == StateKind::weight ? parameter.is_quantized() : parameter.is_frozen()) continue;
    if (is_slot && !has_slot(optimizer, parameter, kind)) continue;
    starts[parameter.name] = std::exchange(total, total + parameter.size());
  }
  if (total == 0) return {};
  std::vector<float> all(2 * total);  // The values, then how many ranks gave each.
  visit_state(executor, kind, [&](const Parameter& parameter, const Region& region, auto values) {
    float* whole = &all[starts.at(parameter.name)];
    for_each_element(parameter, region, [&](Index index, Index local) {
      whole[index] = values[local];
      ++whole[total + index];
    });
  });
  const Tensor sum = Tensor::at(all.data(), DType::f32, 1, 2 * total);
  executor.group(world_group).run({Transfer::Kind::all_reduce, sum, sum});

  const auto check = [&](const Parameter& parameter, const Region& region, auto values) {
    const float* whole = &all[starts.at(parameter.name)];
    bool equal = true;
    for_each_element(parameter, region, [&](Index index, Index local) {
      equal = equal && whole[index] == values[local];
    });
    if (!equal) faults += fmt::format("the copies of {} differ\n", parameter.name);
  };
  visit_state(executor, kind, check, Copies::all);
  if (std::count(all.begin() + total, all.end(), 1.0F) != total) {
    faults += "the primary copies do not cover each element once\n";
  }

  Tensors tensors;
  for (const Parameter& parameter : executor.program().parameters) {
    if (!starts.contains(parameter.name)) continue;
    const auto start = all.begin() + starts[parameter.name];
    tensors[parameter.name].assign(start, start + parameter.size());
  }
  return tensors;
}

ParameterReader reader_of(const Tensors& tensors) {
  return [&](const Parameter& parameter, const Region& region, std::span<float> out) {
    if (parameter.is_quantized()) return noisy_weights(parameter, region, out);
    const std::vector<float>& whole = tensors.at(parameter.name);
    for_each_element(parameter, region,
                     [&](Index index, Index local) { out[local] = whole[index]; });
  };
}

// Goes on from `earlier`, if that has steps.
TrialResult run_on(const Trial& trial, ProcessGroup& ranks, const TrialResult& earlier = {}) {
  const Workload& workload = trial.workload;
  const std::unique_ptr<Device> device =
      trial.open_device ? trial.open_device()
                        : open_device("cpu", {.exact = workload.summation.is_exact});
  Program program = compile_training(workload, ranks.rank());
  if (trial.tamper) trial.tamper(program);
  Executor executor(std::move(program), *device, ranks);
  Trainer trainer(executor, workload.sequence, workload.global_batch, workload.optimizer);

  TrialResult result = earlier;
  result.parameters = executor.program().parameters;
  std::string faults;
  if (earlier.steps.empty()) {
    load_state(executor, StateKind::weight, trial.weights ? trial.weights : noisy_weights);
    result.initial_weights = gather(executor, StateKind::weight, faults);
  } else {
    load_state(executor, StateKind::weight, reader_of(earlier.final_weights));
    for (const StateKind slot : slot::all)
      load_state(executor, slot, reader_of(result.final_slots[slot.name]));
    trainer.set_updates(std::ranges::count(earlier.steps, false, &StepResult::skipped));
  }
  for (Index step = std::ssize(earlier.steps) + 1; step <= trial.steps; ++step) {
    const Batch batch(trial, step, trainer.samples());
    result.steps.push_back(trainer.step(step, batch.view(), batch.counted()));
    if (workload.summation.is_exact) result.state_hashes.push_back(trainer.state_hash());
    if (step == 1) result.gradients = gather(executor, StateKind::gradient, faults);
  }
  for (const StateKind slot : slot::all) {
    if (workload.summation.is_exact)
      result.final_slots[slot.name] = gather(executor, slot, faults, workload.optimizer);
  }
  for (const auto& [name, value] : trainer.metrics()) result.loss_terms[name] = value;
  result.final_weights = gather(executor, StateKind::weight, faults);
  const Batch unseen(trial, 0, trainer.samples());
  result.validation_loss = trainer.evaluate(unseen.view()).loss();
  for (const std::string& theirs : ranks.exchange(faults)) result.faults += theirs;
  return result;
}

// Gives all ranks what they need of the first one's result to go on from it.
void share_state(TrialResult& result, const Workload& workload, ProcessGroup& world) {
  result.steps = broadcast(world, std::move(result.steps));
  for (const Parameter& parameter : training_graph(workload).parameters) {
    result.final_weights[parameter.name] =
        broadcast(world, std::move(result.final_weights[parameter.name]));
    for (const StateKind slot : slot::all) {
      if (has_slot(workload.optimizer, parameter, slot))
        result.final_slots[slot.name][parameter.name] =
            broadcast(world, std::move(result.final_slots[slot.name][parameter.name]));
    }
  }
}

std::string gradient_differences(const Parameter& parameter, const std::vector<float>& expected,
                                 const std::vector<float>& actual, double tolerance) {
  std::string text;
  double query_scale = 0;
  for (const ParameterPart& part : parameter.parts) {
    double scale = 0;
    double difference = 0;
    for_each_element(parameter, parameter.region_of(part), [&](Index index, Index) {
      scale = std::max<double>(scale, std::abs(expected[index]));
      const double error = std::abs(expected[index] - actual[index]);
      difference = std::isnan(error) ? INFINITY : std::max(difference, error);
    });
    // Without rotary, the key bias's gradient is zero apart from rounding.
    if (part.name == "q") query_scale = scale;
    if (part.name == "k" && parameter.is_vector()) scale = std::max(scale, query_scale);
    if (difference <= tolerance * scale) continue;
    text += fmt::format("the gradient of {} {} is off by {:.1e} of its scale\n", parameter.name,
                        part.name, difference / scale);
  }
  return text;
}

}  // namespace

ModelRequest awkward_model(const std::string& type, double dropout) {
  ModelRequest request{
      .type = type,
      .fields = {
          {"layers", 9}, {"hidden", 72}, {"heads", 9}, {"vocab", 101}, {"dropout", dropout}}};
  if (type == "gpt_neo") request["window"] = 5;
  return request;
}

ModelRequest small_model(const std::string& type, double dropout) {
  ModelRequest request = awkward_model(type, dropout);
  request["layers"] = 3;
  request["hidden"] = 36;
  return request;
}

Trial make_trial(const ModelRequest& request, int global_batch, int sequence) {
  const ModelConfig config = resolve_model(request, {.tokenizer_vocab = 0, .seq_len = sequence});
  return {.workload = {.model = find_family(built_in_families(), config.type).build(config),
                       .schedule = schedule_decoder,
                       .sequence = sequence,
                       .global_batch = global_batch,
                       .micro_batch = global_batch,
                       .tuning = {.loss_rows = 40},
                       .seed = 3,
                       .optimizer = {.lr = 1e-3, .warmup_steps = 3, .decay_steps = 15}},
          .vocabulary = config.vocab};
}

Trial with_adapters(Trial trial, Lora lora, bool by_part, const std::function<bool()>& is_wanted) {
  const Graph graph = trace(trial.workload.model).graph;
  const std::vector<std::string> adaptable = adaptable_weights(graph);
  for (const Parameter& weight : graph.parameters) {
    if (std::ranges::count(adaptable, weight.name) == 0) continue;
    if (weight.experts > 0 && lora.dropout > 0) continue;
    const std::vector<ParameterPart> whole = {{"", {0, weight.rows}}};
    for (const auto& [part, features, group] :
         by_part&& weight.experts == 0 ? weight.parts : whole) {
      if (is_wanted && !is_wanted() && !lora.adapters.empty()) continue;
      lora.adapters.push_back({weight.name + ".lora" + part, weight.name, features});
    }
  }
  trial.workload.lora = std::move(lora);
  return trial;
}

Trial with_base_in_nf4(Trial trial) {
  for (const Parameter& weight : parameters_of(trial.workload.model)) {
    if (!weight.is_block_matrix()) continue;
    // As if a folder had the second half first.
    trial.workload.lora.quantized[weight.name] = {
        {{weight.rows / 2, weight.rows}, {0, weight.rows / 2}}};
  }
  return trial;
}

Trial on_layout(Trial trial, const Layout& layout, int micro_batch) {
  trial.workload.layout = layout;
  trial.workload.micro_batch = micro_batch;
  return trial;
}

Trial on_one_rank(Trial trial) {
  const auto only_freezing = [whole = trial.workload.schedule](Schedule& s,
                                                               const ScheduleOptions& options) {
    Schedule all;
    whole(all, options);
    for (const Rule& rule : all.rules().list) {
      if (rule.is<Rule::Freeze>()) s[rule.pattern].freeze();
    }
  };
  trial.workload.inspection.as_baseline = trial.workload.summation.is_exact;
  if (!trial.workload.summation.is_exact) {
    trial.workload.schedule = only_freezing;
    if (trial.workload.teacher)
      trial.workload.teacher->schedule = [](Schedule&, const ScheduleOptions&) {};
  }
  trial.workload.counts_every_token = true;
  trial.tamper = {};
  trial.open_device = {};
  return on_layout(trial, {}, trial.workload.global_batch);
}

TrialResult run_trial(const Trial& trial, ProcessGroup& world) {
  const bool takes_part = world.rank() < trial.workload.layout.ranks();
  const std::unique_ptr<ProcessGroup> ranks = world.split(takes_part ? 0 : 1, "trial");
  return takes_part ? run_on(trial, *ranks) : TrialResult{};
}

TrialResult run_resumed(const Trial& first, const Trial& second, ProcessGroup& world) {
  TrialResult earlier = run_trial(first, world);
  share_state(earlier, first.workload, world);
  const bool takes_part = world.rank() < second.workload.layout.ranks();
  const std::unique_ptr<ProcessGroup> ranks = world.split(takes_part ? 0 : 1, "trial");
  return takes_part ? run_on(second, *ranks, earlier) : TrialResult{};
}

std::string exact_differences(const TrialResult& expected, const TrialResult& actual) {
  if (expected.steps.empty() || actual.steps.empty()) return "";
  std::string text = differences(expected, actual, {.loss = 0, .gradient = 0});
  if (expected.state_hashes != actual.state_hashes) text += "the state's hashes differ\n";
  if (expected.final_weights != actual.final_weights) text += "the final weights differ\n";
  return text;
}

std::string differences(const TrialResult& expected, const TrialResult& actual,
                        const Tolerances& tolerances) {
  if (expected.steps.empty() || actual.steps.empty()) return "";
  std::string text = expected.faults + actual.faults;
  const auto compare = [&](const std::string& what, double want, double got, double tolerance) {
    if (!(std::abs(want - got) <= tolerance))
      text += fmt::format("{}: {} != {}\n", what, got, want);
  };
  if (expected.initial_weights != actual.initial_weights) text += "the initial weights differ\n";
  for (const Parameter& parameter : expected.parameters) {
    if (parameter.is_frozen()) continue;
    text += gradient_differences(parameter, expected.gradients.at(parameter.name),
                                 actual.gradients.at(parameter.name), tolerances.gradient);
  }
  for (std::size_t step = 0; step < expected.steps.size(); ++step) {
    const StepResult& want = expected.steps[step];
    const StepResult& got = actual.steps.at(step);
    compare(fmt::format("the loss of step {}", step + 1), want.loss, got.loss, tolerances.loss);
    compare(fmt::format("the norm of step {}", step + 1), want.gradient_norm, got.gradient_norm,
            tolerances.gradient * want.gradient_norm);
  }
  for (const auto& [name, want] : expected.loss_terms) {
    compare(name, want, actual.loss_terms.at(name), tolerances.loss);
  }
  compare("the validation loss", expected.validation_loss, actual.validation_loss, tolerances.loss);
  return text;
}

std::string differences_from_one_rank(const Trial& trial, ProcessGroup& world) {
  const TrialResult expected = run_trial(on_one_rank(trial), world);
  const TrialResult actual = run_trial(trial, world);
  return trial.workload.summation.is_exact ? exact_differences(expected, actual)
                                           : differences(expected, actual);
}

std::string describe(const Workload& workload) {
  const Layout& layout = workload.layout;
  const ScheduleOptions& options = workload.options;
  return fmt::format(
      "{} x {} x {}, context {}, expert {}, zero {}, order {}, chunks {}, batch {} by {}, grain "
      "{}, sequence "
      "parallel {}, "
      "recompute {}, flash {}, attention recompute {}, causal mask {}, documents {}, counts all "
      "{}, {} adapters, {} in nf4, optimizer {}, offload {}, overlap {}, dispatch {}",
      layout.data, layout.pipeline, layout.tensor, layout.context, layout.expert, layout.zero,
      static_cast<int>(layout.order), layout.chunks, workload.global_batch, workload.micro_batch,
      options.grain, options.between_blocks == Sync::sequence, options.recompute,
      options.attention.flash, options.attention.recompute, options.attention.causal_mask,
      workload.has_documents, workload.counts_every_token, workload.lora.adapters.size(),
      workload.lora.quantized.size(), static_cast<int>(workload.optimizer.type),
      workload.optimizer.offload, workload.overlaps(),
      workload.dispatch ? static_cast<int>(*workload.dispatch) : -1);
}

}  // namespace plait::testing
