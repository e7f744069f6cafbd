#include "launcher/planning/remedy.h"

#include <algorithm>

#include <fmt/ranges.h>

#include "core/error.h"

namespace plait {

Overrides find_remedy(const Workload& workload, Hardware hardware, bool has_searched,
                      const std::function<bool(const Overrides&)>& fits) {
  const bool has_adapters = !workload.lora.adapters.empty();
  const bool can_offload =
      hardware != Hardware::cpu && !workload.optimizer.offload && !has_adapters;
  struct Change {
    const char* override;
    bool applies;
    bool stays = true;  // For the later ones.
  };
  Overrides overrides;
  for (const Change& change :
       {Change{"parallel.recompute=1", !has_searched && workload.options.recompute < 1},
        {"optimizer.offload=true", !has_searched && can_offload, /*stays=*/false},
        {"lora.rank=16", !has_adapters},
        {"lora.quantize=nf4", workload.lora.quantized.empty()}}) {
    if (!change.applies) continue;
    overrides.emplace_back(change.override);
    try {
      if (fits(overrides)) return overrides;
    } catch (const InputError&) {
      return {};  // As for a model that has no layer for an adapter.
    }
    if (!change.stays) overrides.pop_back();
  }
  return {};
}

std::string describe_remedy(const Overrides& remedy) {
  if (remedy.empty()) return "Use more ranks or more memory, or lower data.seq_len.";
  return fmt::format("It would fit with {}{}.", fmt::join(remedy, " "),
                     remedy.back().starts_with("lora.") ? ", which changes what is learned" : "");
}

}  // namespace plait
