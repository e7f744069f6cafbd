#include "core/ops/shared_heads.h"

namespace plait {
namespace {

// The gradients of the keys, and then of the values, of some of a rank's heads.
struct KeysAndValues {
  Tensor both;
  Index head_size = 0;

  Tensor of(int part, Range heads) const {
    const Range columns = {heads.begin * head_size, heads.end * head_size};
    return both.slice_columns(columns.shifted(part * both.columns / 2));
  }
};

// For a `group` of query heads that this rank shares with others. It is counted from the rank's
// first head, and `shared` is its key-value head among the rank's.
void add_up_across_ranks(Emitter& emitter, Range group, Range here, const KeysAndValues& terms,
                         const KeysAndValues& out, Range shared) {
  // Only some ranks send, but all must put off the same collectives when a pass is split in two.
  const auto run = [&](const auto&... work) { emitter.run(work...).urgent = true; };
  const KeysAndValues sums = {emitter.temporary(out.both.rows, 2 * out.head_size, DType::f32),
                              out.head_size};
  if (here.end < group.end) {
    run(tensor_axis, Transfer{Transfer::Kind::receive, {}, sums.both, emitter.rank() + 1});
  }
  for (Index head = here.end - 1; head >= here.begin; --head) {
    for (const int part : {0, 1}) {
      run(kernel::Copy{terms.of(part, {head, head + 1}), sums.of(part, {0, 1}),
                       head + 1 < group.end});
    }
  }
  const bool is_whole = here.begin == group.begin;
  if (!is_whole) {
    run(tensor_axis, Transfer{Transfer::Kind::send, sums.both, {}, emitter.rank() - 1});
  }
  for (const int part : {0, 1}) {
    const Tensor to = out.of(part, shared);
    emitter.run(is_whole ? Kernel(kernel::Copy{sums.of(part, {0, 1}), to})
                         : Kernel(kernel::Zero{to}));
  }
}

}  // namespace

Tensor add_up_shared_heads(Emitter& emitter, const kernel::HeadLayout& layout,
                           const Tensor& by_query_head) {
  const Index size = layout.head_size;
  const Range queries = {0, layout.heads * size};
  const Tensor dx = emitter.like(emitter.input(0));
  emitter.run(kernel::Copy{by_query_head.slice_columns(queries), dx.slice_columns(queries)});
  const KeysAndValues terms = {by_query_head.slice_columns({queries.end, 3 * queries.end}), size};
  const KeysAndValues out = {dx.slice_columns({queries.end, dx.columns}), size};
  const auto query_heads_of = [&](Range shared) {
    return Range{shared.begin * layout.group, shared.end * layout.group}.shifted(
        -(layout.first_head % layout.group));
  };

  // Only the first group and the last can have heads on other ranks.
  Range whole = {0, layout.key_value_heads()};
  for (Index shared = 0; shared < layout.key_value_heads(); ++shared) {
    const Range group = query_heads_of({shared, shared + 1});
    const Range here = intersect(group, {0, layout.heads});
    if (here == group) continue;
    add_up_across_ranks(emitter, group, here, terms, out, {shared, shared + 1});
    shared == 0 ? ++whole.begin : --whole.end;
  }
  const auto sum = [&](const Tensor& x, const Tensor& to) {
    emitter.run(kernel::SumHeads{size, x, to}).urgent =
        !emitter.input_placement(0).overlap().empty();
  };
  if (whole.size() == layout.key_value_heads()) {
    sum(terms.both, out.both);
  } else if (!whole.empty()) {
    for (const int part : {0, 1}) sum(terms.of(part, query_heads_of(whole)), out.of(part, whole));
  }
  return dx;
}

}  // namespace plait
