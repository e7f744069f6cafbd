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
  for (std::size_t i = 1; i < log.validation.size(); ++i) {
    if (log.validation[i].step <= log.validation[i - 1].step) fail("validation is out of order");
  }
  for (const LoggedLoss& entry : log.losses) {
    if (entry.step < 0 || entry.steps_averaged < 1) fail("a loss belongs to no step");
  }
}

}  // namespace
}  // namespace plait::testing

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  return plait::testing::fuzz(data, size, plait::testing::read_log);
}
