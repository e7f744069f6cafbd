// What a hub sends: the headers that ask for a wait, and a body that is offered as each kind of
// file.

#include "data/hub/file_check.h"
#include "data/hub/http.h"
#include "tests/fuzz/fuzz.h"

namespace plait::testing {
namespace {

void read_answer(std::string_view input, const ScratchFolder& folder) {
  const auto [rate_limit, retry_after] = two_parts(input);
  if (asked_wait_s(rate_limit, std::string(retry_after), 1'800'000'000).value_or(0) < 0) {
    fail("a wait is negative");
  }
  const std::filesystem::path body = folder.write("body", input);
  for (const char* name : {"config.json", "merges.txt", "model.safetensors", "pytorch_model.bin"}) {
    try {
      fault_of_file(name, body);
    } catch (const InputError& error) {
      fail("a fault is thrown, and not returned: {}", error.what());
    }
  }
}

}  // namespace
}  // namespace plait::testing

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  return plait::testing::fuzz(data, size, plait::testing::read_answer);
}
