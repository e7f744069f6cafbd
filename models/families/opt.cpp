// OPT: GPT-2 with ReLU, and positions that start at the table's third row. The 350M model
// normalises after each sum, and has a narrower embedding.

#include <cstdint>
#include <string>

#include "plait/decoder.h"

namespace plait::families {
namespace {

constexpr int first_position = 2;

std::int64_t embedding_size(const ModelConfig& config) {
  const std::int64_t size = config.integer("embedding_size");
  return size == 0 ? config.hidden : size;
}

Module build(const ModelConfig& config) {
  Decoder decoder(config);
  const float deviation = decoder.tokens.deviation;
  decoder.positions = Embedding{.count = config.max_positions + first_position,
                                .features = config.hidden,
                                .deviation = deviation,
                                .offset = first_position};
  if (!config.flag("pre_norm")) {
    for (DecoderBlock& block : decoder.blocks) block.wiring = Wiring::post_norm;
  }
  if (!config.flag("pre_norm") || config.flag("no_final_norm")) decoder.norm.reset();
  if (embedding_size(config) != config.hidden) {
    decoder.tokens.features = embedding_size(config);
    decoder.tokens.then("project_in",
                        Linear{.outputs = config.hidden, .bias = false, .deviation = deviation});
    decoder.project_out =
        Linear{.outputs = embedding_size(config), .bias = false, .deviation = deviation};
  }
  return decoder;
}

void read_embedding_size(const ConfigValue& size, ModelConfig& config) {
  const bool is_own = size && size.count() != config.hidden;
  config.options["embedding_size"] = is_own ? size.count(1 << 22) : 0;
}

std::string write_embedding_size(const ModelConfig& config) {
  return std::to_string(embedding_size(config));
}

HuggingFaceForm form() {
  const std::string decoder = "model.decoder.";
  const std::string layer = decoder + "layers.*.";
  return {.model_type = "opt",
          .architecture = "OPTForCausalLM",
          .prefix = "model.",
          .keys = {{"num_hidden_layers", "layers", "12"},
                   {"hidden_size", "hidden", "768"},
                   {"num_attention_heads", "heads", "12"},
                   {"ffn_dim", "mlp_hidden", "3072"},
                   {"vocab_size", "vocab", "50272"},
                   {"max_position_embeddings", "max_positions", "2048"},
                   {"attention_dropout", "attention_dropout", "0"},
                   {"dropout", "residual_dropout", "0.1"},
                   {"activation_function", "activation", R"("relu")"},
                   {"tie_word_embeddings", "tie_embeddings", "true"},
                   {"enable_bias", "attention_bias", "true"},
                   {"enable_bias", "mlp_bias", "true"},
                   {"do_layer_norm_before", "options.pre_norm", "true"},
                   {"_remove_final_layer_norm", "options.no_final_norm", "false"},
                   {"word_embed_proj_dim", "options.embedding_size", "null", "",
                    read_embedding_size, write_embedding_size},
                   padding_key("1"),
                   {.key = "layerdrop", .omitted = "0"},
                   {.key = "layer_norm_elementwise_affine", .omitted = "true"}},
          .modules = {{"tokens", {decoder + "embed_tokens"}},
                      {"project_in", {decoder + "project_in"}},
                      {"positions", {decoder + "embed_positions"}},
                      {"blocks.*.attention_norm", {layer + "self_attn_layer_norm"}},
                      {"blocks.*.attention.qkv",
                       {layer + "self_attn.q_proj", layer + "self_attn.k_proj",
                        layer + "self_attn.v_proj"}},
                      {"blocks.*.attention.out", {layer + "self_attn.out_proj"}},
                      {"blocks.*.mlp_norm", {layer + "final_layer_norm"}},
                      {"blocks.*.mlp.up", {layer + "fc1"}},
                      {"blocks.*.mlp.down", {layer + "fc2"}},
                      {"norm", {decoder + "final_layer_norm"}},
                      {"project_out", {decoder + "project_out"}},
                      {"head", {"lm_head"}}}};
}

}  // namespace

ModelType opt() {
  return {.name = "opt",
          .build = build,
          .defaults = {.activation = Activation::relu,
                       .options = {{"pre_norm", true},
                                   {"no_final_norm", false},
                                   {"embedding_size", 0}}},
          .positions = Positions::learned,
          .hugging_face = form()};
}

}  // namespace plait::families
