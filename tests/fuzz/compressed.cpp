// A gzip or Zstandard file. The size of the reads changes none of its text.

#include "data/dataset/text_reader.h"
#include "tests/fuzz/fuzz.h"

namespace plait::testing {
namespace {

void unpack(std::string_view input, const ScratchFolder& folder) {
  constexpr std::size_t enough = 1 << 18;
  const std::filesystem::path path = folder.write("a.txt", input);
  const auto text_in_reads_of = [&](Index bytes) {
    TextReader reader(path);
    std::string text;
    while (!reader.at_end() && text.size() < enough) reader.read(bytes, text);
    return text.substr(0, enough);
  };
  if (text_in_reads_of(1 << 16) != text_in_reads_of(61)) fail("the text depends on the reads");
}

}  // namespace
}  // namespace plait::testing

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  return plait::testing::fuzz(data, size, plait::testing::unpack);
}
