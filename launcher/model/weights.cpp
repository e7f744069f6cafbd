#include "launcher/model/weights.h"

#include <algorithm>

#include "core/error.h"
#include "models/lora/base.h"
#include "models/starting_weights.h"
#include "parallel/ranks/tree.h"

namespace plait {
namespace {

std::vector<Parameter> without_adapters(const Model& model) {
  std::vector<Parameter> parameters = model.parameters;
  if (model.has_adapters()) {
    std::erase_if(parameters, [](const Parameter& one) { return is_adapter_parameter(one.name); });
  }
  return parameters;
}

// Returns the weights apart from adapters.
ParameterReader take_weights(Model& model, const Pretrained& source, const Registry& registry,
                             std::uint64_t seed, const Reporter& reporter) {
  StoredWeights weights = open_starting_weights(source, registry.families, without_adapters(model),
                                                model.config.vocab, seed, reporter);

  // A checkpoint has all its weights in fp32, but knows those that were only widened.
  const bool knows_narrow = source.is_checkpoint && source.model.config.vocab == model.config.vocab;
  const ParameterTypes& types = knows_narrow ? source.model.narrow_types : weights.types;
  for (const Parameter& parameter : model.parameters) {
    const auto stored = types.find(parameter.name);
    // What is stored with the adapters need not fit the base's type.
    if (model.has_adapters() && !parameter.in_base) continue;
    if (parameter.is_vector || stored == types.end() || stored->second == DType::f32) continue;
    model.narrow_types.insert(*stored);
  }
  return std::move(weights.read);
}

std::uint64_t hash_of_base(const Model& model, const ParameterReader& weights,
                           ProcessGroup* ranks) {
  if (ranks == nullptr) return base_hash(without_adapters(model), weights);
  const std::uint64_t share = base_hash(without_adapters(model), weights, ranks->rank(),
                                        ranks->size(), [&] { ranks->make_progress(); });
  return all_reduce(*ranks, share, std::plus());
}

}  // namespace

void attach_weights(Model& model, const ModelSpec& spec, const AdaptedSource& source,
                    const Registry& registry, const Reporter& reporter) {
  BaseModel base = {source.base, spec.request.qkv_groups, spec.seed};
  if (source.lora && source.lora->is_checkpoint) {
    base = source.lora->base;
    base.source = source.base;
  }
  ParameterReader weights = fresh_weights(base.seed);
  if (const auto stored =
          spec.has_weights() ? find_base(source, registry.families, reporter) : std::nullopt) {
    weights = take_weights(model, *stored, registry, base.seed, reporter);
  }
  const std::string replaced = source.model ? source.model->model.replaced_module : "";
  if (!replaced.empty() && replaced != model.replaced_module && !spec.allows_changed_model) {
    refuse(
        "{} was trained with a schedule that replaces {:.200}, and this one does not. Use that "
        "schedule, or set checkpoint.allow_changed_model=true.",
        source.model->folder.string(), replaced);
  }
  if (!model.has_adapters()) {
    model.weights = std::move(weights);
    return;
  }
  base.hash = hash_of_base(model, weights, spec.ranks);
  require_base(source, *base.hash);
  model.trained_lora.base = base;
  // Left as they are, a device can draw them itself.
  if (!spec.has_weights()) return;
  model.weights = adapted(std::move(weights), model.adapter_weights, spec.seed);
}

void note_narrow_types(Model& model, const AdaptedSource& source, const Registry& registry) {
  const auto is_trained = [](const Parameter& parameter) { return !parameter.frozen; };
  if (!source.model || source.base.empty() || std::ranges::all_of(model.parameters, is_trained))
    return;
  if (source.model->model.lora) {
    model.narrow_types = source.model->model.narrow_types;
    return;
  }
  try {
    take_weights(model, *source.model, registry, /*seed=*/0, {});
  } catch (const InputError&) {
    model.narrow_types.clear();
  }
}

}  // namespace plait
