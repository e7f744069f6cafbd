#include "models/starting_weights.h"

#include <map>
#include <set>

#include "core/error.h"
#include "core/units.h"
#include "data/weights/checkpoint.h"
#include "models/grown_vocabulary.h"

namespace plait {
namespace {

using ByName = std::map<std::string_view, const Parameter*>;

ByName by_name(const std::vector<Parameter>& parameters) {
  ByName named;
  for (const Parameter& parameter : parameters) named.emplace(parameter.name, &parameter);
  return named;
}

// The parameters that the pretrained model should hold, in their stored shapes.
std::vector<Parameter> stored_parameters(const Pretrained& pretrained, const ModelType& family,
                                         const std::vector<Parameter>& wanted) {
  std::vector<Parameter> stored = parameters_of(build_module(family, pretrained.model.config));
  if (!pretrained.is_checkpoint) {
    std::erase_if(stored, [&](const Parameter& parameter) {
      return !stored_name(family.hugging_face, parameter.name);
    });
    return stored;
  }
  // The run's schedule may have replaced some of the family's parameters by others.
  const std::vector<std::string> names =
      cut_names(Checkpoint(pretrained.folder).parameters(), pretrained.kept_layers);
  std::set<std::string> added(names.begin(), names.end());
  const ByName wanted_by_name = by_name(wanted);
  std::erase_if(stored, [&](const Parameter& parameter) {
    return added.erase(parameter.name) == 0 && !wanted_by_name.contains(parameter.name);
  });
  for (const std::string& name : added) {
    if (!wanted_by_name.contains(name)) {
      if (is_objective_parameter(name)) continue;
      refuse(
          "{} holds {:.200}, which this model lacks, so using it would drop trained weights. Use "
          "the model and the schedule that it was trained with.",
          pretrained.folder.string(), name);
    }
    stored.push_back(*wanted_by_name.at(name));
  }
  return stored;
}

// "blocks.0.gain.weight and 29 more".
std::string list_of(const std::vector<const Parameter*>& parameters) {
  const std::string& first = parameters.front()->name;
  return parameters.size() == 1 ? first
                                : fmt::format("{} and {} more", first, parameters.size() - 1);
}

std::vector<const Parameter*> missing_from(const ByName& others,
                                           const std::vector<Parameter>& parameters) {
  std::vector<const Parameter*> missing;
  for (const Parameter& parameter : parameters) {
    if (!others.contains(parameter.name)) missing.push_back(&parameter);
  }
  return missing;
}

// Whether `wanted` is `stored` with `ids` more output features, or fewer.
bool has_grown(const Parameter& stored, const Parameter& wanted, Index ids) {
  return ids != 0 && wanted.output_features() == stored.output_features() + ids &&
         wanted.is_vector() == stored.is_vector() &&
         (wanted.is_vector() || wanted.columns == stored.columns);
}

// Lets `head` be read, as a copy of the embedding that the pretrained model ties it to.
void untie(StoredWeights& weights, const Parameter& head, const Parameter& embedding) {
  weights.types[head.name] = weights.types.at(embedding.name);
  weights.read = [name = head.name, embedding, read = std::move(weights.read)](
                     const Parameter& parameter, const Region& region, std::span<float> out) {
    read(parameter.name == name ? embedding : parameter, region, out);
  };
}

}  // namespace

std::vector<std::string> new_parameters(const Pretrained& pretrained,
                                        const std::vector<ModelType>& families,
                                        const std::vector<Parameter>& parameters) {
  const std::vector<Parameter> stored = stored_parameters(
      pretrained, find_family(families, pretrained.model.config.type), parameters);
  std::vector<std::string> names;
  for (const Parameter* parameter : missing_from(by_name(stored), parameters)) {
    names.push_back(parameter->name);
  }
  return names;
}

StoredWeights open_starting_weights(const Pretrained& pretrained,
                                    const std::vector<ModelType>& families,
                                    const std::vector<Parameter>& parameters, int vocab,
                                    std::uint64_t seed, const Reporter& reporter) {
  const ModelConfig& config = pretrained.model.config;
  const ModelType& family = find_family(families, config.type);
  const std::vector<Parameter> stored = stored_parameters(pretrained, family, parameters);
  StoredWeights weights = open_weights(pretrained, family, stored, reporter);

  const ByName wanted = by_name(parameters);
  std::vector<Parameter> grown;
  for (const Parameter& old : stored) {
    if (!wanted.contains(old.name)) continue;
    const Parameter& now = *wanted.at(old.name);
    if (now.whole() == old.whole() && now.is_vector() == old.is_vector()) continue;
    if (!has_grown(old, now, vocab - config.vocab)) {
      refuse("{} is {} x {} in this model, but {} x {} in {}. {}", old.name, now.rows, now.columns,
             old.rows, old.columns, pretrained.folder.string(),
             vocab == config.vocab
                 ? "Keep its shape, or give it another path to start it fresh."
                 : "It cannot grow with the vocabulary. Use the model's own tokenizer.");
    }
    grown.push_back(old);
    weights.types[old.name] = DType::f32;
  }
  if (!grown.empty()) weights.read = with_grown_rows(std::move(weights.read), grown);
  if (!grown.empty() && vocab > config.vocab) {
    reporter.note(
        "The embedding and the head grow from {} to {} ids, for the tokenizer's added tokens. Each "
        "new row starts as the mean of the old ones.",
        config.vocab, vocab);
  }

  if (const auto dropped = missing_from(wanted, stored); !dropped.empty()) {
    reporter.warn("this model leaves out the pretrained {}.", list_of(dropped));
  }
  std::vector<const Parameter*> added = missing_from(by_name(stored), parameters);
  const auto head = wanted.find(family.hugging_face.head + ".weight");
  const auto embedding = wanted.find(family.hugging_face.embedding + ".weight");
  if (config.tie_embeddings && head != wanted.end() && embedding != wanted.end() &&
      head->second->whole() == embedding->second->whole() && std::erase(added, head->second) > 0) {
    untie(weights, *head->second, *embedding->second);
  }
  if (added.empty()) return weights;
  Index size = 0;
  std::set<std::string> names;
  for (const Parameter* parameter : added) {
    size += parameter->size();
    names.insert(parameter->name);
    weights.types[parameter->name] = DType::f32;
  }
  reporter.note("The pretrained model lacks {} ({} values), which start fresh.", list_of(added),
                format_count(size));
  weights.read = [names = std::move(names), read = std::move(weights.read),
                  fresh = fresh_weights(seed)](const Parameter& parameter, const Region& region,
                                               std::span<float> out) {
    (names.contains(parameter.name) ? fresh : read)(parameter, region, out);
  };
  return weights;
}

}  // namespace plait
