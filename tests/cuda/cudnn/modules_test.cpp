// The real modules, when the loader finds a broken file in place of their library.

#include "kernels/cuda/runtime/modules.h"

#include <gmock/gmock.h>

namespace plait::cuda {
namespace {

auto fails(const char* part) {
  return ::testing::ThrowsMessage<RunError>(::testing::HasSubstr(part));
}

TEST(Modules, LoadTheirLibraries) {
  EXPECT_GE(load<CudnnModule>().version(), 90000);
  EXPECT_GE(load<NcclModule>().version(), 21400);
  EXPECT_THAT([] { load_module("absent"); }, fails("built without it"));
}

TEST(BrokenLibraries, AreNamed) {
  EXPECT_THAT(load<CudnnModule>, fails("libcudnn.so"));
  EXPECT_THAT(load<NcclModule>, fails("libnccl.so"));
}

}  // namespace
}  // namespace plait::cuda
