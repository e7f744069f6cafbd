#pragma once

// What a model is written with. A model describes one device: it knows no rank, shard or batch.

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace plait {

class Tracer;

// An activation, with one row of features per token. A cheap handle, valid during one trace.
class Value {
 public:
  std::int64_t features() const;

 private:
  friend class Tracer;
  Value(Tracer* tracer, int id) : tracer_(tracer), id_(id) {}

  Tracer* tracer_;
  int id_;
};

class Scope;

// A module is any function of this shape, usually a small struct that holds its sizes. A whole
// model is a module from token ids to logits.
using Module = std::function<Value(const Scope&, Value)>;
// A module with any number of inputs and outputs.
using MultiModule = std::function<std::vector<Value>(const Scope&, std::vector<Value>)>;

struct Vector;

// How a value with a row for each token is averaged over the global batch.
enum class Mean {
  over_counted_tokens,
  // Over the samples, each with its sum divided by the square of its length. That is for a value
  // that is itself a sum over its sample's tokens.
  over_token_pairs,
};

// A module's place in the model. Its path names its parameters, seeds its random numbers, and is
// how schedules address it.
class Scope {
 public:
  // Runs `module` as the child `name`, which must be unique here: "mlp", or "blocks.3".
  Value call(std::string_view name, const Module& module, Value input) const;
  std::vector<Value> call_multi(std::string_view name, const MultiModule& module,
                                std::vector<Value> inputs) const;
  // A free parameter is a child that takes no input.
  Value call(std::string_view name, const Vector& vector) const;

  // Adds a term to the loss that is trained: the mean of the sum of the features of `terms`. If
  // they have a row for each record, the mean is over those. The metrics show it as `name`, which
  // ends in "_loss", or in an objective may be "loss" itself. Terms of one name add up.
  void add_loss(std::string_view name, Value terms, Mean mean = Mean::over_counted_tokens) const;
  // Logs such a mean without training on it. A validation logs it too, after "val_".
  void report(std::string_view name, Value values) const;

  // Each token's position in its sequence, as ids for an Embedding.
  Value positions() const;
  // A value of one feature: what `function` gives for each token's position.
  Value by_position(std::function<float(std::int64_t position)> function) const;
  const std::string& path() const { return path_; }

 private:
  friend class Tracer;
  Scope(Tracer* tracer, std::string path) : tracer_(tracer), path_(std::move(path)) {}

  Tracer* tracer_;
  std::string path_;
};

// y = x Wᵀ + b, with the parameters `weight` [outputs, inputs] and `bias`.
struct Linear {
  std::int64_t outputs = 0;
  bool bias = true;
  float deviation = 0.02F;  // Of fresh weights.
  bool gated = false;       // Gives twice the outputs, a gate and then a value, for `gate`.
  std::string tied_to;      // The full name of an earlier parameter to use as the weight.
  bool frozen = false;

  Value operator()(const Scope& scope, Value x) const;
};

// Looks ids up in the parameter `weight` [count, features].
struct Embedding {
  std::int64_t count = 0;
  std::int64_t features = 0;
  float deviation = 0.02F;
  bool frozen = false;
  std::string tied_to;           // As in a Linear.
  std::int64_t offset = 0;       // The id i reads the row i + offset.
  std::int64_t padding_id = -1;  // Looking this id up gives its row no gradient.

  Value operator()(const Scope& scope, Value ids) const;
};

// A free parameter, `weight` [features], as a value that is the same for every token.
struct Vector {
  std::int64_t features = 0;
  float mean = 0;  // Of fresh weights.
  float deviation = 0;
  bool frozen = false;

  Value operator()(const Scope& scope) const;
};

enum class NormKind { layer, rms };

// LayerNorm, with the parameters `weight` and `bias`, or RMSNorm, with `weight` alone.
struct Norm {
  NormKind kind = NormKind::layer;
  float epsilon = 1e-5F;
  bool frozen = false;
  bool bias = true;              // Of a LayerNorm.
  std::int64_t head_size = 0;    // If set, normalises each head apart, all with one head's weights.
  bool one_plus_weight = false;  // The gain is 1 + `weight`, which starts at 0.
  bool weight = true;            // Otherwise it has no parameters.

  Value operator()(const Scope& scope, Value x) const;
};

struct Dropout {
  float probability = 0;

  Value operator()(const Scope& scope, Value x) const;
};

// Attention's heads. `queries` is a multiple of `key_values`, as in grouped-query attention (GQA).
struct Heads {
  int queries = 0;
  int key_values = 0;
  int size = 0;
  int value_size = 0;  // Of each value head, and so of each head's result. 0: `size`.
};

// A run of features that is made of heads. Each `group` of adjacent heads shares one of them.
struct HeadPart {
  std::string name;
  std::int64_t size = 0;
  std::int64_t group = 1;
};

// A Linear whose outputs are its parts, side by side. Schedules split it by heads.
struct HeadProjection {
  int heads = 0;
  std::vector<HeadPart> parts;
  bool bias = true;
  float deviation = 0.02F;
  bool frozen = false;

  Value operator()(const Scope& scope, Value x) const;
};

// Cuts each of x's heads into runs of these sizes. A result has one run of every head.
std::vector<Value> split_heads(Value x, const std::vector<std::int64_t>& sizes);
// The inverse: each of the `heads` gets its run from every part.
Value join_heads(const std::vector<Value>& parts, int heads);
// Lays queries, keys and values out as a QkvProjection's output, without copying them.
Value join_qkv(const Heads& heads, Value q, Value k, Value v);

// A HeadProjection whose outputs are all the query heads, then all the key heads, then all the
// value heads. With no key-value heads it gives only queries, for attention to keys that were made
// elsewhere.
struct QkvProjection {
  Heads heads;
  bool bias = true;
  float deviation = 0.02F;
  bool frozen = false;

  Value operator()(const Scope& scope, Value x) const;
};

// Normalises each query head and each key head of a QkvProjection's output, with the children
// `queries` and `keys`.
struct QkNorm {
  Heads heads;
  Norm norm;

  Value operator()(const Scope& scope, Value qkv) const;
};

// How attention is computed. Apart from `fast_softmax`, no choice changes more than rounding.
struct AttentionOptions {
  bool flash = true;          // Tiled, in memory linear in the sequence.
  bool recompute = true;      // Rebuilds the probabilities in the backward pass.
  bool fast_softmax = false;  // A cheaper exponential.
  bool causal_mask = true;    // Skips what is masked, rather than adding an explicit mask.
};

// From a QkvProjection's output to the query heads' results side by side. Most models want
// `scaled_attention(heads)`.
struct Attention {
  Heads heads;
  float scale = 1;  // Multiplies the scores.
  int window = 0;   // A query sees this many keys, its own included. 0: every earlier one.
  float dropout = 0;
  AttentionOptions options = {.flash = false};  // Schedules choose.
  bool causal = true;  // Otherwise a query sees every key of its sample, as in an encoder.
  float soft_cap = 0;  // If set, each scaled score s becomes soft_cap * tanh(s / soft_cap).
  // Each query head's softmax has one more logit, which has no value. These are the Vector `sinks`.
  bool sinks = false;

  Value operator()(const Scope& scope, Value qkv) const;
};

// Attention with the usual scale, 1 / sqrt(heads.size).
Attention scaled_attention(const Heads& heads);

// Runs `core` as the child `name` on queries, keys and values that come from anywhere, such as an
// earlier block. Each has its heads side by side. They are not copied to be joined.
Value attention(const Scope& scope, std::string_view name, const Attention& core, Value q, Value k,
                Value v);

// How rotary frequencies are lowered for sequences beyond those of a model's first training.
enum class RotaryScaling {
  llama3,    // Slow pairs are divided by `factor`, fast ones stay, and those between are blended.
  yarn,      // The same, but the blend is linear in the pair's number.
  linear,    // All are divided by `factor`.
  longrope,  // Each is divided by a factor of its own.
};

// Rotary position embedding.
struct Rotary {
  int features = 0;          // How many of each head's features turn.
  bool interleaved = false;  // Pairs are adjacent features, not the two halves.
  double theta = 10000;
  double factor = 1;  // 1 turns every scaling but longrope off.
  // A pair is slow if it makes fewer turns than the first of these within `original_positions`, and
  // fast if it makes more than the second.
  double low_frequency_factor = 1;
  double high_frequency_factor = 4;
  int original_positions = 8192;
  RotaryScaling scaling = RotaryScaling::llama3;
  double amplitude = 1;      // Multiplies each sine and cosine.
  bool rounds_blend = true;  // YaRN's blend starts and ends at whole pairs.
  // Longrope's, by pair: for a run of at most `original_positions` positions, and for a longer one.
  std::vector<double> short_factors = {};
  std::vector<double> long_factors = {};
  int still_pairs = 0;  // So many of the slowest pairs do not turn.
};

// Turns the queries and keys of a QkvProjection's output.
Value rotate(Value qkv, const Heads& heads, const Rotary& rotary);

enum class Activation {
  gelu_tanh,
  gelu,
  relu,
  silu,
  sigmoid,
  tanh,
  squared_relu,
  log,
  log_sigmoid,
  step,  // 1 above zero, and else 0. It has no gradient.
  exp,
  reciprocal,
};

Value activate(Value x, Activation activation);
// activation(gate) * value, for the output of a gated Linear.
Value gate(Value x, Activation activation);

// Mixes each feature with its own values at the tokens before it in its document. The parameter
// `weight` is [features, width], and its last column is for the token itself.
struct CausalConvolution {
  int width = 4;
  std::optional<Activation> activation;  // Of the result.
  // If x is a HeadProjection's output, the sizes of its parts. Ranks then split it by those heads.
  std::vector<std::int64_t> head_sizes = {1};
  float deviation = 0.02F;
  bool frozen = false;

  Value operator()(const Scope& scope, Value x) const;
};

// Linear attention by the gated delta rule (Yang et al., 2025). It takes {qkv, log_decay, beta}:
// the queries, keys and values side by side, and two numbers for each value head. With q and k
// scaled to unit length, each value head keeps a matrix S, which is zero at the start of a
// document:
//
//   S = exp(log_decay) S,   S += beta k (v - Sᵀk)ᵀ,   and the result is Sᵀq / sqrt(key_size).
struct GatedDeltaRule {
  int key_heads = 0;    // There are as many query heads. Ranks split the work by these.
  int value_heads = 0;  // A multiple of them.
  int key_size = 0;
  int value_size = 0;

  std::vector<Value> operator()(const Scope& scope, const std::vector<Value>& inputs) const;
};

// Chooses experts for each token, with the parameter `weight` [experts, inputs]. It works in fp32.
// The result has a gate for each expert, which is zero for those not chosen. Only Experts take it.
struct Router {
  int experts = 0;
  int per_token = 0;
  bool normalized = true;  // A token's gates add up to 1. Otherwise they are its probabilities.
  float deviation = 0.02F;
  bool frozen = false;
  bool bias = false;     // The parameter `bias` is added to the scores.
  bool sigmoid = false;  // Each probability is its score's sigmoid, and not from a softmax.
  // The parameter `choice.bias` is added to the probabilities to choose, but not to weigh. It has
  // no gradient: `train.router_bias_rate` moves it towards an even load.
  bool choice_bias = false;
  // The experts form so many equal groups. A token chooses only within the `groups_per_token` whose
  // two best experts add up to the most.
  int groups = 1;
  int groups_per_token = 1;
  float scale = 1;             // Multiplies the gates.
  bool expert_scales = false;  // So does the Vector `scales`, with a factor for each expert.

  Value operator()(const Scope& scope, Value x) const;
};

// gpt-oss's form of a gate: with g = min(gate, limit) and v = clamp(value, -limit, limit), the
// result is activation(slope * g) / slope * (v + 1).
struct GateClamp {
  float limit = 0;  // 0: the gate is an ordinary one.
  float slope = 1;
};

// An MLP for each of a Router's experts. It takes {x, gates}, and gives the sum of
// each token's experts, times their gates. No token is dropped. The parameters `up.weight` and
// `down.weight` have the experts' matrices one below the other.
struct Experts {
  std::int64_t hidden = 0;
  Activation activation = Activation::silu;
  bool gated = true;  // As in a Linear.
  float up_deviation = 0.02F;
  float down_deviation = 0.02F;
  bool frozen = false;
  bool bias = false;  // It has the parameters `up.bias` and `down.bias` too.
  GateClamp clamp = {};

  std::vector<Value> operator()(const Scope& scope, const std::vector<Value>& inputs) const;
};

// Over each token's features.
Value softmax(Value x);

// x's features, repeated side by side until there are `features`.
Value broadcast(Value x, std::int64_t features);

// x, widened to fp32. Arithmetic and activations take such a value, and layers with weights do not.
Value in_fp32(Value x);

// Element by element, between values of one shape. If either is in fp32, so is the result.
Value operator-(Value x);
Value operator+(Value a, Value b);
Value operator-(Value a, Value b);
Value operator*(Value a, Value b);
Value operator*(Value x, float factor);
Value operator*(float factor, Value x);
Value operator/(Value a, Value b);
Value operator/(Value x, float divisor);
Value operator+(Value x, float offset);
Value operator+(float offset, Value x);
Value operator-(Value x, float offset);
Value operator-(float offset, Value x);

// Cuts the features into runs of these sizes, which must add up to all of them.
std::vector<Value> split(Value x, const std::vector<std::int64_t>& sizes);
// The features from `begin` up to, but not including, `end`.
Value slice(Value x, std::int64_t begin, std::int64_t end);
// The parts' features, side by side.
Value concat(const std::vector<Value>& parts);

}  // namespace plait
