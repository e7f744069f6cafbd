#include "launcher/checkpoint/checkpointer.h"

#include <map>
#include <set>

#include "core/error.h"
#include "core/units.h"
#include "launcher/checkpoint/own_sources.h"
#include "models/fields.h"
#include "parallel/optimizer/slots.h"
#include "parallel/ranks/tree.h"
#include "parallel/runtime/state.h"

namespace plait {

Checkpointer::Checkpointer(const ModelSpec& given, const Model& model, const DataSpec& data_spec,
                           const TrainingData& data, const OptimizerSettings& optimizer,
                           const Registry& registry, ProcessGroup& world, CheckpointStore& store)
    : description_(description_of(model, data.end_of_turn)),
      base_weights_(model.network.weights),
      optimizer_(optimizer),
      position_(data_spec, model.network, data.train, world) {
  const NetworkSpec& spec = given.network;
  const Network& network = model.network;
  // Checkpoints and exports name the longest length that the model has been trained on.
  if (network.takes_any_length() && !spec.request.has("max_positions")) {
    description_.config.max_positions = std::max(network.config.max_positions, spec.seq_len);
  }
  require_agreement(world, "the model", checkpoint_json(description_));
  newest_ = store.newest_intact();
  if (!newest_) {
    if (world.rank() == 0) origin_ = origin_of(given.origin);
    return;
  }
  const CheckpointInfo& info = newest_->info();
  origin_ = info.origin;
  newest_name_ = store.folder_of(info.step).string();
  const ModelDescription saved = parse_checkpoint_json(info.model, newest_name_, registry.families);
  resumes_at_ = {info.step, position_.resume(data_spec, network, info, newest_name_, notes_)};
  check_model(spec, network, saved.config);
  check_lora(spec, saved.lora);
  check_weights(network);
  check_replacement(spec, network, saved.replaced_module);
  check_slots(network);
  // A weight that an earlier job has trained needs fp32, even if it is frozen now.
  std::erase_if(description_.half_types,
                [&](const auto& entry) { return !saved.half_types.contains(entry.first); });
}

void Checkpointer::check_model(const NetworkSpec& spec, const Network& network, ModelConfig saved) {
  if (network.takes_any_length()) {
    int& longest = description_.config.max_positions;
    if (!spec.request.has("max_positions")) longest = std::max(longest, saved.max_positions);
    saved.max_positions = network.config.max_positions;
  }
  const std::optional<ModelDifference> difference = first_difference(network.config, saved);
  if (!difference || spec.allows_changed_model) return;
  refuse(
      "{} is {}, but {} holds a different model, with {}. Name another output to start a new "
      "run, or set checkpoint.allow_changed_model=true if the weights keep their shapes.",
      spec.keys.name("model." + difference->field), difference->first, newest_name_,
      difference->second);
}

void Checkpointer::check_lora(const NetworkSpec& spec,
                              const std::optional<TrainedLora>& saved) const {
  const std::optional<TrainedLora>& ours = description_.lora;
  const auto rank_of = [](const auto& lora) { return lora ? lora->settings.rank : 0; };
  if (rank_of(ours) != rank_of(saved)) {
    refuse("{} is {}, but {} was trained with {}. Undo that, or name another output.",
           spec.keys.name("lora.rank"), rank_of(ours), newest_name_, rank_of(saved));
  }
  if (!ours) return;
  if (ours->base.hash != saved->base.hash) {
    refuse(
        "The adapters in {} were trained on other weights than this run starts from. Name those, "
        "which were {}, or another output.",
        newest_name_,
        saved->base.source.empty() ? fmt::format("fresh from train.seed {}", saved->base.seed)
                                   : saved->base.source);
  }
  if (ours->settings.quantize != saved->settings.quantize && !spec.allows_changed_model) {
    refuse(
        "{} has changed: {} was trained on a base {} nf4. Undo that, or set "
        "checkpoint.allow_changed_model=true.",
        spec.keys.name("lora.quantize"), newest_name_,
        saved->settings.quantize == Quantization::nf4 ? "in" : "that was not in");
  }
  if (ours->settings.scale() != saved->settings.scale() && !spec.allows_changed_model) {
    refuse(
        "{} comes to {}, but {} was trained with {}. Undo that, or set "
        "checkpoint.allow_changed_model=true.",
        spec.keys.name("lora.alpha"), ours->settings.alpha_or_default(), newest_name_,
        saved->settings.alpha_or_default());
  }
}

// The model and the checkpoint must have the same weights, whatever the config allows.
void Checkpointer::check_weights(const Network& network) const {
  std::vector<Parameter> stored = network.parameters;
  std::erase_if(stored, [](const Parameter& one) { return !one.storage.is_saved; });
  newest_->require(stored, StateKind::weight);
  std::set<std::string_view> kept;
  for (const Parameter& parameter : network.parameters) kept.insert(parameter.name);
  for (const std::string& name : newest_->parameters()) {
    if (kept.contains(name)) continue;
    refuse(
        "{} holds {:.200}, which this model lacks, so going on would drop trained weights. Undo "
        "the change to the model, or name another output.",
        newest_name_, name);
  }
}

// A replacement may be added to a run that had none, or whose checkpoint does not record one.
void Checkpointer::check_replacement(const NetworkSpec& spec, const Network& network,
                                     const std::string& saved) const {
  if (saved.empty() || saved == network.replaced_module || spec.allows_changed_model) return;
  refuse(
      "{} was trained with a schedule that replaces {:.200}, and this run's does not. Use that "
      "schedule, or set checkpoint.allow_changed_model=true.",
      newest_name_, saved);
}

// What is frozen may change between two jobs, as when layers are thawed one after another.
void Checkpointer::check_slots(const Network& network) {
  std::map<std::string_view, std::vector<Parameter>> kept;  // By slot.
  Index thawed = 0;
  Index frozen = 0;
  Index moved = 0;
  for (const Parameter& parameter : network.parameters) {
    const bool had_muon = newest_->holds(parameter, slot::momentum);
    const bool was_trained = had_muon || newest_->holds(parameter, slot::first_moment);
    if (was_trained == parameter.is_frozen())
      (parameter.is_frozen() ? frozen : thawed) += parameter.size();
    if (!was_trained || parameter.is_frozen()) continue;
    if (had_muon != uses_muon(optimizer_, parameter)) {
      moved += parameter.size();
      continue;
    }
    for (const StateKind kind : slots_of(had_muon)) kept[kind.name].push_back(parameter);
  }
  for (const StateKind kind : slot::all) newest_->require(kept[kind.name], kind);
  if (moved > 0) {
    notes_ += fmt::format("optimizer.type has changed, so the optimizer state of {} starts at 0.\n",
                          counted(moved, "parameter"));
  }
  if (thawed > 0) {
    notes_ +=
        fmt::format("{} that were frozen are now trained. Their optimizer state starts at 0.\n",
                    counted(thawed, "parameter"));
  }
  if (frozen > 0) {
    notes_ += fmt::format("{} are now frozen. Later checkpoints leave out their optimizer state.\n",
                          counted(frozen, "parameter"));
  }
}

void Checkpointer::load_weights(const Checkpoint& saved, Trainer& trainer) const {
  load_state(trainer.executor(), StateKind::weight,
             [&, read = saved.reader(StateKind::weight)](
                 const Parameter& parameter, const Region& region, std::span<float> out) {
               (parameter.storage.is_saved ? read : base_weights_)(parameter, region, out);
             });
}

void Checkpointer::restore(Trainer& trainer) {
  const Checkpoint& saved = newest_.value();
  load_weights(saved, trainer);
  for (const StateKind kind : slot::all) {
    const auto read_or_zero = [&, read = saved.reader(kind)](const Parameter& parameter,
                                                             const Region& region,
                                                             std::span<float> out) {
      if (saved.holds(parameter, kind)) return read(parameter, region, out);
      std::ranges::fill(out, 0);
    };
    load_state(trainer.executor(), kind, read_or_zero);
  }
  trainer.set_updates(newest_->info().adam_count);
  // Its open files would hold on to their disk space once they are removed.
  newest_.reset();
}

CheckpointInfo Checkpointer::info_at(const RunPosition& position, const Trainer& trainer) const {
  CheckpointInfo info;
  position_.describe(info);
  info.model = checkpoint_json(description_);
  info.origin = origin_;
  info.step = position.step;
  info.samples = position.samples;
  info.adam_count = trainer.updates();
  return info;
}

}  // namespace plait
