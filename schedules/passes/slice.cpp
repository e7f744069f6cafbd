#include <utility>

#include "core/mapped.h"
#include "schedules/passes/code_passes.h"

namespace plait {
namespace {

// Removes and returns the steps that need not run at once and that no `wanted` buffer depends on.
std::vector<Step> remove_unneeded(const StageCode& code, std::vector<Step>& steps,
                                  std::vector<bool> wanted) {
  std::vector<Step> needed;
  std::vector<Step> others;
  for (; !steps.empty(); steps.pop_back()) {
    const Step& step = steps.back();
    bool is_needed = step.runs_at_once;
    for_each_tensor(step, [&](const Tensor& tensor, Access access) {
      is_needed = is_needed || (access != Access::read && wanted[tensor.buffer]);
    });
    (is_needed ? needed : others).push_back(step);
    for_each_tensor(step, [&](const Tensor& tensor, Access access) {
      // Terms may reach a gradient or a loss in any order, but a temporary must be started first.
      const bool goes_on =
          access == Access::update && code.has_role(tensor, Buffer::Role::temporary);
      if (is_needed && (access == Access::read || goes_on)) wanted[tensor.buffer] = true;
    });
  }
  steps.assign(needed.rbegin(), needed.rend());
  return {others.rbegin(), others.rend()};
}

}  // namespace

void split_backward(StageCode& code) {
  std::vector<bool> wanted(code.buffers.size());
  for (const Tensor& gradient : code.input_gradients) wanted[gradient.buffer] = true;
  code.weight_backward = remove_unneeded(code, code.backward, std::move(wanted));
}

void keep_cache_writes(StageCode& code) {
  const auto is_cache = [](const Buffer& buffer) { return buffer.role == Buffer::Role::cache; };
  remove_unneeded(code, code.forward, mapped(code.buffers, is_cache));
  code.outputs.clear();
}

}  // namespace plait
