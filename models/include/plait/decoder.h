#pragma once

// The built-in families, and the parts that they share. A variation starts from a Decoder and
// changes what it does differently. The names of the parts' modules never change: schedules,
// checkpoints and dropout masks depend on them.

#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "plait/model_type.h"

namespace plait {

// A layer whose members can still be set, and which other modules can replace, wrap or follow.
template <class Layer>
class Part : public Layer {
 public:
  using Wrapper = std::function<Module(const Module& inner)>;

  Part(Layer layer = {}) : Layer(std::move(layer)) {}

  // If set, it runs in the layer's place, under the same path, and is wrapped and followed alike.
  Module replacement;

  // Runs what `wrapper` makes of the layer in its place, under the same path.
  void wrap(Wrapper wrapper) { wrappers_.push_back(std::move(wrapper)); }
  // Passes the result through `module`, which runs beside the layer under its own `name`.
  void then(std::string name, Module module) {
    followers_.emplace_back(std::move(name), std::move(module));
  }

  // Runs the layer as the child `name` of `scope`, and then what follows it.
  Value call(const Scope& scope, std::string_view name, Value x) const {
    Module module = replacement ? replacement : Module(static_cast<const Layer&>(*this));
    for (const Wrapper& wrapper : wrappers_) module = wrapper(module);
    x = scope.call(name, module, x);
    for (const auto& [follower_name, follower] : followers_) {
      x = scope.call(follower_name, follower, x);
    }
    return x;
  }

 private:
  std::vector<Wrapper> wrappers_;
  std::vector<std::pair<std::string, Module>> followers_;
};

// The replacement for a Part that a model leaves out.
inline Value unchanged(const Scope& /*scope*/, Value x) { return x; }

// Each Part below runs under its member's name.

struct SelfAttention {
  Part<QkvProjection> qkv;
  Rotary rotary;  // Turns what `qkv` and its followers give, unless it has no features.
  Part<Attention> core;
  Part<Linear> out;
  Part<Dropout> dropout;

  Value operator()(const Scope& scope, Value x) const;
  // Its last two parts, for a module that finds the heads' results in another way.
  Value finish(const Scope& scope, Value results) const;
};

struct Mlp {
  Part<Linear> up;
  Activation activation = Activation::gelu_tanh;  // Of the gate, if `up` is gated.
  Part<Linear> down;
  Part<Dropout> dropout;

  Value operator()(const Scope& scope, Value x) const;
};

// A mixture of experts.
struct SparseMlp {
  Part<Router> router;
  Experts experts;
  std::optional<Part<Mlp>> shared;          // An expert that every token uses.
  std::optional<Part<Linear>> shared_gate;  // Of one output, whose sigmoid multiplies that.
  Part<Dropout> dropout;

  Value operator()(const Scope& scope, Value x) const;
  // Makes `shared` a copy of a dense MLP, with so many hidden features and without its dropout.
  void share(const Mlp& dense, std::int64_t hidden);
};

// How a block's attention and MLP meet the residual stream.
enum class Wiring {
  pre_norm,             // In turn, each through its norm.
  post_norm,            // In turn, and each one's norm follows its sum.
  parallel,             // Both read the block's input, each through its norm.
  parallel_on_one_norm  // Both read it through `attention_norm`.
};

struct DecoderBlock {
  Part<Norm> attention_norm;
  Part<SelfAttention> attention;
  Part<Norm> mlp_norm;
  Part<Mlp> mlp;  // In a sparse block, its replacement is a SparseMlp.
  Wiring wiring = Wiring::pre_norm;

  Value operator()(const Scope& scope, Value x) const;
};

// A transformer, from token ids to logits. `schedule_decoder` is its schedule.
struct Decoder {
  // Every norm is like `each_norm`, but for the config's epsilon. If the config has experts, every
  // block is sparse.
  explicit Decoder(const ModelConfig& config, Norm each_norm = {});

  Part<Embedding> tokens;
  std::optional<Part<Embedding>> positions;  // Unless the config has rotary features.
  Part<Dropout> dropout;
  std::vector<Part<DecoderBlock>> blocks;  // "blocks.0" and so on.
  std::optional<Part<Norm>> norm;
  std::optional<Part<Linear>> project_out;  // For a head of another width.
  Part<Linear> head;

  Value operator()(const Scope& scope, Value ids) const;
};

namespace families {

ModelType gpt2();
ModelType gpt_neo();
ModelType gpt_bigcode();
ModelType gptj();
ModelType codegen();
ModelType llama();
ModelType qwen2();
ModelType qwen3();
ModelType mistral();
ModelType gemma3_text();
ModelType phi3();
ModelType smollm3();
ModelType gpt_neox();
ModelType opt();
ModelType starcoder2();
ModelType mixtral();
ModelType qwen2_moe();
ModelType qwen3_moe();
ModelType qwen3_5_text();
ModelType qwen3_5_moe_text();
ModelType gpt_oss();
ModelType deepseek_v3();
ModelType gemma4_text();
ModelType gemma2();
ModelType olmo3();
ModelType granite();
ModelType ministral3();

// What all Gemmas share: a scaled embedding, gated MLPs, norms after the branches too, and a soft
// cap on the logits unless that is 0.
Decoder gemma(const ModelConfig& config, const Norm& each_norm, double logit_cap);

}  // namespace families

// A copy of `family` under another name, whose Decoder `change` edits before it runs. It keeps the
// family's defaults and schedule, and can start from the family's pretrained models.
ModelType variation(ModelType family, std::string name,
                    std::function<void(Decoder&, const ModelConfig&)> change);

}  // namespace plait
