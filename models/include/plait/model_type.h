#pragma once

// What it takes to add a model that `model.type` can name.

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "plait/objective.h"

namespace plait {

class JsonField;
class Schedule;
struct ScheduleOptions;

// The value of a key under `model.options`.
using OptionValue =
    std::variant<bool, std::int64_t, double, std::string, std::vector<std::int64_t>>;

// The `model:` section of a config, with every size resolved. Checkpoints store it.
struct ModelConfig {
  static constexpr int max_layers = 4096;

  std::string type;
  int layers = 0;
  int hidden = 0;
  int heads = 0;
  int kv_heads = 0;
  int head_size = 0;
  int mlp_hidden = 0;
  int vocab = 0;
  int max_positions = 0;
  double attention_dropout = 0;
  double residual_dropout = 0;
  double embedding_dropout = 0;
  int window = 0;                 // Of local attention. 0: there is none.
  std::vector<int> local_layers;  // The blocks whose attention is local.
  Rotary rotary;                  // No features: a Decoder learns its positions.
  double norm_eps = 1e-5;
  Activation activation = Activation::gelu_tanh;
  bool tie_embeddings = true;
  bool attention_bias = true;
  bool mlp_bias = true;
  bool scale_by_head_size = true;  // Scores are divided by sqrt(head_size).
  bool scale_by_layer = false;     // The scores of block n, from 1, are divided by n.
  // The id whose embedding gets no gradient from being looked up. Below 0 it counts from the end.
  std::optional<int> padding_id = {};
  // The model's own keys. Its ModelType's `defaults` declare them, and give each its type.
  std::map<std::string, OptionValue> options = {};
  int experts = 0;  // Of each sparse MLP. A family is sparse if its `defaults` have some.
  int experts_per_token = 0;
  int expert_hidden = 0;
  double init_std = 0.02;  // The deviation of fresh weights.

  // An option's value. Each refuses a name that was not declared with that type.
  bool flag(const std::string& option) const;
  std::int64_t integer(const std::string& option) const;
  int count(const std::string& option, int least = 1) const;  // An integer, of at most 2^24.
  double number(const std::string& option) const;
  const std::string& text(const std::string& option) const;
  const std::vector<std::int64_t>& integers(const std::string& option) const;
  // For a ModelType's `derive`: gives an integer option this value if it is 0.
  void fill(const std::string& option, std::int64_t value);
};

// A value in a Hugging Face config.json. Asking it for what it is not refuses the file, naming the
// key. It is valid only during the call that it is given to.
class ConfigValue {
 public:
  ConfigValue(const JsonField& value, const JsonField& file);

  // False for null, and for a key that is left out.
  explicit operator bool() const;
  ConfigValue operator[](const std::string& key) const;
  std::vector<ConfigValue> items() const;
  std::vector<std::string> keys() const;  // Of an object.
  // Another key at the top of the file.
  ConfigValue in_file(const std::string& key) const;

  bool flag() const;
  int count(int limit = 1 << 30) const;  // A whole number from 0 to `limit`.
  double number() const;
  const std::string& text() const;
  std::string json() const;

  // "config.json: KEY is VALUE, but must be `expected`."
  [[noreturn]] void refuse_as_not(std::string_view expected) const;

 private:
  std::shared_ptr<const JsonField> value_;
  const JsonField* file_;
};

// A key of config.json.
struct ConfigKey {
  std::string key;
  // What it sets, as a config spells it: "layers", or "options.NAME". Empty for a choice that the
  // model does not have: any other value than `only` is then refused.
  std::string field;
  // What Transformers takes if the key is left out, as JSON. null: derived from the other sizes.
  std::string omitted = "null";
  std::string only = {};  // As JSON. Empty: `omitted`.
  // For a key that is not simply its field's value. `read` is given `omitted` if the key is left
  // out, but not if it is null. `write` returns JSON, or nothing to leave the key out.
  std::function<void(const ConfigValue&, ModelConfig&)> read = {};
  std::function<std::string(const ModelConfig&)> write = {};
};

// `rope_scaling`, or Transformers 5's `rope_parameters`. List it after `rope_theta`. It also holds
// these `options`, which are numbers, under their own names.
ConfigKey rope_scaling_key(std::vector<std::string> options = {});
// The same for a model whose local blocks are not scaled, and take the option `local_rope_theta`.
ConfigKey global_rope_scaling_key();
// For an option that is a number, whose 0 is the file's null.
ConfigKey nullable_key(std::string key, const std::string& option, std::string omitted);
// A number as JSON, with all its digits.
std::string json_number(double number);
// The fraction of each head that RoPE rotates. List it after the sizes, and before
// `rope_scaling_key`.
ConfigKey rotary_fraction_key(std::string key, std::string omitted);
// `pad_token_id`, for a model whose embedding has a padding row.
ConfigKey padding_key(std::string omitted = "null");
// `sliding_window`, for a model in which it makes every block local.
ConfigKey sliding_window_key(std::string omitted = "null");
// `layer_types`, which says which blocks are local. In a file without it, `is_local` does, from any
// of the file's values and the keys before this one.
ConfigKey layer_types_key(
    std::function<bool(const ConfigValue& any, const ModelConfig& config, int layer)> is_local);

// How a weight is arranged in the file.
enum class Packing {
  plain,       // As in Plait. With several names, one for each part: q, k and v, or gate and value.
  transposed,  // A row per input feature.
  per_head,    // Each head's query, key and value together, unless key-value heads are shared.
  grouped,     // Runs of consecutive heads, each as its queries, values and keys.
  one_row,     // A vector of n features, as a table of [1, n].
  depthwise,   // A CausalConvolution's, as [features, 1, width].
  // All experts in one tensor, each with a row per input feature. Gates and values alternate.
  interleaved,
};

// Where a Hugging Face folder keeps a module's `weight` and `bias`, or one parameter.
struct StoredModule {
  // A module's path, or a parameter's full name, such as "head.bias". A * stands for one part of a
  // path, such as a block's number.
  std::string path;
  // Transformers' full names for it, with the same stars. None: folders do not hold it. Experts
  // have a tensor each if # stands for their number, and else are stacked along a first dimension.
  std::vector<std::string> names;
  Packing packing = Packing::plain;
  // For a row that names one parameter: a tensor that some folders have in place of all the names.
  // It stacks experts along a first dimension.
  std::string other_name = {};
};

// How Transformers names and lays out a model. The same tables drive loading and export.
struct HuggingFaceForm {
  std::string model_type;    // As in config.json: "llama". Empty: Transformers has no such model.
  std::string architecture;  // "LlamaForCausalLM".
  std::string prefix;        // The start of a name that some files leave out: "model.".
  std::vector<ConfigKey> keys;
  // Of the rows that match a parameter, the last counts. A parameter that has none starts fresh,
  // and cannot be exported.
  std::vector<StoredModule> modules;
  // The starts of the names of tensors that the model has no use for: "roberta.pooler.".
  std::vector<std::string> unused = {};
  // The two modules that `tie_embeddings` ties.
  std::string embedding = "tokens";
  std::string head = "head";
  // How many groups a folder's Packing::grouped weights have, from its config.json. Empty: 4.
  std::function<int(const ConfigValue& file)> qkv_groups = {};
  // The model_type of a multimodal model that has this one as its `text_config`.
  std::string multimodal_type = {};

  // For a form that starts as a copy of another. Each refuses a key that the form lacks.
  ConfigKey& key(std::string_view name);
  void erase_keys(const std::vector<std::string_view>& names);
  // Adds keys that are the options of the same names, with what Transformers takes if each is left
  // out.
  void add_option_keys(const std::map<std::string, std::string>& omitted);
  // Changes what Transformers takes for keys that are left out.
  void set_omitted(const std::map<std::string, std::string>& values);
};

// How a model tells positions apart, which decides what `rotary` holds in its config.
enum class Positions {
  as_configured,   // Whatever the config sets.
  learned,         // Nothing. The model has a table for `max_positions` positions.
  rotary,          // `rotary_fraction` of each head turns, unless `rotary_dim` is set.
  partial_rotary,  // The same, but at most 64 features.
};

// All that is known of a family of models. Only the first two members are needed.
struct ModelType {
  std::string name;
  // Makes the module from token ids to `vocab` logits. It may refuse the config by throwing a
  // std::invalid_argument.
  std::function<Module(const ModelConfig&)> build;
  // What a config's keys default to. Sizes left at 0 are Plait's, or derived from the others.
  ModelConfig defaults = {};
  Positions positions = Positions::as_configured;
  int local_layer_period = 1;  // With a window, every n-th block of a fresh model is local.
  Objective objective = Objective::causal;  // Unless `train.objective` names another.
  // The model's own schedule. Empty: that of its `base`, or else none.
  std::function<void(Schedule&, const ScheduleOptions&)> schedule = {};
  HuggingFaceForm hugging_face = {};
  // The type that this one is a variation of, and whose pretrained models it can start from.
  // Empty: the earlier type that has the same `hugging_face.model_type`, if there is one.
  std::string base = {};
  double rotary_fraction = 1;   // With Positions::rotary, the share of a fresh head that turns.
  int global_layer_period = 0;  // If set, every n-th block of a fresh model is not local.
  bool only_experts = false;    // It has no dense MLP, so `mlp_hidden` is `expert_hidden`.
  // For `model.keep_layers`, if options set some blocks apart: their values in a model whose block
  // i is block kept[i] of `whole`. Without a value from here, an option that is a list is refused.
  // It may refuse the choice as `build` does.
  std::function<std::map<std::string, OptionValue>(const ModelConfig& whole,
                                                   const std::vector<int>& kept)>
      options_for_layers = {};
  // It takes the keys of a sparse family, but is dense without them.
  bool may_have_experts = false;
  // Fills in what follows from the sizes, such as an option that is left at 0. It runs once those
  // are known, and must leave its own result as it is.
  std::function<void(ModelConfig&)> derive = {};
};

}  // namespace plait
