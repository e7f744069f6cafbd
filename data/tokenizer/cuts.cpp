#include <algorithm>
#include <array>
#include <string>

#include "data/tokenizer/normalizer.h"
#include "data/tokenizer/spec.h"

namespace plait {
namespace {

// Patterns that match all of any text. None looks behind, each looks ahead only from white space,
// and no match holds a `word_boundary`.
bool is_word_pattern(std::string_view pattern) {
  const std::string endings = R"((?i:'s|'t|'re|'ve|'m|'ll|'d))";
  const std::string spaces = R"(|\s*[\r\n]+|\s+(?!\S)|\s+)";
  const auto by_case = [&](const std::string& ending) {
    const std::string lead = R"([^\r\n\p{L}\p{N}]?)";
    const std::string upper = R"([\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}])";
    const std::string lower = R"([\p{Ll}\p{Lm}\p{Lo}\p{M}])";
    return lead + upper + "*" + lower + "+" + ending + "|" + lead + upper + "+" + lower + "*" +
           ending + R"(|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n/]*)" + spaces;
  };
  const std::array<std::string, 7> known = {
      std::string(gpt2_pattern),
      std::string(qwen_pattern),  // and Llama 3's, which is cl100k's
      std::string(qwen3_5_pattern),
      by_case(endings + "?"),  // o200k
      by_case(""),             // Tekken
      // cl100k as tiktoken has spelled it.
      R"('(?i:[sdmt]|ll|ve|re)|[^\r\n\p{L}\p{N}]?+\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]++[\r\n]*)"
      R"(|\s*[\r\n]|\s+(?!\S)|\s+)",
      R"('(?i:[sdmt]|ll|ve|re)|[^\r\n\p{L}\p{N}]?+\p{L}++|\p{N}| ?[^\s\p{L}\p{N}]++[\r\n]*+)"
      R"(|\s++$|\s*[\r\n]|\s+(?!\S)|\s)"};
  // How many digits make a word does not matter.
  const std::string with_one_digit =
      replaced(replaced(pattern, R"(\p{N}{1,3}+)", R"(\p{N})"), R"(\p{N}{1,3})", R"(\p{N})");
  return std::ranges::count(known, with_one_digit) > 0;
}

// Whether two adjacent characters alone decide if the step splits between them.
bool is_local(const PreTokenizer& step) {
  constexpr std::array<std::string_view, 3> runs = {each_digit_pattern, digit_run_pattern,
                                                    marked_word_pattern};
  if (step.pattern.empty() || step.splits_at_one_character) return true;
  return step.behavior == PreTokenizer::Behavior::isolated &&
         std::ranges::count(runs, step.pattern) > 0;
}

bool keeps_each_match(const PreTokenizer& step) {
  return step.behavior == PreTokenizer::Behavior::isolated ||
         (step.behavior == PreTokenizer::Behavior::removed && step.inverts);
}

}  // namespace

Cuts possible_cuts(const TokenizerSpec& spec) {
  bool has_marks = spec.normalizer_marks_spaces;
  for (const PreTokenizer& step : spec.pre_tokenizers) {
    has_marks |= step.marks_spaces;
    if (!has_marks && keeps_each_match(step) && is_word_pattern(step.pattern)) {
      return Cuts::between_words;
    }
    if (!is_local(step)) return Cuts::nowhere;
  }
  return Cuts::where_no_merge_joins;
}

}  // namespace plait
