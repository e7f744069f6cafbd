#include "core/ops/redistribute.h"

#include <fmt/format.h>

#include "core/graph/emitter.h"
#include "core/ops/sums.h"

namespace plait {
namespace {

using enum Placement::Kind;

std::string_view name_of_change(const Placement& from, const Placement& to) {
  if (from == to) return "nothing";
  if (from.is(replicated)) return "slice";
  if (from.is(tokens)) return "all-gather";
  return to.is(tokens) ? "reduce-scatter" : "all-reduce";
}

// Calls `copy` with each of the `copied` runs of a rank's columns, in the part and in the whole.
void for_each_run(const Extents& held, const Extents& copied, const Tensor& part,
                  const Tensor& whole,
                  const std::function<void(const Tensor& part, const Tensor& whole)>& copy) {
  Index end = 0;
  for (std::size_t run = 0; run < held.size(); ++run) {
    end += held[run].size();
    if (copied[run].empty()) continue;
    copy(part.slice_columns({end - copied[run].size(), end}), whole.slice_columns(copied[run]));
  }
}

enum class Direction { forward, backward };

Tensor change(Emitter& emitter, Tensor x, const Placement& from, const Placement& to,
              Direction direction) {
  if (from == to || emitter.ranks(tensor_axis) == 1) return x;
  ValueInfo value = emitter.info(0);
  value.placement[tensor_axis] = to;
  value.type.element = x.type;
  const Tensor out = emitter.activation(value);
  const int rank = emitter.rank(tensor_axis);
  const auto by_tokens = [&](Transfer::Kind kind) {
    return Transfer{.kind = kind, .input = x, .output = out, .leaves = emitter.token_units()};
  };

  if (from.is(replicated) && to.is(tokens)) {
    emitter.run(kernel::Copy{
        x.slice_rows(emitter.token_units().shard_of(x.rows, emitter.ranks(tensor_axis), rank)),
        out});
  } else if (from.is(replicated)) {
    // A shared column's gradient goes to one of its holders, or their sum would count it twice.
    const Extents copied = direction == Direction::backward ? to.own_runs(rank) : to.extents[rank];
    if (copied != to.extents[rank]) emitter.run(kernel::Zero{out});
    for_each_run(to.extents[rank], copied, out, x, [&](const Tensor& part, const Tensor& whole) {
      emitter.run(kernel::Copy{whole, part});
    });
  } else if (from.is(tokens)) {
    // Keeping the gathered value for the backward pass would undo the saving of splitting it.
    emitter.run(tensor_axis, by_tokens(Transfer::Kind::all_gather)).repeatable = true;
  } else if (from.is(partial)) {
    emitter.run(tensor_axis, to.is(tokens) ? by_tokens(Transfer::Kind::reduce_scatter)
                                           : Transfer{Transfer::Kind::all_reduce, x, out});
    const auto range =
        direction == Direction::forward ? exact::activations : exact::activation_gradients;
    return SplitSum(emitter, range, 0, emitter.info(0).type.element).rounded(out);
  } else {
    // Columns padded with zeros are a partial sum, if a shared column's value is given only once.
    const Extents copied =
        direction == Direction::forward ? from.own_runs(rank) : from.extents[rank];
    const Tensor padded = emitter.like(out);
    emitter.run(kernel::Zero{padded});
    for_each_run(
        from.extents[rank], copied, x, padded,
        [&](const Tensor& part, const Tensor& whole) { emitter.run(kernel::Copy{part, whole}); });
    emitter.run(tensor_axis, {Transfer::Kind::all_reduce, padded, out});
  }
  return out;
}

}  // namespace

RedistributeOp::RedistributeOp(Placement from, Placement to, bool feeds_split_computation)
    : from_(std::move(from)),
      to_(std::move(to)),
      from_gradient_(from_.is(partial) ? Placement::replicated() : from_),
      to_gradient_(feeds_split_computation ? Placement::partial() : to_),
      name_(fmt::format("[{}, backward {}]", name_of_change(from_, to_),
                        name_of_change(to_gradient_, from_gradient_))) {}

Backward RedistributeOp::emit(Emitter& emitter) const {
  emitter.set_output(change(emitter, emitter.input(0), from_, to_, Direction::forward));
  return [this](Emitter& emitter, Tensor dy) {
    emitter.add_gradient(0, change(emitter, dy, to_gradient_, from_gradient_, Direction::backward));
  };
}

}  // namespace plait
