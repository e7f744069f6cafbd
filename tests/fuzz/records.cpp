// JSON records in any encoding. The size of the parts changes no id.

#include "tests/fuzz/any_parts.h"

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  return plait::testing::fuzz_in_any_parts(data, size, "a.jsonl");
}
