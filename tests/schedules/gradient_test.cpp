// Every operation's gradient against central differences of the loss.

#include <cmath>

#include <gtest/gtest.h>

#include "kernels/registry.h"
#include "parallel/ranks/world.h"
#include "parallel/runtime/state.h"
#include "tests/layouts/harness/trial.h"
#include "tests/layouts/objectives.h"

namespace plait::testing {
namespace {

constexpr int sequence = 5;
constexpr int vocabulary = 11;
constexpr int features = 7;
constexpr Heads heads = {.queries = 4, .key_values = 2, .size = 6};

// Weights large enough to reach every function's curved part.
void lively_weights(const Parameter& parameter, const Region& region, std::span<float> out) {
  Parameter lively = parameter;
  lively.deviation = 0.4F;
  fresh_weights(5)(lively, region, out);
}

class LossFunction {
 public:
  LossFunction(const Module& model, const Objective& objective)
      : workload_{.model = model,
                  .objective = objective,
                  .schedule = [](Schedule&, const ScheduleOptions&) {},
                  .sequence = sequence,
                  .global_batch = 2,
                  .micro_batch = 2,
                  .tuning = {.loss_rows = 4},
                  .has_documents = objective.data == Objective::Data::preference_pairs,
                  .counts_every_token = objective.name == "causal"},
        executor_(compile_training(workload_, 0), *device_, world_.group()),
        trainer_(executor_, sequence, 2, {}) {}

  const std::vector<Parameter>& parameters() const { return executor_.program().parameters; }

  // Always as step 1, so that dropout draws one mask.
  double loss(const ParameterReader& weights) {
    load_state(executor_, StateKind::weight, weights);
    const std::vector<std::int32_t> ids = {3, 0, 10, 3, 7, 1, 9, 9, 4, 2, 5};
    const std::vector<float> counts = {1, 1, 0, 1, 1, 1, 1, 1, 1, 1};
    const std::vector<std::int32_t> positions = {0, 1, 0, 1, 2, 0, 0, 0, 1, 0};
    const std::vector<std::int8_t> sides = {1, 1, -1, -1, -1, 1, -1, 1, 1, -1};
    const LocalBatch batch{
        std::span(ids).first(10), std::span(ids).last(10), counts, positions, {}, sides};
    double loss = trainer_.step(1, batch, 9).loss;
    for (const auto& [name, term] : trainer_.metrics()) loss += name.ends_with("_loss") ? term : 0;
    return loss;
  }

  Tensors gradients() {
    loss(lively_weights);
    Tensors tensors;
    visit_state(executor_, StateKind::gradient, [&](const Parameter& parameter, auto, auto values) {
      std::ranges::copy(values, std::back_inserter(tensors[parameter.name]));
    });
    return tensors;
  }

  double slope(const Parameter& of, Index element, float step) {
    const auto moved_by = [&](float change) {
      return loss([&](const Parameter& parameter, const Region& region, std::span<float> out) {
        lively_weights(parameter, region, out);
        const Index local = element - region.rows.begin * of.columns - region.columns.begin;
        if (parameter.name == of.name && local >= 0 && local < region.size()) out[local] += change;
      });
    };
    return (moved_by(step) - moved_by(-step)) / (2 * step);
  }

 private:
  World world_;
  std::unique_ptr<Device> device_ = open_device("cpu", {});
  Workload workload_;
  Executor executor_;
  Trainer trainer_;
};

void expect_true_gradients(const Module& model, float step = 4e-3F,
                           const Objective& trained_for = Objective::causal) {
  LossFunction objective(model, trained_for);
  const Tensors gradients = objective.gradients();
  for (const Parameter& parameter : objective.parameters()) {
    ASSERT_EQ(gradients.contains(parameter.name), !parameter.is_frozen());
    for (Index element = 0; !parameter.is_frozen() && element < parameter.size(); element += 3) {
      // The loss is rounded to about 1e-7, and that is divided by the step.
      EXPECT_NEAR(gradients.at(parameter.name)[element], objective.slope(parameter, element, step),
                  5e-7 / step)
          << parameter.name << "[" << element << "]";
    }
  }
}

// Puts the layers, one after another, between an embedding and a head.
Module around(const std::vector<Module>& layers, const Linear& head = {.outputs = vocabulary}) {
  return [=](const Scope& scope, Value ids) {
    Value x = scope.call("tokens", Embedding{vocabulary, features}, ids);
    for (std::size_t layer = 0; layer < layers.size(); ++layer) {
      x = scope.call("layers." + std::to_string(layer), layers[layer], x);
    }
    return scope.call("head", head, x);
  };
}

TEST(Gradient, OfEmbeddingLinearAndLoss) { expect_true_gradients(around({Linear{.outputs = 9}})); }

TEST(Gradient, OfATiedHead) {
  expect_true_gradients(around({}, {.outputs = vocabulary, .tied_to = "tokens.weight"}));
}

TEST(Gradient, OfObjectivesThroughACappedHead) {
  const Module capped = [plain = around({})](const Scope& scope, Value ids) {
    return activate(plain(scope, ids) * 0.5F, Activation::tanh) * 2;
  };
  for (const Objective& objective :
       {lookahead, contrast, last_token, focal, with_z_loss(lookahead, 0.1F)}) {
    SCOPED_TRACE(objective.name);
    expect_true_gradients(capped, 4e-3F, objective);
  }
}

TEST(Gradient, OfALossWithoutAHead) {
  expect_true_gradients([](const Scope& scope, Value ids) {
    return scope.call("tokens", Embedding{vocabulary, vocabulary}, ids);
  });
}

TEST(Gradient, FlowsThroughFrozenLayers) {
  expect_true_gradients(around({Linear{.outputs = 9, .frozen = true}, Norm{.frozen = true}}));
}

TEST(Gradient, OfNormsAndResiduals) {
  for (const NormKind kind : {NormKind::layer, NormKind::rms}) {
    expect_true_gradients(around({[=](const Scope& scope, Value x) {
      return x + scope.call("norm", Norm{.kind = kind}, x) + (x + x);
    }}));
  }
}

TEST(Gradient, OfDropout) { expect_true_gradients(around({Linear{.outputs = 9}, Dropout{0.3F}})); }

TEST(Gradient, OfActivationsAndGates) {
  using enum Activation;
  for (const Activation function : {gelu_tanh, gelu, relu, silu, sigmoid, tanh, squared_relu}) {
    // A short step keeps clear of ReLU's corner.
    const float step = function == relu || function == squared_relu ? 5e-4F : 4e-3F;
    const Module plain = [=](const Scope&, Value x) { return activate(x, function); };
    const Module gated = [=](const Scope&, Value x) { return gate(x, function); };
    expect_true_gradients(around({Linear{.outputs = 9}, plain}), step);
    expect_true_gradients(around({Linear{.outputs = 5, .gated = true}, gated}), step);
  }
}

TEST(Gradient, OfAttentionInEveryForm) {
  for (int bits = 0; bits < 8; ++bits) {
    const AttentionOptions options{
        .flash = (bits & 1) != 0, .recompute = (bits & 2) != 0, .causal_mask = (bits & 4) != 0};
    expect_true_gradients(around({QkvProjection{heads}, Attention{heads, 0.7F, 3, 0.2F, options}}));
  }
}

TEST(Gradient, OfAttentionWithSinksACapAndTwoHeadSizes) {
  constexpr Heads narrow = {.queries = 4, .key_values = 2, .size = 6, .value_size = 3};
  for (int bits = 0; bits < 4; ++bits) {
    const Attention core = {.heads = narrow,
                            .scale = 0.7F,
                            .dropout = 0.2F,
                            .options = {.flash = (bits & 1) != 0, .recompute = (bits & 2) != 0},
                            .soft_cap = 0.9F,
                            .sinks = true};
    expect_true_gradients(around({[=](const Scope& scope, Value x) {
      const Value q = scope.call("q", Linear{4 * 6}, x);
      const Value k = scope.call("k", Linear{2 * 6}, x);
      return attention(scope, "core", core, q, k, slice(x, 0, 2 * 3));
    }}));
  }
}

TEST(Gradient, OfAttentionInBothDirections) {
  for (const bool flash : {false, true}) {
    Attention attention = scaled_attention(heads);
    attention.causal = false;
    attention.options.flash = flash;
    expect_true_gradients(around({QkvProjection{heads}, attention}));
  }
}

TEST(Gradient, OfNormsForEachHeadAndWithoutABias) {
  expect_true_gradients(
      around({Norm{.bias = false}, QkvProjection{heads}, QkNorm{heads, {.kind = NormKind::rms}},
              Attention{heads, 0.4F}, Norm{.head_size = heads.size}}));
}

TEST(Gradient, OfProductsScalesAndAFreeParameter) {
  expect_true_gradients(around({[](const Scope& scope, Value x) {
    const Value free = scope.call("free", Vector{features});
    return x * x * 0.7F - free * x + free;
  }}));
}

TEST(Gradient, OfSlicesJoinsAndSoftmax) {
  expect_true_gradients(around({[](const Scope&, Value x) {
    const std::vector<Value> parts = split(x, {2, 1, 4});
    return concat({softmax(parts[2]), slice(x, 1, 5), parts[0]});
  }}));
}

TEST(Gradient, OfATiedEmbeddingAndAnExtraTermInTheLoss) {
  expect_true_gradients([](const Scope& scope, Value ids) {
    const Value x = scope.call("tokens", Embedding{vocabulary, features}, ids);
    const Embedding shifted = {
        .count = vocabulary, .features = features, .tied_to = "tokens.weight", .offset = 2};
    const Value y = scope.call("positions", shifted, scope.positions());
    scope.add_loss("overlap_loss", x * y);
    return scope.call("head", Linear{vocabulary}, x + y);
  });
}

// With all experts chosen, no small step changes the choice.
TEST(Gradient, OfExpertsTheirRouterAndABroadcast) {
  for (const bool gated : {false, true}) {
    expect_true_gradients(around({[=](const Scope& scope, Value x) {
      const Value gates =
          scope.call("router", Router{.experts = 3, .per_token = 3, .normalized = gated}, x);
      const Value y =
          scope.call_multi("experts", Experts{.hidden = 5, .gated = gated}, {x, gates})[0];
      return y * broadcast(scope.call("share", Linear{.outputs = 1}, x), y.features());
    }}));
  }
}

TEST(Gradient, OfRotaryEmbedding) {
  for (const bool interleaved : {false, true}) {
    const Module turn = [=](const Scope&, Value x) {
      return rotate(x, heads, {4, interleaved, 10});
    };
    expect_true_gradients(around({QkvProjection{heads}, turn, Attention{heads}}));
  }
}

}  // namespace
}  // namespace plait::testing
