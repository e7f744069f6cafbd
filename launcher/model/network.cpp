#include "launcher/model/network.h"

#include <algorithm>

#include "core/error.h"
#include "data/tokenizer/load.h"
#include "launcher/config/resolve.h"
#include "launcher/model/lora.h"
#include "models/fields.h"
#include "models/grown_vocabulary.h"
#include "models/lora/base.h"
#include "models/starting_weights.h"
#include "parallel/ranks/tree.h"

namespace plait {
namespace {

ModelConfig resolve_config(const NetworkSpec& spec, const ModelOrigin& origin,
                           const Vocabulary& vocabulary, const Registry& registry) {
  ModelContext context{.has_weights = origin.has_weights(),
                       .tokenizer_vocab = vocabulary.size,
                       .seq_len = spec.seq_len,
                       .name_key = std::bind_front(&KeyPlaces::name, spec.keys)};
  if (origin.model) {
    ModelConfig& start = context.pretrained.emplace(origin.model->model.config);
    if (!vocabulary.keeps_origins_ids) start.padding_id.reset();
    context.has_added_tokens = origin.has_weights() && start.vocab < vocabulary.size &&
                               base_vocabulary_size(vocabulary.files) <= start.vocab;
  }
  const ModelConfig config = resolve_model(spec.request, context, registry.families);
  if (const std::optional<TokenId> end = vocabulary.spec.texts.end_of_text; end >= config.vocab) {
    refuse("{} is {}, but the model's vocabulary has only {} ids. Give the id of a token.",
           spec.keys.name("data.end_of_text"), *end, config.vocab);
  }
  return config;
}

// A base may have spare rows beyond its own tokenizer's ids, which it has never been trained on.
NewParts new_parts_of(const ModelOrigin& origin, const Vocabulary& vocabulary,
                      const Registry& registry, const std::vector<Parameter>& parameters) {
  if (!origin.has_weights()) return {};
  const Pretrained& base = origin.peft_base ? *origin.peft_base : *origin.model;
  Index known_ids = base.model.config.vocab;
  if (vocabulary.spec.tokenizer && has_tokenizer(base.folder)) {
    const auto own = load_tokenizer(absolute(base.folder).string());
    known_ids = std::min<Index>(known_ids, own->traits().vocabulary_size);
  }
  return {{known_ids, std::max<Index>(known_ids, vocabulary.size)},
          new_parameters(*origin.model, registry.families, parameters)};
}

Objective objective_of(const NetworkSpec& spec, const ModelType& family, Registry registry) {
  registry.objectives.push_back(dpo(spec.dpo.beta));
  registry.objectives.push_back(distill(spec.distill.temperature, spec.distill.share));
  const auto named = [&](const std::string& name) {
    return registry.objective(name, spec.keys.name("train.objective"));
  };
  if (spec.objective) return named(*spec.objective);
  if (spec.distill.teacher) return named("distill");
  return spec.has_pairs && family.objective.name == Objective::causal.name ? named("dpo")
                                                                           : family.objective;
}

// Zeroes each dropout that the config does not set. Only the module gets this copy: checkpoints and
// exports keep the model's own values.
ModelConfig with_asked_dropout(ModelConfig config, const ModelRequest& request) {
  for_each_field(config, [&]<class T>(const ModelField& field, T& member) {
    if constexpr (std::is_same_v<T, double>) {
      const bool is_asked_for = request.has(field.name) || request.has("dropout");
      if (field.is(ModelField::probability) && !is_asked_for) member = 0;
    }
  });
  return config;
}

// The network with fresh weights, and the adapters that it is to start from.
std::pair<Network, AdapterWeights> build(const NetworkSpec& spec, const ModelOrigin& origin,
                                         const Vocabulary& vocabulary, const Registry& registry) {
  const ModelConfig config = resolve_config(spec, origin, vocabulary, registry);
  const ModelType& family = find_family(registry.families, config.type);
  check_qkv_groups(origin.qkv_groups, family, spec.keys.name("model.qkv_groups"));
  const Objective objective = objective_of(spec, family, registry);
  Workload workload{
      .model = build_module(
          family, objective.has_dropout ? config : with_asked_dropout(config, spec.request)),
      .objective = objective,
      .schedule = resolve_schedule(spec.schedule, spec.frozen, registry, family.name, spec.keys),
      .options = spec.schedule_options};
  const ScheduledModel plain = scheduled_model(workload);
  const ChosenLora chosen = choose_lora(spec, origin, family.hugging_face, plain, [&] {
    return new_parts_of(origin, vocabulary, registry, plain.parameters);
  });
  workload.lora = chosen.lora;
  return {{chosen.lora.adapters.empty() ? plain : scheduled_model(workload), config, workload.model,
           workload.objective, workload.schedule, chosen.lora, /*teacher=*/{}, chosen.trained,
           fresh_weights(spec.seed)},
          chosen.weights};
}

std::vector<Parameter> without_adapters(const Network& network) {
  std::vector<Parameter> parameters = network.parameters;
  if (network.has_adapters()) {
    std::erase_if(parameters, [](const Parameter& one) { return is_adapter_parameter(one.name); });
  }
  return parameters;
}

// The weights apart from adapters. Their types are only those of the matrices in 16 bits.
StoredWeights open_base(const Network& network, const Pretrained& base, const Registry& registry,
                        std::uint64_t seed, const Reporter& reporter) {
  const int vocab = network.config.vocab;
  const StoredWeights weights = open_starting_weights(
      base, registry.families, without_adapters(network), vocab, seed, reporter);
  // A checkpoint has all its weights in fp32, but knows those that were only widened.
  const bool knows_types = base.is_checkpoint && base.model.config.vocab == vocab;
  const ParameterTypes& types = knows_types ? base.model.half_types : weights.types;
  ParameterTypes narrow;
  for (const Parameter& parameter : network.parameters) {
    const auto stored = types.find(parameter.name);
    // What is stored with the adapters need not fit the base's type.
    if (network.has_adapters() && parameter.storage.is_saved) continue;
    if (parameter.is_vector() || stored == types.end() || stored->second == DType::f32) continue;
    narrow.insert(*stored);
  }
  return {weights.read, narrow};
}

std::uint64_t hash_of_base(std::vector<Parameter> parameters, const ParameterReader& weights,
                           ProcessGroup* ranks) {
  std::erase_if(parameters, [](const Parameter& one) { return is_objective_parameter(one.name); });
  if (ranks == nullptr) return base_hash(parameters, weights);
  const std::uint64_t share =
      base_hash(parameters, weights, ranks->rank(), ranks->size(), [&] { ranks->make_progress(); });
  return all_reduce(*ranks, share, std::plus());
}

// Loading a LoRA run refuses a base that has changed. The spec's keys about blocks are not for it.
void check_uncut_base(NetworkSpec spec, const ModelOrigin& uncut, const Vocabulary& vocabulary,
                      const Registry& registry, ProcessGroup* ranks) {
  spec.request.fields.erase("layers");
  spec.request.options.clear();
  spec.lora = {};
  spec.frozen = {};
  load_network(spec, uncut, vocabulary, registry, {}, ranks);
}

template <class Size>
Index sum_of(const std::vector<Parameter>& parameters, Size size) {
  Index sum = 0;
  for (const Parameter& parameter : parameters) sum += std::invoke(size, parameter);
  return sum;
}

}  // namespace

Index Network::parameter_count() const { return sum_of(parameters, &Parameter::size); }
Index Network::active_parameter_count() const {
  return sum_of(parameters, &Parameter::active_size);
}
Index Network::trained_parameter_count() const {
  return sum_of(parameters, [](const Parameter& one) { return one.is_frozen() ? 0 : one.size(); });
}

Network load_network(const NetworkSpec& spec, const ModelOrigin& origin,
                     const Vocabulary& vocabulary, const Registry& registry,
                     const Reporter& reporter, ProcessGroup* ranks) {
  auto [network, adapters] = build(spec, origin, vocabulary, registry);
  if (origin.uncut) check_uncut_base(spec, *origin.uncut, vocabulary, registry, ranks);
  BaseModel base = {.qkv_groups = origin.qkv_groups, .seed = spec.seed};
  if (origin.lora && origin.lora->is_checkpoint) base = origin.lora->base;
  base.source = origin.base;
  const std::optional<Pretrained> stored = find_base(origin, registry.families, reporter);
  if (stored) base.kept_layers = stored->kept_layers;
  const StoredWeights weights = stored ? open_base(network, *stored, registry, base.seed, reporter)
                                       : StoredWeights{fresh_weights(base.seed)};

  const std::string replaced = origin.model ? origin.model->model.replaced_module : "";
  if (!replaced.empty() && replaced != network.replaced_module && !spec.allows_changed_model) {
    refuse(
        "{} was trained with a schedule that replaces {:.200}, and this one does not. Use that "
        "schedule, or set checkpoint.allow_changed_model=true.",
        origin.model->folder.string(), replaced);
  }
  network.half_types = weights.types;
  // Fresh weights are not wrapped, so that a device can draw them itself.
  network.weights = network.has_adapters() && origin.has_weights()
                        ? adapted(weights.read, adapters, spec.seed)
                        : weights.read;
  if (network.has_adapters()) {
    base.hash = hash_of_base(without_adapters(network), weights.read, ranks);
    require_base(origin, *base.hash);
    network.trained_lora.base = base;
  }
  return network;
}

Network outline_network(const NetworkSpec& spec, const ModelOrigin& origin,
                        const Vocabulary& vocabulary, const Registry& registry) {
  Network network = build(spec, origin, vocabulary, registry).first;
  if (origin.base.empty() || std::ranges::none_of(network.parameters, &Parameter::is_frozen))
    return network;
  const Pretrained& model = *origin.model;
  try {
    network.half_types = model.model.lora
                             ? model.model.half_types
                             : open_base(network, model, registry, /*seed=*/0, {}).types;
  } catch (const InputError&) {
    // The weights are not at hand.
    for (const Parameter& parameter : without_adapters(network)) {
      if (parameter.is_vector() || model.model.stated_type == DType::f32) continue;
      network.half_types[parameter.name] = model.model.stated_type;
    }
  }
  return network;
}

}  // namespace plait
