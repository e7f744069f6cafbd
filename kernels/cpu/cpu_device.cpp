#include "kernels/cpu/cpu_device.h"

#include <algorithm>

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "core/environment.h"
#include "core/error.h"
#include "kernels/cpu/moves.h"
#include "kernels/cpu/variants.h"
#include "kernels/cpu/widening.h"
#include "kernels/host/host_device.h"

namespace plait {
namespace {

using namespace cpu;

// The variants that this processor can run, the fastest first.
std::vector<Variant> usable_variants() {
  std::vector<Variant> variants;
#ifdef __x86_64__
  if (__builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq") &&
      __builtin_cpu_supports("avx512vl")) {
    variants.push_back({"avx512", "x86-64 with FMA", launch_avx512});
  }
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) {
    variants.push_back({"avx2", "x86-64 with FMA", launch_avx2});
  }
#endif
  variants.push_back({"portable", "portable", launch_portable});
  return variants;
}

[[noreturn]] void refuse_choice(std::string_view variable, std::string_view choice,
                                const std::vector<std::string>& usable) {
  refuse("{} is {}, which this machine does not have. Unset it, or use one of: {}.", variable,
         choice, fmt::join(usable, ", "));
}

Variant choose_variant(const std::string& name) {
  for (const Variant& variant : usable_variants()) {
    if (name.empty() || name == variant.name) return variant;
  }
  refuse_choice("PLAIT_CPU_INSTRUCTIONS", name, usable_cpu_instructions());
}

// Plait's own products are the default only where they have been measured to be the fastest.
std::string default_products(const Variant& variant) {
  if (variant.name != "portable") return "plait";
  return load_onednn_product() != nullptr ? "onednn" : "eigen";
}

LibraryProduct choose_library(const std::string& name) {
  if (name == "plait") return nullptr;
  if (name == "eigen") return eigen_product;
  if (name == "onednn" && load_onednn_product() != nullptr) return load_onednn_product();
  refuse_choice("PLAIT_CPU_PRODUCTS", name, usable_cpu_products());
}

class CpuDevice final : public HostDevice {
 public:
  CpuDevice(const DeviceRequest& request, const Variant& variant, const std::string& products)
      : HostDevice("cpu", fmt::format("{} kernels, {} matrix products", variant.name, products),
                   request, std::string(variant.exact_kind)),
        variant_(variant),
        context_{Team(request.threads), choose_library(products), request.exact} {}

  void prepare(const Kernel& kernel) override {
    context_.team.reserve(scratch_floats(kernel));
    if (!is_move(kernel)) widening_.reserve(kernel);
  }

  void launch(const Kernel& kernel) override {
    if (is_move(kernel)) return launch_move(kernel, context_.team);
    if (!Widening::needed(kernel)) return variant_.launch(kernel, context_);
    std::visit([this](const auto& k) { launch_widened(k); }, kernel);
  }

 private:
  void launch_widened(const Kernel& kernel) {
    variant_.launch(widening_.widen(kernel, context_.team), context_);
    widening_.round_outputs(kernel, context_.team);
  }

  // Each part must see the result of the one before it rounded.
  void launch_widened(const kernel::Fused auto& fused) {
    for_each_part(fused, [this](const Kernel& part) { launch_widened(part); });
  }

  Variant variant_;
  Context context_;
  Widening widening_;
};

}  // namespace

std::vector<std::string> usable_cpu_instructions() {
  std::vector<std::string> names;
  for (const Variant& variant : usable_variants()) names.emplace_back(variant.name);
  return names;
}

std::vector<std::string> usable_cpu_products() {
  if (load_onednn_product() == nullptr) return {"plait", "eigen"};
  return {"plait", "onednn", "eigen"};
}

std::unique_ptr<Device> open_cpu_device(const DeviceRequest& request) {
  return open_cpu_device(request, {environment("PLAIT_CPU_INSTRUCTIONS").value_or(""),
                                   environment("PLAIT_CPU_PRODUCTS").value_or("")});
}

std::unique_ptr<Device> open_cpu_device(const DeviceRequest& request, const CpuOptions& options) {
  const Variant variant = choose_variant(options.instructions);
  std::string products = options.products.empty() ? default_products(variant) : options.products;
  // A library's order of sums is its own affair.
  if (request.exact) products = "plait";
  return std::make_unique<CpuDevice>(request, variant, products);
}

}  // namespace plait
