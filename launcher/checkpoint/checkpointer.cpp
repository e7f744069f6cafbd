#include "launcher/checkpoint/checkpointer.h"

#include <set>

#include "core/error.h"
#include "core/units.h"
#include "data/dataset/samples.h"
#include "data/words.h"
#include "models/fields.h"
#include "parallel/optimizer/slots.h"
#include "parallel/ranks/agreement.h"
#include "parallel/runtime/state.h"

namespace plait {
namespace {

constexpr std::string_view order_start = "data.seq_len ";

// With the tokens, this decides which sample comes at each position. Checkpoints store the text.
std::string describe_order(const Config& config, bool is_masked, const Samples& samples,
                           Index seq_len) {
  return fmt::format(
      "{}{}, {}{}{}", order_start, seq_len,
      config.data.shuffle ? fmt::format("shuffled with train.seed {}", config.train.seed)
                          : "data.shuffle false",
      is_masked ? fmt::format(", train.objective masked with train.seed {}", config.train.seed)
                : "",
      samples.packing() == PackingMode::records ? ", data.packing records" : "");
}

// 0 if the text has none.
Index seq_len_in(std::string_view order) {
  if (!order.starts_with(order_start)) return 0;
  order.remove_prefix(order_start.size());
  return parse_integer(order.substr(0, order.find(','))).value_or(0);
}

// No weight of such a model belongs to a position.
bool takes_any_length(const Model& model) { return model.max_sequence == 0; }

// The position that is as many epochs and tokens into the data, once it is cut to another length.
Index recut(Index position, Index tokens, const SampleSpacing& before, const SampleSpacing& after) {
  const Index old_epoch = before.samples_in(tokens);
  return position / old_epoch * after.samples_in(tokens) +
         position % old_epoch * before.stride / after.stride;
}

}  // namespace

Checkpointer::Checkpointer(const Config& config, const Registry& registry, const Model& model,
                           const Samples& samples, ProcessGroup& world, CheckpointStore& store)
    : description_(description_of(model)),
      base_weights_(model.weights),
      identity_{.data_fingerprint = samples.tokens().fingerprint(),
                .data_order = describe_order(config, model.objective == Objective::masked, samples,
                                             config.data.seq_len)},
      slots_(slots_of(config.optimizer)) {
  require_agreement(world, "the model", checkpoint_json(description_));
  require_agreement(world, "data.train",
                    fmt::format("{} tokens with the hash {:016x}", samples.tokens().size(),
                                identity_.data_fingerprint));
  newest_ = store.newest_intact();
  if (!newest_) return;
  const CheckpointInfo& info = newest_->info();
  newest_name_ = store.folder_of(info.step).string();
  const ModelDescription saved = parse_checkpoint_json(info.model, newest_name_, registry.families);
  resumes_at_ = {info.step, samples_taken(config, model, samples)};
  check_model(config, model, saved.config);
  check_lora(config, saved.lora);
  check_weights(model);
  check_replacement(config, model, saved.replaced_module);
  check_slots(model);
  // What an earlier job has trained fits a narrow type no more.
  std::erase_if(description_.narrow_types,
                [&](const auto& entry) { return !saved.narrow_types.contains(entry.first); });
}

Index Checkpointer::samples_taken(const Config& config, const Model& model,
                                  const Samples& samples) {
  const CheckpointInfo& info = newest_->info();
  const Index tokens = samples.tokens().size();
  const bool same_tokens = info.data_fingerprint == identity_.data_fingerprint;
  if (same_tokens && info.data_order == identity_.data_order) return info.samples;
  if (config.checkpoint.allow_changed_data) return 0;

  const Index old_length = seq_len_in(info.data_order);
  const bool is_masked = model.objective == Objective::masked;
  const SampleSpacing old_spacing(old_length, is_masked);
  if (same_tokens && takes_any_length(model) && samples.records() == nullptr &&
      old_spacing.stride > 0 && old_spacing.samples_in(tokens) > 0 &&
      info.data_order == describe_order(config, is_masked, samples, old_length)) {
    notes_ += fmt::format(
        "data.seq_len was {} and is now {}. The run goes on as many tokens into its epoch{}.\n",
        old_length, config.data.seq_len,
        config.data.shuffle ? ", whose samples are cut and shuffled anew" : "");
    return recut(info.samples, tokens, old_spacing, {config.data.seq_len, is_masked});
  }
  const std::string change = same_tokens ? fmt::format("it had {}, and this run has {}",
                                                       info.data_order, identity_.data_order)
                                         : fmt::format(
                                               "{} gives other tokens. Its files, data.tokenizer, "
                                               "the chat template or a data.validation "
                                               "fraction differ",
                                               config.name("data.train"));
  refuse(
      "The data has changed since {} was saved: {}. Undo that, name another output, or set "
      "checkpoint.allow_changed_data=true to go on from the new data's start.",
      newest_name_, change);
}

void Checkpointer::check_model(const Config& config, const Model& model, ModelConfig saved) {
  if (takes_any_length(model)) {
    // Checkpoints and exports go on naming the longest length that the model has been trained on.
    if (!config.model.max_positions) {
      description_.config.max_positions = std::max(saved.max_positions, model.config.max_positions);
    }
    saved.max_positions = model.config.max_positions;
  }
  const std::optional<ModelDifference> difference = first_difference(model.config, saved);
  if (!difference || config.checkpoint.allow_changed_model) return;
  refuse(
      "{} is {}, but {} holds a different model, with {}. Name another output to start a new "
      "run, or set checkpoint.allow_changed_model=true if the weights keep their shapes.",
      config.name("model." + difference->field), difference->first, newest_name_,
      difference->second);
}

void Checkpointer::check_lora(const Config& config, const std::optional<TrainedLora>& saved) const {
  const std::optional<TrainedLora>& ours = description_.lora;
  const auto rank_of = [](const auto& lora) { return lora ? lora->settings.rank : 0; };
  if (rank_of(ours) != rank_of(saved)) {
    refuse("{} is {}, but {} was trained with {}. Undo that, or name another output.",
           config.name("lora.rank"), rank_of(ours), newest_name_, rank_of(saved));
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
  if (ours->settings.scale() != saved->settings.scale() && !config.checkpoint.allow_changed_model) {
    refuse(
        "{} comes to {}, but {} was trained with {}. Undo that, or set "
        "checkpoint.allow_changed_model=true.",
        config.name("lora.alpha"), ours->settings.alpha_or_default(), newest_name_,
        saved->settings.alpha_or_default());
  }
}

// The model and the checkpoint must have the same weights, whatever the config allows.
void Checkpointer::check_weights(const Model& model) const {
  std::vector<Parameter> stored = model.parameters;
  std::erase_if(stored, std::mem_fn(&Parameter::in_base));
  newest_->require(stored, StateKind::weight);
  std::set<std::string_view> kept;
  for (const Parameter& parameter : model.parameters) kept.insert(parameter.name);
  for (const std::string& name : newest_->parameters()) {
    if (kept.contains(name)) continue;
    refuse(
        "{} holds {:.200}, which this model lacks, so going on would drop trained weights. Undo "
        "the change to the model, or name another output.",
        newest_name_, name);
  }
}

// A checkpoint that names no replacement may be from before they were recorded.
void Checkpointer::check_replacement(const Config& config, const Model& model,
                                     const std::string& saved) const {
  if (saved.empty() || saved == model.replaced_module || config.checkpoint.allow_changed_model) {
    return;
  }
  refuse(
      "{} was trained with a schedule that replaces {:.200}, and this run's does not. Use that "
      "schedule, or set checkpoint.allow_changed_model=true.",
      newest_name_, saved);
}

// What is frozen may change between two jobs, as when layers are thawed one after another.
void Checkpointer::check_slots(const Model& model) {
  std::vector<Parameter> still_trained;
  Index thawed = 0;
  Index frozen = 0;
  for (const Parameter& parameter : model.parameters) {
    const bool was_trained = newest_->holds(parameter, slots_.front());
    if (was_trained && !parameter.frozen) still_trained.push_back(parameter);
    if (was_trained == parameter.frozen) (parameter.frozen ? frozen : thawed) += parameter.size();
  }
  for (const StateKind kind : slots_) newest_->require(still_trained, kind);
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

void Checkpointer::restore(Trainer& trainer) {
  const Checkpoint& saved = newest_.value();
  load_state(trainer.executor(), StateKind::weight,
             [&, read = saved.reader(StateKind::weight)](
                 const Parameter& parameter, const Region& region, std::span<float> out) {
               (parameter.in_base ? base_weights_ : read)(parameter, region, out);
             });
  for (const StateKind kind : slots_) {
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
  CheckpointInfo info = identity_;
  info.model = checkpoint_json(description_);
  info.step = position.step;
  info.samples = position.samples;
  info.adam_count = trainer.updates();
  return info;
}

}  // namespace plait
