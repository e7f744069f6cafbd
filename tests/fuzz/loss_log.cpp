// Loss logs in every format. What is accepted has each step once, in order.

#include "data/logs/loss_log.h"

#include "tests/fuzz/fuzz.h"

namespace plait::testing {
namespace {

void read_log(std::string_view input, const ScratchFolder& folder) {
  const LossLog log = read_loss_log(folder.write("log", input));
  if (log.losses.empty()) fail("the log has no step");
  for (std::size_t i = 1; i < log.losses.size(); ++i) {
    if (log.losses[i].step <= log.losses[i - 1].step) fail("the steps are out of order");
  }
}

}  // namespace
}  // namespace plait::testing

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  return plait::testing::fuzz(data, size, plait::testing::read_log);
}
