#include "launcher/model/model.h"

#include <algorithm>

#include "core/error.h"
#include "launcher/config/resolve.h"
#include "launcher/model/second_network.h"

namespace plait {
namespace {

// Refuses a hub model that the config contradicts, before gigabytes are downloaded. The two keys
// that the weights and the tokenizer have a say in are checked afterwards.
void check_before_download(ModelSpec spec, const Registry& registry, const Reporter& reporter) {
  if (!spec.origin.pretrained || std::filesystem::exists(*spec.origin.pretrained)) return;
  spec.network.request.fields.erase("tie_embeddings");
  spec.network.request.fields.erase("vocab");
  outline_network(spec.network,
                  find_origin(spec.origin, registry.families, HubFiles::config, reporter), {},
                  registry);
}

Vocabulary planned_vocabulary(VocabularySpec spec, const ModelOrigin& origin) {
  spec.texts = {};
  if (!origin.model) return spec.model_vocab ? Vocabulary() : load_vocabulary(spec, origin);
  try {
    return load_vocabulary(spec, origin);
  } catch (const std::runtime_error&) {
    return {.spec = spec};
  }
}

}  // namespace

ModelSpec model_spec(const Config& config) {
  OriginSpec origin = config.origin;
  origin.tie_embeddings = config.model.get<bool>("tie_embeddings");
  origin.keep_layers_subject = config.keys.name("model.keep_layers");
  const Index kept = std::ssize(origin.keep_layers);
  if (const std::optional<int> layers = config.model.get("layers");
      kept > 0 && layers && layers != kept) {
    refuse("{} is {}, but model.keep_layers lists {}. Remove model.layers.",
           config.keys.name("model.layers"), *layers, kept);
  }
  const DataConfig& data = config.data;
  return {origin,
          {.tokenizer = data.tokenizer,
           .chat_template = data.chat_template,
           .template_variables = data.template_variables,
           .texts = {paths_of(data.sources.train), data.records.end_of_text},
           .model_vocab = config.model.get("vocab")},
          {.request = config.model,
           .lora = config.lora,
           .objective = config.train.objective,
           .has_pairs = data.has_pairs,
           .dpo = config.dpo,
           .distill = config.distill,
           .schedule = config.schedule,
           .frozen = config.freeze,
           .schedule_options = schedule_options(config.parallel, config.attention),
           .seq_len = data.seq_len,
           .seed = static_cast<std::uint64_t>(config.train.seed),
           .allows_changed_model = config.checkpoint.allow_changed_model,
           .keys = config.keys}};
}

Model load_model(const ModelSpec& spec, const Registry& registry, const Reporter& reporter,
                 ProcessGroup* ranks) {
  check_before_download(spec, registry, reporter);
  const ModelOrigin origin = find_origin(spec.origin, registry.families, HubFiles::model, reporter);
  const Vocabulary vocabulary = load_vocabulary(spec.vocabulary, origin, reporter);
  return {origin, vocabulary,
          with_teacher(load_network(spec.network, origin, vocabulary, registry, reporter, ranks),
                       spec.network, vocabulary, {registry, reporter, HubFiles::model, ranks})};
}

Model outline_model(const ModelSpec& spec, const Registry& registry, const Reporter& reporter) {
  const ModelOrigin origin =
      find_origin(spec.origin, registry.families, HubFiles::tokenizer, reporter);
  const Vocabulary vocabulary = load_vocabulary(spec.vocabulary, origin, reporter);
  return {origin, vocabulary, outline_network(spec.network, origin, vocabulary, registry)};
}

Network planned_network(const ModelSpec& spec, const Registry& registry) {
  const ModelOrigin origin = find_origin(spec.origin, registry.families, HubFiles::tokenizer);
  const Vocabulary vocabulary = planned_vocabulary(spec.vocabulary, origin);
  return with_teacher(outline_network(spec.network, origin, vocabulary, registry), spec.network,
                      vocabulary, {registry, {}, HubFiles::tokenizer});
}

void warn_if_untrained(const ModelOrigin& origin, const Reporter& reporter) {
  if (origin.has_weights()) return;
  reporter.warn("model.pretrained is not set, so the weights are random. Name a model or a run.");
}

ModelDescription description_of(const Model& model, std::optional<TokenId> end_of_turn) {
  const Network& network = model.network;
  ModelDescription description{.config = network.config,
                               .tokens = model.vocabulary.tokens,
                               .replaced_module = network.replaced_module};
  std::vector<TokenId>& ends = description.tokens.trained_ends;
  if (end_of_turn && std::ranges::count(ends, *end_of_turn) == 0) ends.push_back(*end_of_turn);
  for (const Parameter& parameter : network.parameters) {
    const auto narrow = network.half_types.find(parameter.name);
    if (parameter.is_frozen() && narrow != network.half_types.end())
      description.half_types.insert(*narrow);
  }
  if (network.has_adapters()) description.lora = network.trained_lora;
  return description;
}

}  // namespace plait
