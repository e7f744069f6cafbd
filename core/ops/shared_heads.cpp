#include "core/ops/shared_heads.h"

namespace plait {

Tensor add_up_shared_heads(Emitter& emitter, const kernel::HeadLayout& layout,
                           const Tensor& by_query_head) {
  const Index size = layout.head_size;
  const auto heads_of = [&](const Tensor& x, Index first, Index count = 1) {
    return x.slice_columns({first * size, (first + count) * size});
  };
  const Tensor out = emitter.like(emitter.input(0));
  emitter.run(
      kernel::Copy{heads_of(by_query_head, 0, layout.heads), heads_of(out, 0, layout.heads)});
  // Only some ranks send, but all must put off the same collectives when a pass is split in two.
  const bool urgent = !emitter.input_placement(0).overlap().empty();
  const Range own = Range{0, layout.heads}.shifted(layout.first_head);

  for (int shared = 0; shared < layout.key_value_heads(); ++shared) {
    const Range group =
        Range{0, layout.group}.shifted((own.begin / layout.group + shared) * layout.group);
    const Range here = intersect(group, own);
    const Tensor sums = emitter.temporary(out.rows, 2 * size, DType::f32);  // A key, and a value.
    if (here.end < group.end) {
      emitter.run(tensor_axis, {Transfer::Kind::receive, {}, sums, emitter.rank() + 1}).urgent =
          true;
    }
    for (Index head = here.end - 1; head >= here.begin; --head) {
      for (const int part : {0, 1}) {
        const Tensor term = heads_of(by_query_head, (1 + part) * layout.heads + head - own.begin);
        emitter.run(kernel::Copy{term, heads_of(sums, part), head + 1 < group.end}).urgent = urgent;
      }
    }
    const bool is_whole = here.begin == group.begin;
    if (!is_whole) {
      emitter.run(tensor_axis, {Transfer::Kind::send, sums, {}, emitter.rank() - 1}).urgent = true;
    }
    for (const int part : {0, 1}) {
      const Tensor to = heads_of(out, layout.heads + part * layout.key_value_heads() + shared);
      emitter.run(is_whole ? Kernel(kernel::Copy{heads_of(sums, part), to})
                           : Kernel(kernel::Zero{to}));
    }
  }
  return out;
}

}  // namespace plait
