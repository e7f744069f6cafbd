#include "data/tokenizer/pattern.h"

#include "tests/support/errors.h"

namespace plait::testing {
namespace {

// The text with brackets around each match that is not empty.
std::string marked(const std::string& expression, const std::string& text) {
  const Pattern pattern(expression);
  Pattern::Matches matches(pattern, text);
  std::string out;
  Index done = 0;
  while (const std::optional<Range> match = matches.next()) {
    if (match->empty()) continue;
    out += text.substr(done, match->begin - done) + "<" + text.substr(match->begin, match->size()) +
           ">";
    done = match->end;
  }
  return out + text.substr(done);
}

// The expected matches are those of the `tokenizers` library.
TEST(Pattern, MeansWhatItMeansInOniguruma) {
  const std::vector<std::array<std::string, 3>> cases = {
      {R"(\p{N}{1,3}+)", "12345", "<12345>"},
      {R"(\p{N}{1,3})", "12345", "<123><45>"},
      {R"(a{1,2}?)", "aa", "<a><a>"},
      {R"(ba{2}?)", "b baa", "<b> <baa>"},
      {R"(ba{,2})", "baaa", "<baa>a"},
      {R"(a++a|a{x})", "aa{x}", "a<a{x}>"},
      {R"(\w+)", "e\u0301² ‿", "<e\u0301²> <‿>"},
      {R"([\w]+)", "e\u0301²", "<e\u0301>²"},
      {R"([^\W\d]+)", "e\u03011 a", "<e\u0301>1 <a>"},
      {R"(\b.)", "e\u0301 a", "<e>\u0301< ><a>"},
      {R"([^\S\n]+)", " \u180e\n", "< >\u180e\n"},
      {R"(\h+)", "1f g", "<1f> g"},
      {R"(\v)", "\n\v", "\n<\v>"},
      {R"(\u00e9|\x41)", "éA", "<é><A>"},
      {R"((?m:a.))", "a\n", "<a\n>"},
      {R"(a(?i)b|c)", "aB c aC", "<aB> c <aC>"},
      {R"(\p{Han}+)", "日本。", "<日本>。"},
      {R"([]^]+)", "a]^", "a<]^>"},
  };
  for (const auto& [expression, text, expected] : cases) {
    EXPECT_EQ(marked(expression, text), expected) << expression;
  }
}

TEST(Pattern, WhatCannotBeTranslatedIsRefused) {
  for (const char* expression :
       {R"(\Qa\E)", R"(\X)", R"(\xc3\xa9)", R"(\pL)", "(?x)a", "(?~a)", "(*ANY)a", "[a[b]]",
        "[a&&b]", "(?i:ss)", "(?i:ß)", R"((?i)[\p{Lu}])", "a{3,1}", "a)", "[a", "a\\"}) {
    EXPECT_THAT([&] { Pattern{expression}; }, refuses("not supported")) << expression;
  }
}

}  // namespace
}  // namespace plait::testing
