// A tokenizer's pattern and a text. Its matches come in order, and lie on whole characters.

#include "data/tokenizer/pattern.h"

#include "data/tokenizer/utf8.h"
#include "tests/fuzz/fuzz.h"

namespace plait::testing {
namespace {

void match(std::string_view input, const ScratchFolder& /*folder*/) {
  const auto [expression, text] = two_parts(input.substr(0, valid_utf8_size(input)));
  const Pattern pattern(expression);
  Pattern::Matches matches(pattern, text);
  Index done = 0;
  while (const std::optional<Range> found = matches.next()) {
    const std::string_view matched = text.substr(found->begin, found->size());
    if (found->begin < done || valid_utf8_size(matched) != matched.size()) fail("a bad match");
    done = found->end;
  }
}

}  // namespace
}  // namespace plait::testing

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  return plait::testing::fuzz(data, size, plait::testing::match);
}
