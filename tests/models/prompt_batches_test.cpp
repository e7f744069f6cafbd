// Generation in less memory than its batch needs.

#include <algorithm>
#include <utility>
#include <vector>

#include <gmock/gmock.h>

#include "core/error.h"
#include "kernels/host/memory.h"
#include "kernels/registry.h"
#include "launcher/generation/generate.h"
#include "launcher/model/model.h"
#include "launcher/training/workload.h"

namespace plait::testing {
namespace {

TEST(PromptBatches, AreSplitUntilTheyFitAndDrawTheSameTokens) {
  const Config config = load_config("", {"model={type: llama, layers: 1, hidden: 64, heads: 2}"});
  const Network network = load_model(model_spec(config), make_registry()).network;
  constexpr int prompts = 12;
  GenerationRequest request;
  // Each has a KV cache of 10 MB, and ends within a few dozen tokens.
  for (int id = 0; id < prompts; ++id) {
    request.prompts.push_back({.ids = {id, 7},
                               .place = "a.txt:1",
                               .max_new_tokens = 20'000,
                               .stop_tokens = {1, 2, 3, 4, 5, 6, 7, 8}});
  }
  std::vector<Index> order;
  request.listener = [&](Index prompt, TokenId) { order.push_back(prompt); };
  World world;
  const auto ids_within = [&](Index megabytes) {
    // A CPU's ranks share the host's memory equally.
    const auto ranks = static_cast<int>(available_host_memory() / (megabytes << 20));
    const auto device = open_device("cpu", {.local_ranks = std::max(1, ranks)});
    order.clear();
    const Workload workload =
        make_workload(config, network, {}, DType::f32, preset_machine("cpu", {}));
    return generate({workload, network.weights, *device, world}, request).ids;
  };

  const std::vector<TokenIds> together = ids_within(1024);
  ASSERT_EQ(order[prompts - 1], prompts - 1);
  EXPECT_EQ(ids_within(64), together);
  EXPECT_LT(order[prompts - 1], prompts / 2);
  EXPECT_THAT([&] { ids_within(4); },
              ::testing::ThrowsMessage<InputError>(::testing::HasSubstr("a.txt:1")));
}

}  // namespace
}  // namespace plait::testing
