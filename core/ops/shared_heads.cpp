#include "core/ops/shared_heads.h"

#include <algorithm>
#include <vector>

namespace plait {
namespace {

// The terms that some query heads give to one run, such as the keys, and where their sums go.
struct RunTerms {
  Index head_size = 0;
  Tensor terms;
  Tensor out;
};

// For the heads `here` of a `group` that goes on in another tensor rank.
void add_up_across_ranks(Emitter& emitter, Range group, Range here,
                         const std::vector<RunTerms>& runs) {
  // Only some ranks send, but all must put off the same collectives when a pass is split in two.
  const auto run = [&](const auto&... work) { emitter.run(work...).runs_at_once = true; };
  Extents places;
  for (const RunTerms& x : runs)
    places.push_back(Range{0, x.head_size}.shifted(total_size(places)));
  const Tensor sums = emitter.temporary(runs[0].out.rows, total_size(places), DType::f32);

  if (here.end < group.end) {
    run(tensor_axis, Transfer{Transfer::Kind::receive, {}, sums, emitter.rank() + 1});
  }
  for (Index head = here.end - 1; head >= here.begin; --head) {
    for (std::size_t i = 0; i < runs.size(); ++i) {
      const Range term =
          Range{0, runs[i].head_size}.shifted((head - here.begin) * runs[i].head_size);
      run(kernel::Copy{runs[i].terms.slice_columns(term), sums.slice_columns(places[i]),
                       head + 1 < group.end});
    }
  }
  const bool is_whole = here.begin == group.begin;
  if (!is_whole) run(tensor_axis, Transfer{Transfer::Kind::send, sums, {}, emitter.rank() - 1});
  for (std::size_t i = 0; i < runs.size(); ++i) {
    emitter.run(is_whole ? Kernel(kernel::Copy{sums.slice_columns(places[i]), runs[i].out})
                         : Kernel(kernel::Zero{runs[i].out}));
  }
}

// For whole groups. Runs of one head size that follow each other share a kernel.
void add_up_here(Emitter& emitter, std::vector<RunTerms> runs) {
  for (auto x = runs.begin(); x != runs.end(); ++x) {
    const auto next = x + 1;
    if (next != runs.end() && next->head_size == x->head_size &&
        next->out == x->out.slice_columns(Range{0, next->out.columns}.shifted(x->out.columns))) {
      next->terms = x->terms.slice_columns({0, x->terms.columns + next->terms.columns});
      next->out = x->out.slice_columns({0, x->out.columns + next->out.columns});
      continue;
    }
    emitter.run(kernel::SumHeads{x->head_size, x->terms, x->out}).runs_at_once =
        !emitter.input_placement(0).overlap().empty();
  }
}

}  // namespace

Tensor add_up_shared_heads(Emitter& emitter, const HeadColumns& columns, Range own,
                           const Tensor& terms) {
  const Tensor dx = emitter.like(emitter.input(0));
  const auto runs_of = [&](Range heads, bool shared) {
    const Extents from = columns_of(ungrouped(columns), heads, own);
    const Extents to = columns_of(columns, heads, own);
    std::vector<RunTerms> runs;
    for (std::size_t run = 0; run < columns.size(); ++run) {
      if ((columns[run].group > 1) != shared) continue;
      runs.push_back(
          {columns[run].size, terms.slice_columns(from[run]), dx.slice_columns(to[run])});
    }
    return runs;
  };
  for (const RunTerms& x : runs_of(own, /*shared=*/false))
    emitter.run(kernel::Copy{x.terms, x.out});

  // Only the first group and the last can have heads on other ranks.
  const Index size = std::ranges::max(columns, {}, &HeadRun::group).group;
  for (Index first = own.begin / size * size; first < own.end; first += size) {
    const Range group = {first, first + size};
    const Range here = intersect(group, own);
    if (here != group) add_up_across_ranks(emitter, group, here, runs_of(here, /*shared=*/true));
  }
  const Range whole = {round_up(own.begin, size), own.end / size * size};
  if (!whole.empty()) add_up_here(emitter, runs_of(whole, /*shared=*/true));
  return dx;
}

}  // namespace plait
