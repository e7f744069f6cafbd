#include "plait/decoder.h"

#include <algorithm>
#include <cmath>
#include <stdexcept>
#include <string>

namespace plait {
namespace {

DecoderBlock make_block(const ModelConfig& config, const Norm& norm, int layer) {
  const Heads heads{config.heads, config.kv_heads, config.head_size};
  const Dropout dropout{static_cast<float>(config.residual_dropout)};
  const bool local = std::ranges::count(config.local_layers, layer) > 0;
  const double divisor = (config.scale_by_head_size ? std::sqrt(config.head_size) : 1) *
                         (config.scale_by_layer ? layer + 1 : 1);
  const auto deviation = static_cast<float>(config.init_std);
  // Each block adds twice to the residual stream, whose variance should not grow with depth.
  const auto into_residual = [&](bool bias) {
    return Linear{
        .outputs = config.hidden,
        .bias = bias,
        .deviation = static_cast<float>(config.init_std / std::sqrt(2.0 * config.layers))};
  };
  DecoderBlock block = {
      .attention_norm = norm,
      .attention =
          SelfAttention{.qkv = QkvProjection{.heads = heads,
                                             .bias = config.attention_bias,
                                             .deviation = deviation},
                        .rotary = config.rotary,
                        .core = Attention{.heads = heads,
                                          .scale = static_cast<float>(1 / divisor),
                                          .window = local ? config.window : 0,
                                          .dropout = static_cast<float>(config.attention_dropout)},
                        .out = into_residual(config.attention_bias),
                        .dropout = dropout},
      .mlp_norm = norm,
      .mlp = Mlp{
          .up =
              Linear{.outputs = config.mlp_hidden, .bias = config.mlp_bias, .deviation = deviation},
          .activation = config.activation,
          .down = into_residual(config.mlp_bias),
          .dropout = dropout}};
  if (config.experts > 0) {
    block.mlp.replacement = SparseMlp{.router = Router{.experts = config.experts,
                                                       .per_token = config.experts_per_token,
                                                       .deviation = deviation},
                                      .experts = {.hidden = config.expert_hidden,
                                                  .activation = config.activation,
                                                  .up_deviation = deviation,
                                                  .down_deviation = block.mlp.down.deviation},
                                      .dropout = dropout};
  }
  return block;
}

}  // namespace

Value SelfAttention::operator()(const Scope& scope, Value x) const {
  x = qkv.call(scope, "qkv", x);
  if (rotary.features > 0) x = rotate(x, qkv.heads, rotary);
  return finish(scope, core.call(scope, "core", x));
}

Value SelfAttention::finish(const Scope& scope, Value results) const {
  return dropout.call(scope, "dropout", out.call(scope, "out", results));
}

Value Mlp::operator()(const Scope& scope, Value x) const {
  x = up.call(scope, "up", x);
  x = up.gated ? gate(x, activation) : activate(x, activation);
  return dropout.call(scope, "dropout", down.call(scope, "down", x));
}

Value SparseMlp::operator()(const Scope& scope, Value x) const {
  Value y = scope.call_multi("experts", experts, {x, router.call(scope, "router", x)})[0];
  if (shared) {
    Value common = shared->call(scope, "shared", x);
    if (shared_gate) {
      const Value share = activate(shared_gate->call(scope, "shared_gate", x), Activation::sigmoid);
      common = common * broadcast(share, common.features());
    }
    y = y + common;
  }
  return dropout.call(scope, "dropout", y);
}

void SparseMlp::share(const Mlp& dense, std::int64_t hidden) {
  shared = dense;
  shared->up.outputs = hidden;
  shared->dropout.probability = 0;
}

Value DecoderBlock::operator()(const Scope& scope, Value x) const {
  if (wiring == Wiring::post_norm) {
    x = attention_norm.call(scope, "attention_norm", x + attention.call(scope, "attention", x));
    return mlp_norm.call(scope, "mlp_norm", x + mlp.call(scope, "mlp", x));
  }
  Value normal = attention_norm.call(scope, "attention_norm", x);
  const Value attended = x + attention.call(scope, "attention", normal);
  if (wiring != Wiring::parallel_on_one_norm) {
    normal = mlp_norm.call(scope, "mlp_norm", wiring == Wiring::parallel ? x : attended);
  }
  return attended + mlp.call(scope, "mlp", normal);
}

Decoder::Decoder(const ModelConfig& config, Norm each_norm)
    : tokens(Embedding{.count = config.vocab, .features = config.hidden}),
      dropout(Dropout{static_cast<float>(config.embedding_dropout)}),
      head(Linear{.outputs = config.vocab,
                  .bias = false,
                  .tied_to = config.tie_embeddings ? "tokens.weight" : ""}) {
  tokens.deviation = head.deviation = static_cast<float>(config.init_std);
  each_norm.epsilon = static_cast<float>(config.norm_eps);
  norm = each_norm;
  if (const std::optional<int> id = config.padding_id) {
    tokens.padding_id = *id < 0 ? config.vocab + *id : *id;
  }
  if (config.rotary.features == 0) {
    positions = Embedding{
        .count = config.max_positions, .features = config.hidden, .deviation = tokens.deviation};
  }
  for (int layer = 0; layer < config.layers; ++layer) {
    blocks.emplace_back(make_block(config, each_norm, layer));
  }
}

Value Decoder::operator()(const Scope& scope, Value ids) const {
  Value x = tokens.call(scope, "tokens", ids);
  if (positions) x = x + positions->call(scope, "positions", scope.positions());
  x = dropout.call(scope, "dropout", x);
  for (std::size_t layer = 0; layer < blocks.size(); ++layer) {
    x = blocks[layer].call(scope, "blocks." + std::to_string(layer), x);
  }
  if (norm) x = norm->call(scope, "norm", x);
  if (project_out) x = project_out->call(scope, "project_out", x);
  return head.call(scope, "head", x);
}

ModelType variation(ModelType family, std::string name,
                    std::function<void(Decoder&, const ModelConfig&)> change) {
  family.base = std::exchange(family.name, std::move(name));
  family.build = [build = std::move(family.build), change = std::move(change),
                  base = family.base](const ModelConfig& config) {
    Module module = build(config);
    auto* decoder = module.target<Decoder>();
    if (decoder == nullptr) {
      throw std::invalid_argument("it is a variation of " + base + ", which builds no Decoder.");
    }
    change(*decoder, config);
    return module;
  };
  return family;
}

}  // namespace plait
