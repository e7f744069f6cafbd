// Models that nobody would write, made of every public operation, under schedules that nobody would
// write either. Each must be refused, or match one rank.

#include <string>
#include <vector>

#include <gtest/gtest.h>

#include "core/error.h"
#include "core/graph/print.h"
#include "tests/layouts/dice.h"
#include "tests/layouts/harness/trial.h"

namespace plait::testing {
namespace {

constexpr int vocabulary = 29;
constexpr int longest_sequence = 260;
constexpr int width = 28;
constexpr int wide = 27;        // Like the others, it has four leaves in the exact mode.
constexpr float lively = 0.2F;  // A deviation that reaches each function's curved part.

enum class Layer { mlp, attention, norm, product, regroup, softmax, lookup, penalty, pair, stack };
constexpr int layer_kinds = 10;

Linear linear(Dice& dice, int outputs) {
  return {.outputs = outputs, .bias = dice.flip(), .deviation = lively};
}

Activation draw_activation(Dice& dice) {
  using enum Activation;
  return dice.pick({gelu_tanh, gelu, silu, sigmoid, tanh, squared_relu});
}

Value attend(const Scope& scope, Value x, Value skip, Dice& dice) {
  const Heads heads = {.queries = 4,
                       .key_values = dice.pick({1, 2, 4}),
                       .size = 6,
                       .value_size = dice.pick({6, 4, 9})};
  Attention core = scaled_attention(heads);
  core.causal = dice.flip();
  core.window = core.causal ? dice.pick({0, 3}) : 0;
  core.dropout = 0.1F;
  core.options = {.flash = dice.flip(), .recompute = dice.flip()};
  core.soft_cap = dice.pick({0.0F, 0.8F});
  core.sinks = dice.flip();

  // Or the keys and values come from an earlier layer's result, by projections that are not split.
  const bool is_packed = dice.from(0, 2) > 0;
  const Heads projected = is_packed ? heads : Heads{heads.queries, 0, heads.size};
  x = scope.call("qkv", QkvProjection{.heads = projected, .bias = false, .deviation = lively}, x);
  if (is_packed && dice.flip())
    x = scope.call("qk_norm", QkNorm{heads, {.kind = NormKind::rms}}, x);
  if (dice.flip()) x = rotate(x, projected, {.features = 4});
  if (is_packed) {
    x = scope.call("core", core, x);
  } else {
    const Linear keys = {
        .outputs = heads.key_values * heads.size, .bias = false, .deviation = lively};
    const Value k = scope.call("k", keys, skip);
    const Value v = scope.call("v", linear(dice, heads.key_values * heads.value_size), skip);
    x = attention(scope, "core", core, x, k, v);
  }
  // A sink only scales its head, which a norm would undo. Its gradient would be rounding errors.
  if (core.sinks) return x;
  return dice.flip() ? scope.call("head_norm", Norm{.head_size = heads.value_size}, x) : x;
}

// What lies between a layer's widening `up`, and its `down`.
Value mix_features(Layer layer, const Scope& scope, Value x, Value skip, Dice& dice) {
  const auto up = [&](const char* name, Value input) {
    return scope.call(name, linear(dice, wide), input);
  };
  switch (layer) {
    case Layer::attention: return attend(scope, x, skip, dice);
    case Layer::norm:
      return up("up", scope.call("norm",
                                 Norm{.kind = dice.pick({NormKind::layer, NormKind::rms}),
                                      .bias = dice.flip()},
                                 x - skip * 0.5F));
    case Layer::product: {
      const Value gates = activate(up("up", x), Activation::sigmoid);
      const Value values = up("second_up", skip);
      return gates * values * scope.call("gain", Vector{wide, 1, lively});
    }
    case Layer::regroup: {
      const std::vector<Value> parts = split(up("up", x), {3, 16, 8});
      return concat({parts[2], slice(skip, 1, 8), parts[0] * 2, parts[2], parts[2]});
    }
    case Layer::softmax: return softmax(up("up", x)) * 4;
    case Layer::lookup:
      return up("up", x + scope.call("positions", Embedding{longest_sequence, width, lively},
                                     scope.positions()));
    case Layer::penalty: {
      const Value hidden = activate(up("up", x), Activation::tanh);
      scope.add_loss("size_loss", hidden * hidden * 0.01F);
      return hidden;
    }
    case Layer::pair: {
      const MultiModule rotation = [](const Scope&, std::vector<Value> in) {
        return std::vector{in[0] + in[1], in[0] - in[1] * 0.5F};
      };
      const std::vector<Value> out = scope.call_multi("pair", rotation, {x, skip});
      return up("up", dice.flip() ? concat(out) : out[1]);
    }
    case Layer::stack: {
      const Value gates = activate(up("up", x), Activation::sigmoid);
      return up("third_up", gates * up("second_up", x));
    }
    case Layer::mlp: break;
  }
  Linear first = linear(dice, wide);
  first.gated = dice.flip();
  x = scope.call("up", first, x);
  x = first.gated ? gate(x, draw_activation(dice)) : activate(x, draw_activation(dice));
  return scope.call("dropout", Dropout{0.2F}, x);
}

// Each layer also reads any earlier layer's result, however many cuts lie between them.
Module draw_model(int seed, const std::vector<Layer>& layers) {
  return [=](const Scope& root, Value ids) {
    Dice dice(seed);
    std::vector<Value> results = {root.call("tokens", Embedding{vocabulary, width, 1}, ids)};
    for (const Layer layer : layers) {
      const Value skip = results[dice.from(0, std::ssize(results) - 1)];
      const Module block = [&](const Scope& scope, Value x) {
        const Value mixed = mix_features(layer, scope, x, skip, dice);
        Linear down = linear(dice, width);
        down.frozen = dice.from(0, 5) == 0;
        return (dice.flip() ? x : skip) * 0.5F + scope.call("down", down, mixed) * 0.5F + x * 0.25F;
      };
      results.push_back(
          root.call("layers." + std::to_string(results.size() - 1), block, results.back()));
    }
    const Embedding again = {.count = vocabulary, .features = width, .tied_to = "tokens.weight"};
    const Value x = results.back() + root.call("again", again, ids) * 0.1F;
    Linear head = linear(dice, vocabulary);
    if (dice.flip()) head.tied_to = "tokens.weight";
    return root.call("head", head, root.call("norm", Norm{}, x) * 0.3F);
  };
}

ScheduleFunction draw_schedule(int seed, const std::vector<Layer>& layers) {
  return [=](Schedule& s, const ScheduleOptions& options) {
    Dice dice(seed);
    const auto sync = [&] { return dice.pick({Sync::replicated, Sync::sequence}); };
    const int grain = dice.pick({1, 3, 64});
    for (std::size_t number = 0; number < layers.size(); ++number) {
      const std::string path = "layers." + std::to_string(number);
      const bool attends = layers[number] == Layer::attention;
      const bool splits = dice.from(0, 3) > 0;
      if (splits && attends) s[path + ".qkv"].shard(Split::heads);
      if (splits && !attends) s[path + ".*up"].shard(Split::output, grain);
      if (splits || dice.flip()) s[path + ".down"].shard(Split::input);
      if (dice.flip()) s[path + dice.pick({"", ".down"})].sync(sync());
      if (dice.from(0, 2) == 0) s[path].checkpoint();
      if (dice.from(0, 4) == 0) s[path].freeze();
      if (dice.from(0, 3) == 0) s[path + ".*"].zero_unit();
    }
    if (dice.flip()) s["{tokens,again,head}"].shard(Split::vocabulary, grain).sync(sync());
    if (dice.from(0, 2) == 0) s["tokens"].freeze();
    s[dice.pick({"layers.*", "layers.*.*", "**"})].cut_balanced(options.stages);
  };
}

// Returns how many of the draws were not refused.
int check_draws(int count, bool exact) {
  int accepted = 0;
  for (int draw = 0; draw < count; ++draw) {
    Dice dice(draw);
    const int sequence = exact ? dice.pick({7, longest_sequence}) : 7;
    const Layout layout = draw_layout(dice, exact ? divide_up(sequence, 256) : 4);
    std::vector<Layer> layers(layout.stages() + dice.from(0, 2));
    for (Layer& layer : layers) layer = static_cast<Layer>(dice.from(0, layer_kinds - 1));
    const int micro_batch = dice.from(1, 2);
    const Trial trial = {
        .workload = {.model = draw_model(draw, layers),
                     .schedule = draw_schedule(draw, layers),
                     .layout = layout,
                     .precision = exact && dice.flip() ? DType::bf16 : DType::f32,
                     .summation = {exact},
                     .sequence = sequence,
                     .global_batch = layout.data * micro_batch * dice.from(1, exact ? 2 : 4),
                     .micro_batch = micro_batch,
                     .tuning = {.loss_rows = 5}},
        .vocabulary = vocabulary};
    std::string graph;
    try {
      graph = to_string(training_graph(trial.workload));
    } catch (const InputError&) {
      continue;
    }
    ++accepted;
    EXPECT_EQ(differences_from_one_rank(trial, world().group()), "")
        << "draw " << draw << ": " << describe(trial.workload) << "\n"
        << graph;
  }
  return accepted;
}

TEST(Property, AnyGraphUnderAnyScheduleIsRefusedOrRight) {
  EXPECT_GT(check_draws(draws(100), /*exact=*/false), draws(100) * 4 / 5);
}

TEST(Exact, AnyGraphUnderAnyScheduleIsRefusedOrHasOneRanksBits) {
  EXPECT_GT(check_draws(draws(60), /*exact=*/true), draws(60) * 3 / 5);
}

}  // namespace
}  // namespace plait::testing
