#include <algorithm>
#include <optional>
#include <utility>

#include "schedules/passes/code_passes.h"

namespace plait {
namespace {

using namespace kernel;

// By buffer: how many operands read it.
std::vector<int> count_readers(const StageCode& code) {
  std::vector<int> readers(code.buffers.size());
  for (const auto* steps : {&code.forward, &code.backward}) {
    for (const Step& step : *steps) {
      for_each_tensor(step, [&](const Tensor& tensor, Access access) {
        if (access != Access::write) ++readers[tensor.buffer];
      });
    }
  }
  for (const auto* sent : {&code.outputs, &code.input_gradients}) {
    for (const Tensor& tensor : *sent) ++readers[tensor.buffer];
  }
  return readers;
}

template <class First, class Second>
struct Pair {};

// Each overload gives the one kernel that does the work of two, if there is one.
struct Merge {
  using Pairs =
      std::tuple<Pair<Matmul, Sum>, Pair<Sum, Sum>, Pair<Sum, Normalize>, Pair<Matmul, Activate>,
                 Pair<Matmul, ActivateBackward>, Pair<NormalizeBackward, Sum>,
                 Pair<NormalizeBackward, ColumnSum>, Pair<SumNormalizeBackward, ColumnSum>,
                 Pair<ColumnSum, Matmul>, Pair<Matmul, RoundSums>, Pair<Activate, Quantize>,
                 Pair<ActivateBackward, Quantize>>;

  const std::vector<int>& readers;
  bool shares_roundings;
  bool replicated;  // The first step's.

  bool only_feeds(const Tensor& out, const Tensor& input) const {
    return out == input && readers[out.buffer] == 1;
  }

  // A sum that one product makes whole never reaches memory as int64.
  std::optional<Kernel> operator()(Matmul first, const RoundSums& second) const {
    if (first.accumulate || !only_feeds(first.out, second.sums)) return {};
    first.out = second.out;
    return first;
  }

  std::optional<Kernel> operator()(Matmul first, const Sum& second) const {
    if (first.grid) return {};
    const bool only_bias = second.bias && !second.dropout.origin && !second.residual;
    if (!shares_roundings || !only_bias || first.bias || !only_feeds(first.out, second.x))
      return {};
    first.bias = second.bias;
    first.out = second.out;
    return first;
  }

  std::optional<Kernel> operator()(Sum first, Sum second) const {
    // A Sum adds the bias, then drops, then adds the residual: `second` may only add later parts.
    const bool drops = static_cast<bool>(second.dropout.origin);
    if (!shares_roundings || first.residual || second.bias || (drops && first.dropout.origin))
      return {};
    if (!drops && second.residual == first.out) std::swap(second.x, second.residual);
    if (!only_feeds(first.out, second.x)) return {};
    if (drops) {
      first.dropout = second.dropout;
      first.coordinates = second.coordinates;
    }
    first.residual = second.residual;
    first.out = second.out;
    return first;
  }

  std::optional<Kernel> operator()(const Sum& first, const Normalize& second) const {
    if (first.out != second.x || second.heads() > 1) return {};
    return SumNormalize{first, second};
  }

  std::optional<Kernel> operator()(const Matmul& first, const Activate& second) const {
    if (first.grid || first.out != second.x || second.gated) return {};
    return MatmulActivate{first, second};
  }

  std::optional<Kernel> operator()(Matmul first, ActivateBackward second) const {
    if (first.grid || !only_feeds(first.out, second.out_gradient)) return {};
    first.out = second.out_gradient = second.x_gradient.slice_columns({0, first.out.columns});
    return MatmulActivateBackward{first, second};
  }

  std::optional<Kernel> operator()(const Activate& first, Quantize second) const {
    if (!only_feeds(first.out, second.x)) return {};
    second.x = first.x;
    return ActivateQuantize{second, first.function, first.gated};
  }

  std::optional<Kernel> operator()(const ActivateBackward& first, Quantize second) const {
    if (!only_feeds(first.x_gradient, second.x)) return {};
    second.x = first.x;
    return ActivateBackwardQuantize{second, first.function, first.gated, first.out_gradient};
  }

  std::optional<Kernel> operator()(const NormalizeBackward& first, const Sum& second) const {
    const bool only_drops = second.dropout.origin && !second.bias && !second.residual;
    if (!only_drops || first.x_gradient != second.x || first.heads() > 1) return {};
    return SumNormalizeBackward{first, second};
  }

  std::optional<Kernel> operator()(const NormalizeBackward& first, const ColumnSum& second) const {
    return (*this)(SumNormalizeBackward{first}, second);
  }

  std::optional<Kernel> operator()(SumNormalizeBackward first, const ColumnSum& second) const {
    const Tensor& last = first.dropout.out ? first.dropout.out : first.normalize.x_gradient;
    if (first.bias.out || last != second.x || first.normalize.heads() > 1) return {};
    first.bias = second;
    return first;
  }

  std::optional<Kernel> operator()(const ColumnSum& first, const Matmul& second) const {
    // The ranks' products may differ in shape, and with it in the order of their sums.
    if (replicated || second.grid || !second.transpose_a || first.x != second.a) return {};
    return MatmulColumnSum{second, first};
  }
};

// The one kernel that does the work of both steps, if there is one.
std::optional<Kernel> merged(const Step& first, const Step& second, const std::vector<int>& readers,
                             bool shares_roundings) {
  const auto* first_kernel = std::get_if<Kernel>(&first.work);
  const auto* second_kernel = std::get_if<Kernel>(&second.work);
  if (first.counted != second.counted) return std::nullopt;
  std::optional<Kernel> result;
  const auto attempt = [&]<class First, class Second>(Pair<First, Second>) {
    const auto* a = std::get_if<First>(first_kernel);
    const auto* b = std::get_if<Second>(second_kernel);
    if (a && b) result = Merge{readers, shares_roundings, first.replicated}(*a, *b);
  };
  std::apply([&](auto... pairs) { (attempt(pairs), ...); }, Merge::Pairs{});
  return result;
}

// Whether `later` uses anything that `step` writes.
bool waits_for(const Step& later, const Step& step) {
  bool waits = false;
  for_each_tensor(step, [&](const Tensor& written, Access access) {
    if (access == Access::read) return;
    for_each_tensor(later, [&](const Tensor& x, Access) { waits |= x.buffer == written.buffer; });
  });
  return waits;
}

// Appends `step`, merged with the latest step that it can be. That one is put off until now, so it
// may not pass a step that waits for it, or the end of its block.
void append_fused(std::vector<Step>& steps, const Step& step, const std::vector<int>& readers,
                  bool shares_roundings) {
  for (auto earlier = steps.end(); earlier != steps.begin();) {
    const bool adjacent = earlier-- == steps.end();
    if (!adjacent && earlier->block != step.block) break;
    const std::optional<Kernel> both = merged(*earlier, step, readers, shares_roundings);
    const auto in_the_way = [&](const Step& between) { return waits_for(between, *earlier); };
    if (both && std::none_of(earlier + 1, steps.end(), in_the_way)) {
      earlier->work = *both;
      earlier->runs_at_once |= step.runs_at_once;
      std::rotate(earlier, earlier + 1, steps.end());
      return;
    }
  }
  steps.push_back(step);
}

}  // namespace

void fuse(StageCode& code, bool shares_roundings) {
  const std::vector<int> readers = count_readers(code);
  for (auto* steps : {&code.forward, &code.backward}) {
    for (const Step& step : std::exchange(*steps, {})) {
      append_fused(*steps, step, readers, shares_roundings);
    }
  }
}

}  // namespace plait
