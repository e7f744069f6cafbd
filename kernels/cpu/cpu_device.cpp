#include "kernels/cpu/cpu_device.h"

#include <algorithm>

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <sys/syscall.h>
#include <unistd.h>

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
  Bf16Units bf16_units = Bf16Units::none;
};

#ifdef __x86_64__
// Linux lets a process use AMX's registers only once it has asked.
bool can_use_amx() {
  constexpr int request_permission = 0x1023;
  constexpr int tile_data = 18;
  return __builtin_cpu_supports("amx-bf16") &&
         syscall(SYS_arch_prctl, request_permission, tile_data) == 0;
}
#endif

// The variants that this processor can run, the fastest first.
std::vector<Variant> usable_variants() {
  std::vector<Variant> variants;
#ifdef __x86_64__
  if (__builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq") &&
      __builtin_cpu_supports("avx512vl")) {
    if (can_use_amx()) {
      variants.push_back({"amx_bf16", "x86-64 with FMA", launch_avx512, Bf16Units::amx});
    }
    if (__builtin_cpu_supports("avx512bf16")) {
      variants.push_back({"avx512_bf16", "x86-64 with FMA", launch_avx512, Bf16Units::pairs});
    }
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
  // Room for the buffers of `multiply_packed`, and the sums of `multiply_and_round`.
  constexpr Index packed_blocks = Index{21} << 16;
  const auto for_attention = [](const HeadLayout& layout, Index matrices) {
    constexpr Index rows_for_queries = 896;
    return (matrices * layout.keys + rows_for_queries) * round_up(layout.larger_size(), 16);
  };
  if (const auto* k = std::get_if<FlashAttention>(&kernel)) {
    return packed_blocks / 8 + for_attention(k->layout, 2);
  }
  if (const auto* k = std::get_if<FlashAttentionBackward>(&kernel)) {
    return packed_blocks / 8 + for_attention(k->forward.layout, 6);
  }
  if (const auto* k = std::get_if<DeltaRule>(&kernel)) return k->workspace();
  if (const auto* k = std::get_if<DeltaRuleBackward>(&kernel)) return k->forward.workspace();
  const auto for_convolution = [](const Tensor& weight) {
    return 2 * weight.size() + 3 * weight.rows + 1024;
  };
  if (const auto* k = std::get_if<Convolve>(&kernel)) return for_convolution(k->weight);
  if (const auto* k = std::get_if<ConvolveBackward>(&kernel)) return for_convolution(k->weight);
  // Moves and the optimizer stage no rows, which for the optimizer are whole buckets.
  if (is_move(kernel) || std::holds_alternative<AdamW>(kernel) ||
      std::holds_alternative<SquareSum>(kernel) ||
      std::holds_alternative<NesterovMomentum>(kernel) || std::holds_alternative<Descend>(kernel)) {
    return packed_blocks;
  }
  Index widest = 0;
  Index staged = 0;  // A row of each bf16 or nf4 operand.
  for_each_tensor(kernel, [&](const Tensor& x, Access) {
    widest = std::max(widest, x.columns);
    if (x.type == DType::bf16 || x.type == DType::nf4) staged += x.columns + 32;
  });
  // `multiply_few_rows` widens up to 16 rows of a, and stages 3072 sums for each.
  if (matmul_in(kernel) != nullptr) return std::max(packed_blocks, 16 * staged + (Index{1} << 16));
  const bool sums_columns = std::holds_alternative<ColumnSum>(kernel) ||
                            std::holds_alternative<NormalizeBackward>(kernel) ||
                            std::holds_alternative<SumNormalizeBackward>(kernel);
  return std::max(packed_blocks, (sums_columns ? 10 : 4) * widest + staged + 1024);
}

class CpuDevice final : public HostDevice {
 public:
  CpuDevice(const DeviceRequest& request, const Variant& variant, const std::string& products)
      : HostDevice("cpu", fmt::format("{} kernels, {} matrix products", variant.name, products),
                   request, std::string(variant.exact_kind)),
        variant_(variant),
        context_{Team(request.threads), choose_library(products), variant.bf16_units,
                 request.exact} {}

  void prepare(const Kernel& kernel) override { context_.team.reserve(scratch_floats(kernel)); }

  void launch(const Kernel& kernel) override {
    is_move(kernel) ? launch_move(kernel, context_.team) : variant_.launch(kernel, context_);
  }

 private:
  Variant variant_;
  Context context_;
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
  Variant variant = choose_variant(options.instructions);
  if (options.emulates_bf16_units) variant.bf16_units = Bf16Units::pairs;
  if (options.assumes_amx) variant.bf16_units = Bf16Units::amx;
  std::string products = options.products.empty() ? default_products(variant) : options.products;
  // A library fixes no order of summation, which the exact mode needs.
  if (request.exact) products = "plait";
  return std::make_unique<CpuDevice>(request, variant, products);
}

}  // namespace plait
