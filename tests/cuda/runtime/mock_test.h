#pragma once

#include <cstdlib>

#include "kernels/cuda/runtime/cuda_device.h"
#include "tests/cuda/gpu/workbench.h"
#include "tests/cuda/mock/mock_cuda.h"
#include "tests/support/errors.h"

namespace plait::cuda {

using mock::knobs;
using plait::testing::Workbench;
using plait::testing::world;

inline auto fails(const char* part) {
  return ::testing::ThrowsMessage<RunError>(::testing::HasSubstr(part));
}
inline float ones(Index /*i*/) { return 1; }

// Starts from the mocks' defaults and a clean environment.
class MockTest : public ::testing::Test {
 protected:
  MockTest() {
    knobs() = {};
    for (const char* name : {"PLAIT_CUDA_DISABLE", "NCCL_LAUNCH_ORDER_IMPLICIT",
                             "NCCL_GRAPH_REGISTER", "NCCL_HOSTID"}) {
      unsetenv(name);
    }
    setenv("NCCL_CONF_FILE", "/dev/null", 1);
  }

  // Collective.
  static std::unique_ptr<Device> open() {
    auto device = open_cuda_device({world().rank(), world().size()});
    device->join(world().group());
    return device;
  }
};

}  // namespace plait::cuda
