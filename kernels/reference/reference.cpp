#include "kernels/reference/reference.h"

#include "kernels/host/host_device.h"
#include "kernels/reference/attention.h"
#include "kernels/reference/dense.h"
#include "kernels/reference/draws.h"
#include "kernels/reference/experts.h"
#include "kernels/reference/fp8.h"
#include "kernels/reference/recurrent.h"
#include "kernels/reference/training.h"

namespace plait {
namespace {

class ReferenceDevice final : public HostDevice {
 public:
  explicit ReferenceDevice(const DeviceRequest& request)
      : HostDevice("reference", "plain loops on one thread, for checking", request, "reference") {}

  void prepare(const Kernel& /*kernel*/) override {}
  void launch(const Kernel& kernel) override { run_reference(kernel); }
};

}  // namespace

void run_reference(const Kernel& kernel) {
  const auto run = []<class K>(const K& k) {
    if constexpr (kernel::Fused<K>) {
      for_each_part(k, [](const auto& part) { reference::run(part); });
    } else {
      reference::run(k);
    }
  };
  std::visit(run, kernel);
}

std::unique_ptr<Device> open_reference_device(const DeviceRequest& request) {
  return std::make_unique<ReferenceDevice>(request);
}

}  // namespace plait
