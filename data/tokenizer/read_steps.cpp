// The normalizer and the pre-tokenizer of a tokenizer.json.

#include <algorithm>
#include <array>
#include <cctype>

#include "data/tokenizer/json_values.h"
#include "data/tokenizer/spec_builder.h"
#include "data/tokenizer/utf8.h"

namespace plait {
namespace {

using namespace tokenizer_json;
using Prefix = PreTokenizer::Prefix;

// In the order of PreTokenizer::Behavior.
constexpr std::array<std::string_view, 5> behaviors = {"Isolated", "Removed", "MergedWithPrevious",
                                                       "MergedWithNext", "Contiguous"};

void add_normalizer(const std::string& type, const Json& stage, TokenizerSpec& spec) {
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

void add_pre_tokenizer(const std::string& type, const Json& stage, TokenizerSpec& spec) {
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

}  // namespace

void read_normalizer(const Json& normalizer, TokenizerSpec& spec) {
  for_each_stage(normalizer, "normalizers",
                 [&](const auto& type, const Json& stage) { add_normalizer(type, stage, spec); });
}

void read_pre_tokenizer(const Json& pre_tokenizer, TokenizerSpec& spec) {
  for_each_stage(pre_tokenizer, "pretokenizers", [&](const auto& type, const Json& stage) {
    add_pre_tokenizer(type, stage, spec);
  });
}

}  // namespace plait
