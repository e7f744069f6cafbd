#include <bit>

#include <gmock/gmock.h>

#include "core/random.h"
#include "kernels/host/host_device.h"
#include "kernels/registry.h"
#include "launcher/model/model.h"
#include "launcher/training/workload.h"
#include "parallel/ranks/world.h"
#include "parallel/runtime/state.h"

namespace plait {
namespace {

// The hashes are those of version 0.2. A run on a fresh base stores no copy of it.
TEST(FreshWeights, KeepTheirBitsFromReleaseToRelease) {
  for (const auto& [uniform, expected] :
       {std::pair{false, 0x97b6fac9662ccb54}, {true, 0xc06d771bb4bcc0da}}) {
    const Parameter parameter{.name = "w",
                              .rows = 300,
                              .columns = 1001,
                              .mean = 0.25F,
                              .deviation = 0.02F,
                              .uniform = uniform};
    std::vector<float> values(parameter.size());
    fresh_weights(1)(parameter, parameter.whole(), values);
    std::uint64_t hash = 0;
    for (const float value : values) hash = mix(hash, std::bit_cast<std::uint32_t>(value));
    EXPECT_EQ(hash, expected);
  }
}

// The CPU, with a count of the bytes that it is sent.
class CountingDevice final : public HostDevice {
 public:
  CountingDevice() : HostDevice("counting", "", {}) {}

  void prepare(const Kernel& kernel) override { cpu_->prepare(kernel); }
  void launch(const Kernel& kernel) override { cpu_->launch(kernel); }
  void upload(const void* host, void* device, Index bytes, Stream stream) override {
    uploaded += bytes;
    HostDevice::upload(host, device, bytes, stream);
  }

  Index uploaded = 0;

 private:
  std::unique_ptr<Device> cpu_ = open_device("cpu", {.threads = 2});
};

TEST(FreshWeights, AreDrawnByTheDeviceWithTheHostsValues) {
  // The embedding has more than one band of rows.
  const Config config = load_config("", {"model={layers: 1, hidden: 72, heads: 9, vocab: 15001}",
                                         "data.seq_len=4", "train.global_batch=1"});
  const Model model = load_model(model_spec(config), make_registry());
  World world;
  CountingDevice device;
  Executor executor(
      compile_training(
          make_workload(config, model.network, {}, DType::bf16, preset_machine("cpu", {})), 0),
      device, world.group());
  device.uploaded = 0;
  load_state(executor, StateKind::weight, model.network.weights);
  EXPECT_EQ(device.uploaded, 0);

  for (const Shard& shard : executor.program().shards) {
    const Parameter& parameter = executor.program().parameters[shard.parameter];
    std::vector<float> expected(shard.region.size()), loaded(expected.size());
    model.network.weights(parameter, shard.region, expected);
    executor.read_floats(shard.weight, loaded);
    EXPECT_TRUE(loaded == expected) << parameter.name;
    for (float& value : expected) value = bf16_to_float(float_to_bf16(value));
    executor.read_floats(shard.rounded_weight, loaded);
    EXPECT_TRUE(loaded == expected) << parameter.name;
  }
}

}  // namespace
}  // namespace plait
