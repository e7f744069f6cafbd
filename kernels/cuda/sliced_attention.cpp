#include "kernels/cuda/sliced_attention.h"

#include <optional>

#include "kernels/cuda/own/attention/slice_seeds.h"
#include "kernels/cuda/own/kernels.h"

namespace plait::cuda {
namespace {

// The gradients of one key-value head's keys and values, side by side, while slices add to them.
class KeyGradients {
 public:
  KeyGradients(Queue& queue, const AttentionCall& whole)
      : queue_(queue),
        whole_(whole),
        keys_(whole.graph.shapes.at(Role::k).sizes[2]),
        width_(whole.graph.shapes.at(Role::k).sizes[3]),
        group_(whole.graph.shapes.at(Role::q).sizes[1] / whole.graph.shapes.at(Role::k).sizes[1]),
        terms_(queue.scratch(DType::bf16, keys_, 2 * width_)),
        sums_(queue.scratch(DType::f32, keys_, 2 * width_)) {}

  void redirect(AttentionCall& call) const {
    call.data[Role::k_gradient] = terms_.data();
    call.data[Role::v_gradient] = terms_.slice_columns({width_, 2 * width_}).data();
  }

  // After the slice's call. The head's last slice writes the sums out.
  void add(const AttentionSlice& slice) const {
    if (slice.heads.begin % group_ == 0 && slice.queries.begin == 0) {
      own::run(queue_, kernel::Zero{sums_});
    }
    const Range keys = keys_of(whole_.graph, slice);
    own::run(queue_, kernel::Copy{terms_.slice_rows({0, keys.size()}), sums_.slice_rows(keys),
                                  /*accumulate=*/true});
    if (slice.heads.end % group_ != 0 || slice.queries.end != keys_) return;
    write(sums_.slice_columns({0, width_}), Role::k_gradient, slice);
    write(sums_.slice_columns({width_, 2 * width_}), Role::v_gradient, slice);
  }

 private:
  void write(const Tensor& sum, Role role, const AttentionSlice& slice) const {
    const AttentionCall head = call_of(whole_, {slice.samples, slice.heads, {0, keys_}});
    Tensor out = Tensor::at(head.data.at(role), DType::bf16, keys_, width_);
    out.stride = whole_.graph.shapes.at(role).strides[2];
    own::run(queue_, kernel::Copy{sum, out});
  }

  Queue& queue_;
  const AttentionCall& whole_;
  Index keys_, width_, group_;
  Tensor terms_, sums_;
};

Tensor statistics_of(const AttentionCall& call) {
  const auto& sizes = call.graph.shapes.at(Role::statistics).sizes;
  return Tensor::at(call.data.at(Role::statistics), DType::f32, 1, sizes[0] * sizes[1] * sizes[2]);
}

}  // namespace

void attend_in_slices(Queue& queue, const AttentionCall& whole,
                      const std::vector<AttentionSlice>& slices,
                      const std::function<void(const AttentionCall&)>& attend) {
  if (slices.size() == 1) return attend(whole);
  const bool backward = whole.graph.backward();
  // cuDNN counts a mask's coordinates from the slice's corner, so one seed would repeat the mask.
  own::Seed* const seeds = whole.graph.dropout > 0
                               ? own::slice_seeds(queue, whole.data.at(Role::seed), slices.size())
                               : nullptr;
  // At an odd length, a slice's statistics need not start on 16 bytes. The first slice is the
  // largest.
  const Tensor aligned =
      queue.scratch(DType::f32, 1, statistics_of(call_of(whole, slices[0])).columns);
  std::optional<KeyGradients> key_gradients;
  if (shares_key_gradients(whole.graph, slices[0])) key_gradients.emplace(queue, whole);

  for (std::size_t index = 0; index < slices.size(); ++index) {
    AttentionCall call = call_of(whole, slices[index]);
    const Tensor statistics = statistics_of(call);
    const Tensor staged = aligned.slice_columns({0, statistics.columns});
    const bool stage = statistics.address % 16 != 0;
    if (stage) call.data[Role::statistics] = staged.data();
    if (seeds != nullptr) call.data[Role::seed] = seeds + index;
    if (key_gradients) key_gradients->redirect(call);

    if (stage && backward) own::run(queue, kernel::Copy{statistics, staged});
    attend(call);
    if (stage && !backward) own::run(queue, kernel::Copy{staged, statistics});
    if (key_gradients) key_gradients->add(slices[index]);
  }
}

}  // namespace plait::cuda
