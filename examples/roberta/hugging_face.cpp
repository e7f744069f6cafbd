// How Transformers stores a RobertaForMaskedLM. These tables drive both loading and export.

#include <string>
#include <vector>

#include "roberta.h"

namespace roberta {
namespace {

using plait::ConfigValue;
using plait::ModelConfig;

void read_positions(const ConfigValue& rows, ModelConfig& config) {
  config.max_positions = rows.count() - first_position;
}

std::string write_positions(const ModelConfig& config) {
  return std::to_string(config.max_positions + first_position);
}

// Transformers has one probability for the embeddings and the residual branches.
void read_dropout(const ConfigValue& probability, ModelConfig& config) {
  config.residual_dropout = config.embedding_dropout = probability.number();
}

std::vector<plait::ConfigKey> keys() {
  return {{"num_hidden_layers", "layers", "12"},
          {"hidden_size", "hidden", "768"},
          {"num_attention_heads", "heads", "12"},
          {"intermediate_size", "mlp_hidden", "3072"},
          {"vocab_size", "vocab", "50265"},
          {"max_position_embeddings", "max_positions", "512", "", read_positions, write_positions},
          {"attention_probs_dropout_prob", "attention_dropout", "0.1"},
          {"hidden_dropout_prob", "residual_dropout", "0.1", "", read_dropout},
          {"layer_norm_eps", "norm_eps", "1e-12"},
          {"hidden_act", "activation", R"("gelu")"},
          // Any other value of these would be another model, and is refused.
          {.key = "type_vocab_size", .omitted = "2", .only = "1"},
          {.key = "pad_token_id", .omitted = "1"},
          {.key = "tie_word_embeddings", .omitted = "true"},
          {.key = "is_decoder", .omitted = "false"},
          {.key = "position_embedding_type", .omitted = R"("absolute")"}};
}

std::vector<plait::StoredModule> modules() {
  const std::string embeddings = "roberta.embeddings.";
  const std::string layer = "roberta.encoder.layer.*.";
  const std::string self = layer + "attention.self.";
  return {{"embeddings.tokens", {embeddings + "word_embeddings"}},
          {"embeddings.positions", {embeddings + "position_embeddings"}},
          {"embeddings.segment", {embeddings + "token_type_embeddings"}, plait::Packing::one_row},
          {"embeddings.norm", {embeddings + "LayerNorm"}},
          {"blocks.*.attention.qkv", {self + "query", self + "key", self + "value"}},
          {"blocks.*.attention.out", {layer + "attention.output.dense"}},
          {"blocks.*.attention.norm", {layer + "attention.output.LayerNorm"}},
          {"blocks.*.mlp.up", {layer + "intermediate.dense"}},
          {"blocks.*.mlp.down", {layer + "output.dense"}},
          {"blocks.*.mlp.norm", {layer + "output.LayerNorm"}},
          {"dense", {"lm_head.dense"}},
          {"norm", {"lm_head.layer_norm"}},
          {"head", {"lm_head.decoder"}},
          {"head.bias", {"lm_head.bias"}}};
}

}  // namespace

plait::HuggingFaceForm hugging_face_form() {
  return {.model_type = "roberta",
          .architecture = "RobertaForMaskedLM",
          .prefix = "roberta.",
          .keys = keys(),
          .modules = modules(),
          .unused = {"roberta.pooler.", "lm_head.decoder.bias"},
          .embedding = "embeddings.tokens"};
}

}  // namespace roberta
