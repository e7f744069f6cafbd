#include "core/ops/shared_heads.h"

namespace plait {

SharedHeadGradients::SharedHeadGradients(Emitter& emitter, const kernel::HeadLayout& layout)
    : emitter_(emitter),
      layout_(layout),
      tokens_(Index{layout.samples} * layout.keys),
      by_query_head_(emitter.temporary(2 * tokens_, Index{layout.heads} * layout.head_size)) {}

void SharedHeadGradients::add_up(const Tensor& key_gradient, const Tensor& value_gradient) const {
  const Index size = layout_.head_size;
  const auto head_of = [&](const Tensor& x, Index head) {
    return x.slice_columns({head * size, (head + 1) * size});
  };
  // Only some ranks send, but all must put off the same collectives when a pass is split in two.
  const bool urgent = !emitter_.input_placement(0).overlap().empty();
  const Range own = Range{0, layout_.heads}.shifted(layout_.first_head);

  for (int shared = 0; shared < layout_.key_value_heads(); ++shared) {
    const Range group =
        Range{0, layout_.group}.shifted((own.begin / layout_.group + shared) * layout_.group);
    const Range here = intersect(group, own);
    const Tensor sum = emitter_.temporary(2 * tokens_, size, DType::f32);
    if (here.end < group.end) {
      emitter_.run(tensor_axis, {Transfer::Kind::receive, {}, sum, emitter_.rank() + 1}).urgent =
          true;
    }
    for (Index head = here.end - 1; head >= here.begin; --head) {
      const bool accumulate = head + 1 < group.end;
      emitter_.run(kernel::Copy{head_of(by_query_head_, head - own.begin), sum, accumulate})
          .urgent = urgent;
    }
    const Tensor keys = head_of(key_gradient, shared);
    const Tensor values = head_of(value_gradient, shared);
    if (here.begin == group.begin) {
      emitter_.run(kernel::Copy{sum.slice_rows({0, tokens_}), keys});
      emitter_.run(kernel::Copy{sum.slice_rows({tokens_, 2 * tokens_}), values});
    } else {
      emitter_.run(tensor_axis, {Transfer::Kind::send, sum, {}, emitter_.rank() - 1}).urgent = true;
      emitter_.run(kernel::Zero{keys});
      emitter_.run(kernel::Zero{values});
    }
  }
}

}  // namespace plait
