// Gemma 4: a Gemma 3 with plain gains, whose global blocks have larger heads that turn only in
// part. Values are normalised, and may be the keys. The last blocks may reuse earlier keys and
// values. Each block may get an embedding of its own, and may have experts beside its MLP.

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>
#include <map>
#include <stdexcept>
#include <string>
#include <utility>
#include <vector>

#include "plait/decoder.h"

namespace plait::families {
namespace {

bool is_local(const ModelConfig& config, int layer) {
  return std::ranges::count(config.local_layers, layer) > 0;
}

int first_reusing_layer(const ModelConfig& config) {
  return config.layers - config.count("num_kv_shared_layers", 0);
}

float root_of(std::int64_t size) { return std::sqrt(static_cast<float>(size)); }

// What one trace of the model hands from block to block.
struct Carried {
  std::vector<Value> block_inputs;
  std::array<std::vector<Value>, 2> keys_values;  // The latest global ones, and local ones.
};

struct SharingAttention {
  SelfAttention plain;
  Norm norm;
  std::size_t projected;  // So many of the queries, the keys and the values.
  std::vector<Value>* keys_values;

  Value operator()(const Scope& scope, Value x) const {
    const Heads& heads = plain.core.heads;
    const std::int64_t size = heads.size, group = heads.queries / heads.key_values;
    std::vector<HeadPart> parts = {{"q", size}, {"k", size, group}, {"v", size, group}};
    parts.resize(projected);
    x = scope.call("qkv", HeadProjection{heads.queries, parts, plain.qkv.bias, plain.qkv.deviation},
                   x);
    const Value q = projected == 1 ? only_queries(scope, x) : with_keys_and_values(scope, x);
    return plain.finish(
        scope, attention(scope, "core", plain.core, q, keys_values->at(0), keys_values->at(1)));
  }

  Value only_queries(const Scope& scope, Value q) const {
    const auto qk_norm = [&](const Scope& inner, Value x) {
      return inner.call("queries", norm, x);
    };
    const Heads& heads = plain.core.heads;
    return rotate(scope.call("qk_norm", qk_norm, q), {heads.queries, 0, heads.size}, plain.rotary);
  }

  // Returns the queries.
  Value with_keys_and_values(const Scope& scope, Value x) const {
    const Heads& heads = plain.core.heads;
    const std::int64_t queries = heads.queries * norm.head_size,
                       keys = heads.key_values * norm.head_size;
    if (projected == 2) {
      const std::vector<Value> parts = split(x, {queries, keys});
      x = join_qkv(heads, parts[0], parts[1], parts[1]);
    }
    x = rotate(scope.call("qk_norm", QkNorm{heads, norm}, x), heads, plain.rotary);
    const std::vector<Value> parts = split(x, {queries, keys, keys});
    Norm of_values = norm;
    of_values.weight = false;
    *keys_values = {parts[1], scope.call("value_norm", of_values, parts[2])};
    return parts[0];
  }
};

void set_up_attention(DecoderBlock& block, const ModelConfig& config, int layer, Carried& carried) {
  SelfAttention plain = block.attention;
  Heads& heads = plain.core.heads;
  const bool local = is_local(config, layer);
  plain.core.scale = 1;
  if (local) {
    plain.rotary = {.features = config.rotary.features, .theta = config.number("local_rope_theta")};
  } else {
    heads.key_values = config.count("num_global_key_value_heads");
    heads.size = plain.rotary.features = config.count("global_head_dim");
    const double turning = config.number("global_rotary_fraction") * heads.size;
    plain.rotary.still_pairs = heads.size / 2 - static_cast<int>(turning / 2);
  }
  Norm norm = block.attention_norm;
  norm.head_size = heads.size;
  const std::size_t own_parts = !local && config.flag("attention_k_eq_v") ? 2 : 3;
  block.attention.replacement =
      SharingAttention{plain, norm, layer < first_reusing_layer(config) ? own_parts : 1,
                       &carried.keys_values[local ? 1 : 0]};
}

// The experts and their router read the residual stream through norms of their own.
void set_up_experts(DecoderBlock& block) {
  SparseMlp mlp = *block.mlp.replacement.target<SparseMlp>();
  mlp.share(block.mlp, block.mlp.up.outputs);
  mlp.router.expert_scales = true;
  block.mlp_norm.replacement = unchanged;
  block.mlp.replacement = [mlp, norm = Norm(block.mlp_norm)](const Scope& scope, Value x) {
    const Value dense = mlp.shared->call(scope, "shared", scope.call("shared_norm", norm, x));
    const Value gates = mlp.router.call(
        scope, "router", scope.call("router_norm", norm, x) * (1 / root_of(x.features())));
    const Value routed =
        scope.call_multi("experts", mlp.experts, {scope.call("experts_norm", norm, x), gates})[0];
    const Value first = scope.call("shared_post_norm", norm, dense);
    return mlp.dropout.call(scope, "dropout",
                            first + scope.call("experts_post_norm", norm, routed));
  };
}

// Adds the block's own input through a gate, if there is one, and then scales the stream.
Module with_ending(const Module& block, const ModelConfig& config, const Norm& norm,
                   const std::vector<Value>& block_inputs, int layer) {
  return [=, &config, &block_inputs](const Scope& scope, Value x) {
    x = block(scope, x);
    if (!block_inputs.empty()) {
      const Value input = block_inputs[layer];
      const auto deviation = static_cast<float>(config.init_std);
      Value y = scope.call("input_gate", Linear{input.features(), false, deviation}, x);
      y = scope.call("input_out", Linear{x.features(), false, deviation},
                     activate(y, config.activation) * input);
      x = x + scope.call("input_norm", norm, y);
    }
    const Value scalar = scope.call("scalar", Vector{.features = 1, .mean = 1, .frozen = true});
    return x * broadcast(scalar, x.features());
  };
}

// Each block's input is half a row of a second table, and half a projection of the embedding.
std::vector<Value> block_inputs(const Scope& scope, const ModelConfig& config, Embedding table,
                                Norm norm, Value ids, Value embedded) {
  norm.head_size = config.count("hidden_size_per_layer_input");
  table.count = config.count("vocab_size_per_layer_input");
  table.features = config.layers * norm.head_size;
  const Value own = scope.call("tokens", table, ids) * root_of(norm.head_size);
  const Value projected =
      scope.call("projection", Linear{table.features, false, table.deviation}, embedded);
  const Value normal = scope.call("norm", norm, projected * (1 / root_of(config.hidden)));
  return split((own + normal) * (1 / root_of(2)), std::vector(config.layers, norm.head_size));
}

Value run(const ModelConfig& config, Decoder decoder, const Scope& scope, Value ids) {
  Carried carried;
  const Norm norm = *decoder.norm;
  if (config.count("hidden_size_per_layer_input", 0) > 0) {
    decoder.tokens.then("block_inputs", [&](const Scope& own, Value embedded) {
      carried.block_inputs = block_inputs(own, config, decoder.tokens, norm, ids, embedded);
      return embedded;
    });
  }
  for (int layer = 0; layer < config.layers; ++layer) {
    Part<DecoderBlock>& block = decoder.blocks[layer];
    set_up_attention(block, config, layer, carried);
    if (layer >= first_reusing_layer(config) && config.flag("use_double_wide_mlp")) {
      block.mlp.up.outputs *= 2;
    }
    if (config.experts > 0) set_up_experts(block);
    block.wrap([&, layer](const Module& inner) {
      return with_ending(inner, config, norm, carried.block_inputs, layer);
    });
  }
  return decoder(scope, ids);
}

void require_sound(const ModelConfig& config) {
  const auto require = [](bool condition, const char* problem) {
    if (!condition) throw std::invalid_argument(problem);
  };
  const double fraction = config.number("global_rotary_fraction");
  require(config.number("local_rope_theta") > 0 && fraction >= 0 && fraction <= 1,
          "its local_rope_theta must be above 0, and its global_rotary_fraction from 0 to 1.");
  require(config.heads % config.count("num_global_key_value_heads") == 0,
          "its num_global_key_value_heads must divide its heads.");
  std::array<bool, 2> has_keys = {};
  for (int layer = 0; layer < config.layers; ++layer) {
    bool& of_its_kind = has_keys[is_local(config, layer) ? 1 : 0];
    of_its_kind = of_its_kind || layer < first_reusing_layer(config);
    require(of_its_kind, "a block among its num_kv_shared_layers has no earlier one of its kind.");
  }
}

// A Decoder cannot hand values from block to block, so each trace wires a copy of its own.
Module build(const ModelConfig& config) {
  require_sound(config);
  const Decoder plain = gemma(config, {.kind = NormKind::rms}, config.number("logit_cap"));
  return [config, plain](const Scope& scope, Value ids) { return run(config, plain, scope, ids); };
}

// Transformers makes the last block global, whatever the file says.
void derive(ModelConfig& config) {
  std::erase(config.local_layers, config.layers - 1);
  config.fill("global_head_dim", std::int64_t{2} * config.head_size);
  config.fill("num_global_key_value_heads", config.kv_heads);
  config.fill("vocab_size_per_layer_input", config.vocab);
}

std::map<std::string, OptionValue> options_for_layers(const ModelConfig& whole,
                                                      const std::vector<int>& kept) {
  if (whole.integer("hidden_size_per_layer_input") > 0 ||
      first_reusing_layer(whole) < whole.layers) {
    throw std::invalid_argument("its blocks have inputs of their own, or reuse each other's keys.");
  }
  if (is_local(whole, kept.back())) throw std::invalid_argument("its last block must be global.");
  return {};
}

void read_rope(const ConfigValue& kinds, ModelConfig& config) {
  if (!kinds) return;
  const ConfigValue global = kinds["full_attention"], local = kinds["sliding_attention"];
  const std::string& type = global["rope_type"].text();
  if (type != "proportional" && type != "default")
    global["rope_type"].refuse_as_not("proportional or default");
  if (global["factor"] && global["factor"].number() != 1) global["factor"].refuse_as_not("1");
  if (local["rope_type"].text() != "default") local["rope_type"].refuse_as_not("default");
  const ConfigValue fraction = global["partial_rotary_factor"];
  config.rotary.theta = global["rope_theta"].number();
  config.options["global_rotary_fraction"] = fraction && type != "default" ? fraction.number() : 1;
  config.options["local_rope_theta"] = local["rope_theta"].number();
}

std::string write_rope(const ModelConfig& config) {
  return R"({"full_attention": {"rope_type": "proportional", "rope_theta": )" +
         json_number(config.rotary.theta) + R"(, "partial_rotary_factor": )" +
         json_number(config.number("global_rotary_fraction")) +
         R"(}, "sliding_attention": {"rope_type": "default", "rope_theta": )" +
         json_number(config.number("local_rope_theta")) + "}}";
}

// Transformers pads a layer's number to the width of the last.
std::string layer_key(const ModelConfig& config, int layer) {
  const std::string number = std::to_string(layer);
  return std::string(std::to_string(config.layers - 1).size() - number.size(), '0') + number;
}

// Older files have two keys for the global blocks in place of this one.
void read_global_heads(const ConfigValue& by_layer, ModelConfig& config) {
  const auto count_or = [](const ConfigValue& value, int usual) {
    return value ? value.count() : usual;
  };
  const ConfigValue old_heads = by_layer.in_file("num_global_key_value_heads");
  std::pair global = {count_or(by_layer.in_file("global_head_dim"), 512),
                      config.flag("attention_k_eq_v") ? count_or(old_heads, 0) : 0};
  const std::pair local = {config.head_size, config.kv_heads};
  std::size_t entries = 0;
  for (int layer = std::min(config.layers, ModelConfig::max_layers) - 1; by_layer && layer >= 0;
       --layer) {
    std::pair own = local;
    if (const ConfigValue entry = by_layer[layer_key(config, layer)]) {
      own = {count_or(entry["head_dim"], own.first),
             count_or(entry["num_key_value_heads"], own.second)};
      for (const std::string& key : entry.keys()) {
        if (key != "head_dim" && key != "num_key_value_heads") entry[key].refuse_as_not("left out");
      }
      ++entries;
    }
    if (layer == config.layers - 1) {
      global = own;
    } else if (own != (is_local(config, layer) ? local : global)) {
      by_layer.refuse_as_not("alike for all global layers, and without the local ones");
    }
  }
  if (by_layer && entries != by_layer.keys().size())
    by_layer.refuse_as_not("by the layers' numbers, padded to one width");
  config.options["global_head_dim"] = global.first;
  config.options["num_global_key_value_heads"] = global.second;
}

std::string write_global_heads(const ModelConfig& config) {
  std::string entry = R"(": {"head_dim": )" + std::to_string(config.integer("global_head_dim"));
  if (const std::int64_t heads = config.integer("num_global_key_value_heads");
      heads != config.kv_heads) {
    entry += R"(, "num_key_value_heads": )" + std::to_string(heads);
  }
  std::string entries;
  for (int layer = 0; layer < config.layers; ++layer) {
    if (is_local(config, layer)) continue;
    entries += (entries.empty() ? "\"" : ", \"") + layer_key(config, layer) + entry + "}";
  }
  return "{" + entries + "}";
}

void read_has_experts(const ConfigValue& has, ModelConfig& config) {
  if (!has || !has.flag()) {
    config.experts = config.experts_per_token = config.expert_hidden = 0;
  } else if (config.experts == 0) {
    has.refuse_as_not("false without num_experts");
  }
}

// "vision" concerns only images' tokens.
void read_direction(const ConfigValue& both_ways, ModelConfig& /*config*/) {
  if (both_ways && both_ways.text() != "vision") both_ways.refuse_as_not("null or vision");
}

HuggingFaceForm form() {
  HuggingFaceForm form = gemma3_text().hugging_face;
  form.model_type = "gemma4_text";
  form.architecture = "Gemma4ForCausalLM";
  form.multimodal_type = "gemma4";
  form.unused = {"model.vision_tower.", "model.embed_vision.", "model.audio_tower.",
                 "model.embed_audio."};
  form.erase_keys({"rope_theta", "rope_local_base_freq", "rope_scaling", "query_pre_attn_scalar",
                   "final_logit_softcapping", "use_bidirectional_attention"});
  form.set_omitted(
      {{"vocab_size", "262144"}, {"num_hidden_layers", "30"}, {"sliding_window", "512"}});
  form.add_option_keys({{"hidden_size_per_layer_input", "256"},
                        {"vocab_size_per_layer_input", "262144"},
                        {"attention_k_eq_v", "false"},
                        {"num_kv_shared_layers", "0"},
                        {"use_double_wide_mlp", "false"}});
  form.keys.insert(
      form.keys.end(),
      {{"rope_parameters", "rope_theta", "null", "", read_rope, write_rope},
       {"per_layer_config", "options.global_head_dim", "null", "", read_global_heads,
        write_global_heads},
       nullable_key("final_logit_softcapping", "logit_cap", "null"),
       {.key = "use_bidirectional_attention", .read = read_direction},
       {"num_experts", "experts"},
       {"top_k_experts", "experts_per_token"},
       {"moe_intermediate_size", "expert_hidden"},
       {"enable_moe_block", "", "false", "", read_has_experts,
        [](const ModelConfig& config) { return config.experts > 0 ? "true" : "false"; }}});
  form.modules.insert(
      form.modules.end(),
      {{"block_inputs.tokens", {"model.embed_tokens_per_layer"}},
       {"block_inputs.projection", {"model.per_layer_model_projection"}},
       {"block_inputs.norm", {"model.per_layer_projection_norm"}},
       {"blocks.*.input_gate", {"model.layers.*.per_layer_input_gate"}},
       {"blocks.*.input_out", {"model.layers.*.per_layer_projection"}},
       {"blocks.*.input_norm", {"model.layers.*.post_per_layer_input_norm"}},
       {"blocks.*.scalar.weight", {"model.layers.*.layer_scalar"}},
       {"blocks.*.mlp.shared_norm", {"model.layers.*.pre_feedforward_layernorm"}},
       {"blocks.*.mlp.shared.up", {"model.layers.*.mlp.gate_proj", "model.layers.*.mlp.up_proj"}},
       {"blocks.*.mlp.shared.down", {"model.layers.*.mlp.down_proj"}},
       {"blocks.*.mlp.shared_post_norm", {"model.layers.*.post_feedforward_layernorm_1"}},
       {"blocks.*.mlp.router_norm.weight", {"model.layers.*.router.scale"}},
       {"blocks.*.mlp.router", {"model.layers.*.router.proj"}},
       {"blocks.*.mlp.router.scales.weight", {"model.layers.*.router.per_expert_scale"}},
       {"blocks.*.mlp.experts_norm", {"model.layers.*.pre_feedforward_layernorm_2"}},
       {"blocks.*.mlp.experts.up.weight", {"model.layers.*.experts.gate_up_proj"}},
       {"blocks.*.mlp.experts.down.weight", {"model.layers.*.experts.down_proj"}},
       {"blocks.*.mlp.experts_post_norm", {"model.layers.*.post_feedforward_layernorm_2"}}});
  return form;
}

}  // namespace

ModelType gemma4_text() {
  ModelType type = gemma3_text();
  type.name = "gemma4_text";
  type.build = build;
  type.derive = derive;
  type.options_for_layers = options_for_layers;
  type.hugging_face = form();
  type.may_have_experts = true;
  type.defaults.window = 512;
  type.defaults.options = {{"local_rope_theta", 1e4},
                           {"global_rotary_fraction", 0.25},
                           {"global_head_dim", 0},
                           {"num_global_key_value_heads", 0},
                           {"attention_k_eq_v", false},
                           {"num_kv_shared_layers", 0},
                           {"use_double_wide_mlp", false},
                           {"hidden_size_per_layer_input", 0},
                           {"vocab_size_per_layer_input", 0},
                           {"logit_cap", 0.0}};
  return type;
}

}  // namespace plait::families
