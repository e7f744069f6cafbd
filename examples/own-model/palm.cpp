// A model that Plait does not have, after PaLM: attention and a SwiGLU MLP side by side on one
// norm, rotary positions, linear layers without biases, and a tied head.

#include <cmath>

#include <plait/main.h>

namespace {

using plait::ModelConfig;
using plait::Scope;
using plait::Value;

// What a block adds to the residual stream.
struct Branches {
  ModelConfig config;

  Value operator()(const Scope& scope, Value x) const {
    const plait::Heads heads = {config.heads, config.kv_heads, config.head_size};
    plait::Attention core = scaled_attention(heads);
    core.dropout = static_cast<float>(config.attention_dropout);
    const plait::Linear up = {.outputs = config.mlp_hidden, .bias = false, .gated = true};
    const plait::Linear narrow = {.outputs = config.hidden,
                                  .bias = false,
                                  .deviation = 0.02F / std::sqrt(2.0F * config.layers)};

    Value qkv = scope.call("qkv", plait::QkvProjection{.heads = heads, .bias = false}, x);
    qkv = rotate(qkv, heads, {.features = heads.size});
    const Value attended = scope.call("out", narrow, scope.call("core", core, qkv));
    const Value gated = gate(scope.call("up", up, x), plait::Activation::silu);
    return attended + scope.call("down", narrow, gated);
  }
};

struct Block {
  ModelConfig config;

  Value operator()(const Scope& scope, Value x) const {
    const plait::Dropout dropout = {static_cast<float>(config.residual_dropout)};
    const Value normal = scope.call("norm", plait::Norm{}, x);
    return x + scope.call("dropout", dropout, scope.call("branches", Branches{config}, normal));
  }
};

struct Palm {
  ModelConfig config;

  Value operator()(const Scope& scope, Value ids) const {
    const plait::Linear head = {.outputs = config.vocab, .bias = false, .tied_to = "tokens.weight"};
    Value x = scope.call("tokens", plait::Embedding{config.vocab, config.hidden}, ids);
    for (int layer = 0; layer < config.layers; ++layer) {
      x = scope.call("blocks." + std::to_string(layer), Block{config}, x);
    }
    return scope.call("head", head, scope.call("norm", plait::Norm{}, x));
  }
};

void schedule_palm(plait::Schedule& s, const plait::ScheduleOptions& options) {
  using plait::Split;
  s["**.core"].replace(attention_kernel(options.attention)).fork_rng(options.dropout_seeds);
  s["**.qkv"].shard(Split::heads);
  s["**.up"].shard(Split::output, options.grain);
  s["**.{out,down}"].shard(Split::input);
  // Both branches give partial sums, so the ranks meet once in a block, where a GPT needs twice.
  s["blocks.*.branches"].sync(options.between_blocks);
  s["{tokens,head}"].shard(Split::vocabulary, options.grain);
  s["tokens"].sync(options.between_blocks);
  s["blocks.*"].checkpoint(options.recompute).cut_balanced(options.stages);
}

}  // namespace

int main(int argc, char** argv) {
  const auto build = [](const ModelConfig& config) { return Palm{config}; };
  return plait::run_main(argc, argv,
                         {.models = {{"palm", build}}, .schedules = {{"palm", schedule_palm}}});
}
