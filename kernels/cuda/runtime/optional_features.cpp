#include "kernels/cuda/runtime/optional_features.h"

#include <set>

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "core/environment.h"
#include "core/reporter.h"
#include "kernels/cuda/calls/attention_plan.h"
#include "kernels/cuda/calls/nccl_settings.h"

namespace plait::cuda {
namespace {

std::set<std::string> disabled_features() {
  constexpr std::string_view known[] = {"cudnn", "nccl", "graphs", "epilogues", "hopper"};
  std::set<std::string> names;
  for (const std::string& name : environment_list("PLAIT_CUDA_DISABLE", ',')) {
    if (std::ranges::count(known, name) == 0) {
      // Not a refusal, which `auto` would answer by training on the CPU.
      fail("PLAIT_CUDA_DISABLE has '{}'. Use any of {}, with commas between.", name,
           fmt::join(known, ", "));
    }
    names.insert(name);
  }
  return names;
}

std::string dotted(int version) {
  return fmt::format("{}.{}.{}", version / 10000, version / 100 % 100, version % 100);
}

// Collective.
bool on_all_ranks(ProcessGroup& world, bool condition) {
  return std::ranges::count(world.exchange(condition ? "yes" : "no"), "no") == 0;
}

// Collective. Rank 0 tells the first rank's trouble, if any has one.
void note_trouble(ProcessGroup& world, std::string_view consequence, const std::string& trouble) {
  const std::vector<std::string> troubles = world.exchange(trouble);
  const auto first = std::ranges::find_if_not(troubles, &std::string::empty);
  if (world.rank() != 0 || first == troubles.end()) return;
  note_fall_back(
      fmt::format("{} on rank {}, as {}.", consequence, first - troubles.begin(), *first));
}

// Collective. NCCL refuses two ranks on one GPU, unless NCCL_HOSTID puts them on different hosts.
bool any_share_a_gpu(ProcessGroup& world, const std::string& gpu_uuid) {
  const auto places = world.exchange(gpu_uuid + nccl_setting("NCCL_HOSTID").value_or(""));
  return std::set(places.begin(), places.end()).size() < places.size();
}

}  // namespace

void note_fall_back(std::string_view message) { stderr_reporter().note("Fall-back: {}", message); }

OptionalFeatures::OptionalFeatures(const CudnnRequest& cudnn, bool is_hopper) {
  const std::set<std::string> disabled = disabled_features();
  graphs_ = !disabled.contains("graphs");
  epilogues_ = !disabled.contains("epilogues");
  hopper_ = is_hopper && !disabled.contains("hopper");
  try {
    if (!disabled.contains("cudnn")) open_cudnn(cudnn);
  } catch (const RunError& error) {
    cudnn_trouble_ = error.what();
  }
  try {
    if (!disabled.contains("nccl")) nccl_ = &load<NcclModule>();
  } catch (const RunError& error) {
    nccl_trouble_ = error.what();
  }
}

void OptionalFeatures::open_cudnn(const CudnnRequest& request) {
  const auto& module = load<CudnnModule>();
  const int version = module.version();
  if (const std::string fault = known_fault(version); !fault.empty()) {
    fail("it is version {}, and {}", dotted(version), fault);
  }
  cudnn_ = module.open(request);
}

void OptionalFeatures::agree(ProcessGroup& world, const std::string& gpu_uuid) {
  graphs_ = on_all_ranks(world, graphs_);
  epilogues_ = on_all_ranks(world, epilogues_);
  hopper_ = on_all_ranks(world, hopper_);
  if (!on_all_ranks(world, cudnn_ != nullptr)) {
    cudnn_ = nullptr;
    note_trouble(world, "Plait's own kernel does all attention. cuDNN cannot be used",
                 cudnn_trouble_);
  }
  if (world.size() == 1) return;
  if (!on_all_ranks(world, nccl_ != nullptr)) {
    nccl_ = nullptr;
    note_trouble(world, "Transfers go through the host. NCCL cannot be used", nccl_trouble_);
  } else if (any_share_a_gpu(world, gpu_uuid)) {
    nccl_ = nullptr;
    if (world.rank() == 0) note_fall_back("Transfers go through the host, as ranks share a GPU.");
  }
}

std::string OptionalFeatures::description() const {
  std::string text = fmt::format(
      "bf16 flash attention by {}Plait's {} kernel; transfers by {}",
      cudnn_ ? fmt::format("cuDNN {} where it applies, else ", dotted(cudnn_->version())) : "",
      hopper_ ? "Hopper" : "tensor-core",
      nccl_ != nullptr ? "NCCL " + dotted(nccl_->version()) : "the host");
  if (!cudnn_trouble_.empty()) text += "; no cuDNN, as " + cudnn_trouble_;
  if (!nccl_trouble_.empty()) text += "; no NCCL, as " + nccl_trouble_;
  return text;
}

}  // namespace plait::cuda
