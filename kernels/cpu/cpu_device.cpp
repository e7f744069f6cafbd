#include "kernels/cpu/cpu_device.h"

#include <algorithm>
#include <stdexcept>

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "core/environment.h"
#include "core/error.h"
#include "kernels/cpu/moves.h"
#include "kernels/cpu/variants.h"
#include "kernels/host/host_device.h"

namespace plait {
namespace {

using namespace cpu;

struct Variant {
  std::string_view name;
  std::string_view exact_kind;  // Variants of one kind give the same bits in the exact mode.
  void (*launch)(const Kernel& kernel, const Context& context);
};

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

// Enough scratch for one worker on this kernel, in any variant.
Index scratch_floats(const Kernel& kernel) {
  using namespace kernel;
  // Room for the three buffers of `multiply_packed`, and the sums of `multiply_and_round`.
  constexpr Index packed_blocks = Index{5} << 18;
  const auto for_attention = [](const HeadLayout& layout, Index matrices) {
    constexpr Index rows_for_queries = 768;
    return (matrices * layout.keys + rows_for_queries) * round_up(layout.larger_size(), 16);
  };
  if (const auto* k = std::get_if<FlashAttention>(&kernel)) {
    return packed_blocks / 8 + for_attention(k->layout, 2);
  }
  if (const auto* k = std::get_if<FlashAttentionBackward>(&kernel)) {
    return packed_blocks / 8 + for_attention(k->forward.layout, 6);
  }
  // The optimizer's rows are whole buckets, but it needs no scratch. Nor do moves.
  if (is_move(kernel) || std::holds_alternative<AdamW>(kernel) ||
      std::holds_alternative<SquareSum>(kernel) ||
      std::holds_alternative<NesterovMomentum>(kernel) || std::holds_alternative<Descend>(kernel)) {
    return packed_blocks;
  }
  Index widest = 0;
  for_each_tensor(kernel, [&](const Tensor& x, Access) { widest = std::max(widest, x.columns); });
  const bool sums_columns = std::holds_alternative<ColumnSum>(kernel) ||
                            std::holds_alternative<NormalizeBackward>(kernel) ||
                            std::holds_alternative<SumNormalizeBackward>(kernel);
  return std::max(packed_blocks, (sums_columns ? 10 : 4) * widest + 1024);
}

Index floats_for(const Tensor& x) { return x.type == DType::bf16 ? round_up(x.size(), 16) : 0; }

// The size of the fp32 copies of its bf16 operands. 0 if it runs as it is.
Index floats_for(const Kernel& kernel) {
  // The optimizer rounds its one bf16 output itself.
  if (std::holds_alternative<kernel::AdamW>(kernel) ||
      std::holds_alternative<kernel::Descend>(kernel))
    return 0;
  // An fp32 product widens 16-bit weights as it reads them.
  const kernel::Matmul* product = matmul_in(kernel);
  if (product != nullptr && product->a.type == DType::f32) return 0;
  Index floats = 0;
  for_each_tensor(kernel, [&](const Tensor& x, Access) { floats += floats_for(x); });
  return floats;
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
    const Index floats = is_move(kernel) ? 0 : floats_for(kernel);
    if (floats <= copied_floats_) return;
    copies_ = allocate_aligned(floats * sizeof(float));
    copied_floats_ = floats;
  }

  void launch(const Kernel& kernel) override {
    if (is_move(kernel)) return launch_move(kernel, context_.team);
    if (floats_for(kernel) == 0) return variant_.launch(kernel, context_);
    std::visit([this](const auto& k) { launch_widened(k); }, kernel);
  }

 private:
  // Calls visit(operand, its fp32 copy, access) for each bf16 operand. Returns the kernel on the
  // copies.
  Kernel for_each_copy(Kernel kernel, const auto& visit) const {
    auto* next = static_cast<float*>(copies_.get());
    for_each_tensor(kernel, [&next, &visit](Tensor& x, Access access) {
      if (x.type != DType::bf16) return;
      const Tensor copy = Tensor::at(next, DType::f32, x.rows, x.columns);
      next += floats_for(x);
      visit(x, copy, access);
      x = copy;
    });
    return kernel;
  }

  // A bf16 kernel runs on fp32 copies of its operands. That rounds as a GPU does, at the ends of
  // each kernel, and is slower than fp32: on a CPU, bf16 is for checking.
  void launch_widened(const Kernel& kernel) {
    if (floats_for(kernel) > copied_floats_) {
      throw std::logic_error("A bf16 kernel was not prepared.");
    }
    const Kernel widened =
        for_each_copy(kernel, [this](const Tensor& x, const Tensor& copy, Access access) {
          if (access != Access::write) launch_move(kernel::Copy{x, copy}, context_.team);
        });
    variant_.launch(widened, context_);
    for_each_copy(kernel, [this](const Tensor& x, const Tensor& copy, Access access) {
      if (access != Access::read) launch_move(kernel::Copy{copy, x}, context_.team);
    });
  }

  // Each part must see the result of the one before it rounded.
  void launch_widened(const kernel::Fused auto& fused) {
    for_each_part(fused, [this](const Kernel& part) { launch_widened(part); });
  }

  Variant variant_;
  Context context_;
  std::shared_ptr<void> copies_;
  Index copied_floats_ = 0;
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
