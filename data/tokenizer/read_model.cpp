// Reads tokenizer.json, or its older form: vocab.json and merges.txt.

#include <algorithm>
#include <array>
#include <cctype>

#include "core/error.h"
#include "data/tokenizer/json_values.h"
#include "data/tokenizer/spec_builder.h"
#include "data/tokenizer/utf8.h"
#include "data/words.h"

namespace plait {
namespace {

using namespace tokenizer_json;

using Prefix = PreTokenizer::Prefix;

// In the order of PreTokenizer::Behavior.
constexpr std::array<std::string_view, 5> behaviors = {"Isolated", "Removed", "MergedWithPrevious",
                                                       "MergedWithNext", "Contiguous"};

// Calls `read` for a stage, or for each stage of a Sequence.
void for_each_stage(const Json& stage, const char* list_key,
                    void (*read)(const std::string& type, const Json& stage, SpecBuilder&),
                    SpecBuilder& builder) {
  if (stage.is_null()) return;
  const std::string type = text(stage, "type");
  if (type != "Sequence") return read(type, stage, builder);
  for (const Json& inner : member(stage, list_key)) for_each_stage(inner, list_key, read, builder);
}

void add_normalizer(const std::string& type, const Json& stage, SpecBuilder& builder) {
  TokenizerSpec& spec = builder.spec();
  Normalizer normalizer;
  if (type == "Replace")
    normalizer = {text(member(stage, "pattern"), "String"), text(stage, "content")};
  const bool has_marks = spec.normalizer_prepends_mark || spec.normalizer_marks_spaces;
  const bool fits =
      std::max(std::ssize(normalizer.from), std::ssize(normalizer.to)) <= max_replacement_bytes;
  if (type == "Prepend" && text(stage, "prepend") == metaspace && !spec.normalizer_prepends_mark) {
    spec.normalizer_prepends_mark = true;
  } else if (normalizer.from == " " && normalizer.to == metaspace) {
    spec.normalizer_marks_spaces = true;
  } else if ((type == "NFC" || !normalizer.from.empty()) && fits && !has_marks) {
    spec.normalizers.push_back(normalizer);
  } else {
    refuse_feature("normalizer", stage.size() > 1 ? type + " " + stage.dump() : type);
  }
  if (std::ssize(spec.normalizers) > max_normalizers) {
    refuse("has more normalizers than the limit of {}.", max_normalizers);
  }
}

PreTokenizer metaspace_step(const Json& stage) {
  const std::string mark = text(stage, "replacement");
  if (mark != metaspace) refuse_feature("Metaspace replacement", mark);
  const std::string scheme =
      flag(stage, "add_prefix_space", true) ? text(stage, "prepend_scheme", "always") : "never";
  PreTokenizer step{.marks_spaces = true};
  if (scheme == "always") {
    step.prefix = Prefix::always;
  } else if (scheme == "first") {
    step.prefix = Prefix::at_text_start;
  } else if (scheme != "never") {
    refuse_feature("Metaspace prepend_scheme", scheme);
  }
  if (flag(stage, "split", true)) step.pattern = marked_word_pattern;
  return step;
}

// The pattern that matches just this text.
std::string escaped(std::string_view literal) {
  std::string pattern;
  for (const unsigned char byte : literal) {
    if (byte < 0x80 && std::isalnum(byte) == 0) {
      pattern += fmt::format("\\x{:02x}", byte);
    } else {
      pattern += static_cast<char>(byte);
    }
  }
  return pattern;
}

PreTokenizer split_step(const Json& stage) {
  const Json& pattern = member(stage, "pattern");
  const std::string literal = text(pattern, "String");
  PreTokenizer step{.pattern = literal.empty() ? text(pattern, "Regex") : escaped(literal),
                    .inverts = flag(stage, "invert")};
  if (step.pattern.empty()) refuse_feature("Split pattern", pattern.dump());
  const std::string behavior = text(stage, "behavior");
  const auto* known = std::ranges::find(behaviors, behavior);
  if (known == behaviors.end()) refuse_feature("Split behavior", behavior);
  step.behavior = static_cast<PreTokenizer::Behavior>(known - behaviors.begin());
  step.splits_at_one_character =
      !literal.empty() && !step.inverts && first_character(literal).size == literal.size();
  return step;
}

void add_pre_tokenizer(const std::string& type, const Json& stage, SpecBuilder& builder) {
  TokenizerSpec& spec = builder.spec();
  if (spec.bpe.is_byte_level) refuse_feature("pre-tokenizer", type + " after ByteLevel");
  if (spec.pre_tokenizers.size() == max_pre_tokenizers) {
    refuse("has more pre-tokenizers than the limit of {}.", max_pre_tokenizers);
  }
  PreTokenizer& step = spec.pre_tokenizers.emplace_back();
  if (type == "ByteLevel") {
    spec.bpe.is_byte_level = true;
    if (flag(stage, "add_prefix_space", true)) step.prefix = Prefix::always;
    if (flag(stage, "use_regex", true)) step.pattern = gpt2_pattern;
  } else if (type == "Digits") {
    step.pattern = flag(stage, "individual_digits") ? each_digit_pattern : digit_run_pattern;
  } else if (type == "Metaspace") {
    step = metaspace_step(stage);
  } else if (type == "Split") {
    step = split_step(stage);
  } else {
    refuse_feature("pre-tokenizer", type);
  }
}

void read_vocabulary(const Json& vocabulary, SpecBuilder& builder) {
  if (!vocabulary.is_object() || vocabulary.empty()) refuse("has no vocabulary.");
  for (const auto& [token, id] : vocabulary.get_ref<const Json::object_t&>()) {
    builder.spec().bpe.vocabulary.emplace_back(token, builder.read_id(id, token));
  }
}

void read_merge(std::string_view pair, BpeSpec& bpe) {
  const std::size_t number = bpe.merges.size() + 1;
  if (std::ranges::count(pair, ' ') != 1 || valid_utf8_size(pair) < pair.size()) {
    refuse("merge {} is not a pair of tokens. The file may be cut short or damaged.", number);
  }
  if (number > max_json_values) refuse("has more merges than the limit of {}.", max_json_values);
  const std::size_t space = pair.find(' ');
  bpe.merges.emplace_back(pair.substr(0, space), pair.substr(space + 1));
}

void read_model(const Json& model, SpecBuilder& builder) {
  if (!model.is_object()) refuse("has no \"model\". Is it the right file?");
  // Old files do not name the type.
  const std::string type = text(model, "type", model.contains("merges") ? "BPE" : "without merges");
  if (type != "BPE") refuse_feature("model", type);
  for (const char* key : {"dropout", "continuing_subword_prefix", "end_of_word_suffix"}) {
    const Json& value = member(model, key);
    if (!value.is_null() && value != "" && value != 0) refuse_feature("BPE option", key);
  }
  BpeSpec& bpe = builder.spec().bpe;
  if (!member(model, "unk_token").is_null()) bpe.unknown_token = text(model, "unk_token");
  bpe.fuses_unknowns = flag(model, "fuse_unk");
  bpe.has_byte_fallback = flag(model, "byte_fallback");
  bpe.prefers_whole_words = flag(model, "ignore_merges");
  read_vocabulary(member(model, "vocab"), builder);
  if (!member(model, "merges").is_array()) refuse("\"merges\" must be a list.");
  for (const Json& merge : member(model, "merges")) {
    if (merge.is_array() && merge.size() == 2 && merge[0].is_string() && merge[1].is_string()) {
      bpe.merges.emplace_back(merge[0].get<std::string>(), merge[1].get<std::string>());
    } else {
      read_merge(merge.is_string() ? merge.get<std::string>() : "", bpe);
    }
  }
}

// Decoding undoes what encoding did, which is all that these decoders do.
void check_decoder(const std::string& type, const Json& /*stage*/, SpecBuilder& /*builder*/) {
  const std::array known = {"ByteLevel", "ByteFallback", "Fuse", "Metaspace", "Replace", "Strip"};
  if (std::ranges::count(known, type) == 0) refuse_feature("decoder", type);
}

// What a template puts after the text is left out: end-of-text follows each record anyway, and
// must not follow a prompt.
void read_post_processor(const std::string& type, const Json& stage, SpecBuilder& builder) {
  std::optional<TokenId>& start_token = builder.spec().traits.start_token;
  if (type == "ByteLevel") return;
  if (type == "RobertaProcessing") {
    const Json& start = member(stage, "cls");
    if (!start.is_array() || start.size() != 2) refuse("\"cls\" must be a token and its id.");
    start_token = builder.read_id(start[1], token_text(start[0]));
    return;
  }
  if (type != "TemplateProcessing") refuse_feature("post-processor", type);
  for (const Json& item : member(stage, "single")) {
    if (item.contains("Sequence")) break;
    const std::string name = text(member(item, "SpecialToken"), "id");
    const Json& ids = member(member(member(stage, "special_tokens"), name.c_str()), "ids");
    if (!ids.is_array() || ids.size() != 1 || start_token) {
      refuse_feature("template", "with other than one start token");
    }
    start_token = builder.read_id(ids[0], name);
  }
}

}  // namespace

void read_tokenizer_json(const std::filesystem::path& path, SpecBuilder& builder) {
  const Json root = builder.load_json(path);
  read_model(member(root, "model"), builder);
  for (const Json& token : member(root, "added_tokens"))
    builder.add_token(token, member(token, "id"));
  for_each_stage(member(root, "normalizer"), "normalizers", add_normalizer, builder);
  for_each_stage(member(root, "pre_tokenizer"), "pretokenizers", add_pre_tokenizer, builder);
  for_each_stage(member(root, "post_processor"), "processors", read_post_processor, builder);
  for_each_stage(member(root, "decoder"), "decoders", check_decoder, builder);
}

void read_vocabulary_and_merges(const std::filesystem::path& folder, SpecBuilder& builder) {
  read_vocabulary(builder.load_json(folder / "vocab.json"), builder);
  const std::string merges = builder.load(folder / "merges.txt");
  for (std::string_view lines = merges; !lines.empty();) {
    const std::string_view line = take_line(lines);
    if (!line.empty() && !line.starts_with("#version")) read_merge(line, builder.spec().bpe);
  }
  builder.spec().bpe.is_byte_level = true;
  builder.spec().pre_tokenizers.push_back({.pattern = std::string(gpt2_pattern)});
}

}  // namespace plait
