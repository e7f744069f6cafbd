#pragma once

// What a model is written with. A model describes one device: it knows no rank, shard or batch.

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>
#include <utility>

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

// A module's place in the model. Its path names its parameters, seeds its random numbers, and is
// how schedules address it.
class Scope {
 public:
  // Runs `module` as the child `name`, which must be unique here: "mlp", or "blocks.3".
  Value call(std::string_view name, const Module& module, Value input) const;
  // Each token's position in its sequence, as ids for an Embedding.
  Value positions() const;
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

  Value operator()(const Scope& scope, Value ids) const;
};

enum class NormKind { layer, rms };

// LayerNorm, with the parameters `weight` and `bias`, or RMSNorm, with `weight` alone.
struct Norm {
  NormKind kind = NormKind::layer;
  float epsilon = 1e-5F;
  bool frozen = false;

  Value operator()(const Scope& scope, Value x) const;
};

struct Dropout {
  float probability = 0;

  Value operator()(const Scope& scope, Value x) const;
};

// Attention's heads. `queries` is a multiple of `key_values`.
struct Heads {
  int queries = 0;
  int key_values = 0;
  int size = 0;
};

// A Linear whose outputs are all the query heads, then all the key heads, then all the value heads.
struct QkvProjection {
  Heads heads;
  bool bias = true;
  float deviation = 0.02F;
  bool frozen = false;

  Value operator()(const Scope& scope, Value x) const;
};

// How attention is computed. Apart from `fast_softmax`, no choice changes more than rounding.
struct AttentionOptions {
  bool flash = true;          // Tiled, in memory linear in the sequence.
  bool recompute = true;      // Rebuilds the probabilities in the backward pass.
  bool fast_softmax = false;  // A cheaper exponential.
  bool causal_mask = true;    // Skips what is masked, rather than adding an explicit mask.
};

// Causal attention, from a QkvProjection's output to the query heads' results side by side.
struct Attention {
  Heads heads;
  float scale = 1;  // Multiplies the scores: usually 1 / sqrt(heads.size).
  int window = 0;   // A query sees this many keys, its own included. 0: every earlier one.
  float dropout = 0;
  AttentionOptions options = {.flash = false};  // Schedules choose.

  Value operator()(const Scope& scope, Value qkv) const;
};

// Rotary position embedding.
struct Rotary {
  int features = 0;          // How many of each head's features turn.
  bool interleaved = false;  // Pairs are adjacent features, not the two halves.
  double theta = 10000;
  // Llama 3's scaling: long wavelengths are stretched by `factor`. 1 turns it off.
  double factor = 1;
  double low_frequency_factor = 1;
  double high_frequency_factor = 4;
  int original_positions = 8192;
};

// Turns the queries and keys of a QkvProjection's output.
Value rotate(Value qkv, const Heads& heads, const Rotary& rotary);

enum class Activation { gelu_tanh, gelu, relu, silu, sigmoid, tanh, squared_relu };

Value activate(Value x, Activation activation);
// activation(gate) * value, for the output of a gated Linear.
Value gate(Value x, Activation activation);

Value operator+(Value a, Value b);

}  // namespace plait
