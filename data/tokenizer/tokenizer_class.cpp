#include "data/tokenizer/tokenizer_class.h"

#include <algorithm>
#include <array>

#include "core/file.h"
#include "data/json_fields.h"

namespace plait {
namespace {

namespace fs = std::filesystem;
using Prefix = PreTokenizer::Prefix;

constexpr std::string_view config_name = "tokenizer_config.json";

struct ModelType {
  std::string_view name;
  std::string_view usual_class;
  bool ignores_named_class = false;
};

// The models whose folders are believed when they name a class. Many others name a wrong one, as
// StarCoder's does, and Transformers runs their tokenizer.json.
constexpr auto believed_types = std::to_array<ModelType>({
    {"", ""},
    {"llama", ""},
    {"smollm3", ""},
    {"codegen", "GPT2Tokenizer"},
    {"gemma2", "GemmaTokenizer"},
    {"gemma3", "GemmaTokenizer"},
    {"gemma3_text", "GemmaTokenizer"},
    {"gemma4", ""},
    {"gemma4_text", ""},
    {"gpt2", "GPT2Tokenizer"},
    {"gpt_neo", "GPT2Tokenizer"},
    {"gpt_neox", "GPTNeoXTokenizer"},
    {"gpt_oss", ""},
    {"gptj", "GPT2Tokenizer"},
    {"opt", "GPT2Tokenizer"},
    {"qwen2", "Qwen2Tokenizer", /*ignores_named_class=*/true},
    {"qwen2_moe", "Qwen2Tokenizer"},
    {"qwen3", "Qwen2Tokenizer"},
    {"qwen3_5", "Qwen3_5Tokenizer", /*ignores_named_class=*/true},
    {"qwen3_5_moe", "Qwen3_5Tokenizer", /*ignores_named_class=*/true},
    {"qwen3_5_moe_text", "Qwen3_5Tokenizer", /*ignores_named_class=*/true},
    {"qwen3_5_text", "Qwen3_5Tokenizer"},
    {"qwen3_moe", "Qwen2Tokenizer"},
    {"roberta", "RobertaTokenizer"},
    {"starcoder2", "GPT2Tokenizer"},
});

// Empty without the file or the key.
std::string text_in(const fs::path& file, const char* key) {
  if (!exists(file)) return "";
  const Json json = read_json(file);
  const JsonField field = JsonField(json, file.string())[key];
  return field ? field.text() : "";
}

// The class's name without "Fast" if it brings its own steps, and otherwise empty.
std::string known_class(std::string name) {
  if (name.ends_with("Fast")) name.resize(name.size() - 4);
  constexpr std::array known = {"GPT2Tokenizer",      "CodeGenTokenizer", "LlamaTokenizer",
                                "CodeLlamaTokenizer", "RobertaTokenizer", "GemmaTokenizer",
                                "GPTNeoXTokenizer",   "Qwen2Tokenizer",   "Qwen3_5Tokenizer"};
  return std::ranges::count(known, name) > 0 ? name : "";
}

}  // namespace

std::string tokenizer_class_in(const fs::path& folder) {
  if (!exists(folder / config_name)) return "";
  const fs::path model = folder / "config.json";
  const auto* type =
      std::ranges::find(believed_types, text_in(model, "model_type"), &ModelType::name);
  if (type == believed_types.end()) return "";
  std::string name = text_in(folder / config_name, "tokenizer_class");
  if (name.empty()) name = text_in(model, "tokenizer_class");
  return known_class(name.empty() || type->ignores_named_class ? std::string(type->usual_class)
                                                               : name);
}

std::string standalone_tokenizer_config(const fs::path& folder) {
  const fs::path file = folder / config_name;
  const std::string name = tokenizer_class_in(folder);
  if (name == known_class(text_in(file, "tokenizer_class")) || !exists(folder / "tokenizer.json")) {
    return read_text(file, max_json_bytes);
  }
  Json config = read_json(file);
  config["tokenizer_class"] = name.empty() ? "PreTrainedTokenizerFast" : name;
  return config.dump(2) + "\n";
}

std::vector<DefaultToken> default_special_tokens(std::string_view name) {
  if (name.empty()) return {};
  if (name == "GemmaTokenizer") {
    return {{"bos_token", "<bos>"},
            {"eos_token", "<eos>"},
            {"unk_token", "<unk>"},
            {"pad_token", "<pad>"},
            {"mask_token", "<mask>"}};
  }
  std::vector<DefaultToken> tokens = {
      {"bos_token", "<s>"}, {"eos_token", "</s>"}, {"unk_token", "<unk>"}};
  if (name == "RobertaTokenizer") {
    tokens.insert(tokens.end(), {{"pad_token", "<pad>"}, {"mask_token", "<mask>"}});
  } else if (!name.ends_with("LlamaTokenizer")) {
    for (DefaultToken& token : tokens) token.text = "<|endoftext|>";
  }
  if (name == "GPTNeoXTokenizer") tokens.push_back({"pad_token", "<|padding|>"});
  return tokens;
}

void apply_tokenizer_class(std::string_view name, std::optional<bool> add_prefix_space, bool legacy,
                           TokenizerSpec& spec) {
  const bool is_llama = name.ends_with("LlamaTokenizer");
  const bool is_gemma = name == "GemmaTokenizer";
  const bool is_qwen = name.starts_with("Qwen");
  if (name.empty() || (is_llama || is_gemma) == spec.bpe.is_byte_level) return;
  spec.normalizers.assign(is_qwen || name == "GPTNeoXTokenizer" ? 1 : 0, Normalizer{});
  spec.normalizer_prepends_mark = false;
  spec.normalizer_marks_spaces = is_gemma;
  spec.bpe.prefers_whole_words = false;
  spec.bpe.has_byte_fallback = spec.bpe.fuses_unknowns = is_llama || is_gemma;
  spec.pre_tokenizers.clear();
  if (is_gemma) return;

  if (is_qwen) {
    spec.pre_tokenizers.push_back(
        {.pattern = std::string(name == "Qwen2Tokenizer" ? qwen_pattern : qwen3_5_pattern)});
  }
  PreTokenizer step{.marks_spaces = is_llama,
                    .pattern = std::string(is_llama || is_qwen ? "" : gpt2_pattern)};
  if (add_prefix_space.value_or(is_llama)) {
    const bool is_legacy = legacy && name == "LlamaTokenizer";
    step.prefix = is_llama && !is_legacy ? Prefix::at_text_start : Prefix::always;
  }
  spec.pre_tokenizers.push_back(step);
}

}  // namespace plait
