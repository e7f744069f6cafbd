// A tokenizer.json, a text and perhaps a tokenizer_config.json. Cutting the text changes no id, and
// decoding gives UTF-8.

#include "data/tokenizer/load.h"
#include "data/tokenizer/utf8.h"
#include "tests/fuzz/fuzz.h"

namespace plait::testing {
namespace {

void tokenize(std::string_view input, const ScratchFolder& folder) {
  const auto [description, rest] = two_parts(input);
  const auto [text, config] = two_parts(rest);
  folder.write("tokenizer_config.json", config.empty() ? "{}" : config);
  const auto tokenizer = load_tokenizer(folder.write("tokenizer.json", description));
  const std::vector<TokenId> whole = tokenizer->encode(text);
  const std::string decoded = tokenizer->decode(whole);
  if (valid_utf8_size(decoded) != decoded.size()) fail("the decoded text is not UTF-8");

  std::vector<TokenId> in_parts;
  std::size_t done = 0;
  for (std::size_t end = 0; end < text.size(); end += 3) {
    const std::size_t cut = tokenizer->last_cut(text.substr(done, end - done));
    if (cut > 0) tokenizer->encode_part(text.substr(done, cut), done == 0, in_parts);
    done += cut;
  }
  tokenizer->encode_part(text.substr(done), done == 0, in_parts);
  if (in_parts != whole) fail("the parts have other ids than the whole");
}

}  // namespace
}  // namespace plait::testing

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  return plait::testing::fuzz(data, size, plait::testing::tokenize);
}
