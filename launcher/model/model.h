#pragma once

// From a config to the model that it means: three values, each made from those before it.

#include "launcher/model/network.h"
#include "models/description.h"

namespace plait {

struct ModelSpec {
  OriginSpec origin;
  VocabularySpec vocabulary;
  NetworkSpec network;
};

ModelSpec model_spec(const Config& config);

struct Model {
  const ModelOrigin origin;
  const Vocabulary vocabulary;
  const Network network;
};

// Downloads what a hub name lacks. `ranks` is as for `load_network`.
Model load_model(const ModelSpec& spec, const Registry& registry, const Reporter& reporter = {},
                 ProcessGroup* ranks = nullptr);

// The same without weights, which are not fetched, and without a teacher.
Model outline_model(const ModelSpec& spec, const Registry& registry, const Reporter& reporter = {});

// For planning, which does without a tokenizer too, unless nothing else gives the vocabulary's
// size.
Network planned_network(const ModelSpec& spec, const Registry& registry);

// For a command that does not train, where fresh weights are seldom meant.
void warn_if_untrained(const ModelOrigin& origin, const Reporter& reporter);

// What a checkpoint keeps of the model beside its weights. `end_of_turn` ends the assistant's turns
// in the training data, and so must end generation too.
ModelDescription description_of(const Model& model, std::optional<TokenId> end_of_turn);

}  // namespace plait
