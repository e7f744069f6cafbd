// RoBERTa: an encoder that normalises after each residual sum, and predicts masked tokens.

#include "roberta.h"

#include <stdexcept>
#include <string>

namespace roberta {
namespace {

using plait::ModelConfig;
using plait::Scope;
using plait::Value;

plait::Norm norm_of(const ModelConfig& config) {
  return {.epsilon = static_cast<float>(config.norm_eps)};
}

plait::Dropout dropout_of(double probability) { return {static_cast<float>(probability)}; }

struct Embeddings {
  ModelConfig config;

  Value operator()(const Scope& scope, Value ids) const {
    const plait::Embedding positions = {.count = config.max_positions + first_position,
                                        .features = config.hidden,
                                        .offset = first_position};
    // BERT has an embedding for each of two segments. RoBERTa keeps the first alone.
    const plait::Vector segment = {.features = config.hidden, .deviation = 0.02F};
    const plait::Embedding tokens = {
        .count = config.vocab, .features = config.hidden, .padding_id = first_position - 1};
    Value x = scope.call("tokens", tokens, ids);
    x = x + scope.call("segment", segment);
    x = x + scope.call("positions", positions, scope.positions());
    x = scope.call("norm", norm_of(config), x);
    return scope.call("dropout", dropout_of(config.embedding_dropout), x);
  }
};

struct SelfAttention {
  ModelConfig config;

  Value operator()(const Scope& scope, Value x) const {
    const plait::Heads heads = {config.heads, config.kv_heads, config.head_size};
    plait::Attention core = scaled_attention(heads);
    core.causal = false;
    core.dropout = static_cast<float>(config.attention_dropout);

    Value y = scope.call("core", core, scope.call("qkv", plait::QkvProjection{heads}, x));
    y = scope.call("out", plait::Linear{config.hidden}, y);
    y = scope.call("dropout", dropout_of(config.residual_dropout), y);
    return scope.call("norm", norm_of(config), x + y);
  }
};

struct Mlp {
  ModelConfig config;

  Value operator()(const Scope& scope, Value x) const {
    Value y = activate(scope.call("up", plait::Linear{config.mlp_hidden}, x), config.activation);
    y = scope.call("down", plait::Linear{config.hidden}, y);
    y = scope.call("dropout", dropout_of(config.residual_dropout), y);
    return scope.call("norm", norm_of(config), x + y);
  }
};

struct Block {
  ModelConfig config;

  Value operator()(const Scope& scope, Value x) const {
    return scope.call("mlp", Mlp{config}, scope.call("attention", SelfAttention{config}, x));
  }
};

struct Roberta {
  ModelConfig config;

  Value operator()(const Scope& scope, Value ids) const {
    Value x = scope.call("embeddings", Embeddings{config}, ids);
    for (int layer = 0; layer < config.layers; ++layer) {
      x = scope.call("blocks." + std::to_string(layer), Block{config}, x);
    }
    x = activate(scope.call("dense", plait::Linear{config.hidden}, x), plait::Activation::gelu);
    x = scope.call("norm", norm_of(config), x);
    const plait::Linear head = {.outputs = config.vocab, .tied_to = "embeddings.tokens.weight"};
    return scope.call("head", head, x);
  }
};

plait::Module build(const ModelConfig& config) {
  if (!config.tie_embeddings) throw std::invalid_argument("its head is always tied.");
  if (config.window > 0) throw std::invalid_argument("its attention has no window.");
  return Roberta{config};
}

}  // namespace

plait::ModelType model_type() {
  return {.name = "roberta",
          .build = build,
          .defaults = {.activation = plait::Activation::gelu},
          .positions = plait::Positions::learned,
          .objective = plait::Objective::masked,
          .schedule = schedule,
          .hugging_face = hugging_face_form()};
}

}  // namespace roberta
