#include "core/ops/all_to_all.h"

#include <algorithm>
#include <vector>

#include "core/mapped.h"
#include "core/ops/heads.h"

namespace plait {
namespace {

// The first rows * columns elements of a [1, n] buffer, as [rows, columns].
Tensor shaped(const Tensor& part, Index rows, Index columns) {
  return part.slice_columns({0, rows * columns}).reshaped(rows, columns);
}

// The all-to-all of one matrix, between its two placements:
//
//   by positions  [samples * own positions, the columns of the tensor rank's heads]
//   by heads      [samples * sequence, the columns of this context rank's heads]
class Exchange {
 public:
  Exchange(Emitter& emitter, int heads, const HeadColumns& columns)
      : emitter_(emitter), ranks_(emitter.ranks(context_axis)) {
    const Range all = tensor_rank_heads(emitter, heads);
    for (int rank = 0; rank < ranks_; ++rank) {
      runs_.push_back(columns_of(columns, context_rank_heads(emitter, heads, rank), all));
    }
  }

  Tensor to_heads(const Tensor& x) const {
    if (ranks_ == 1) return x;
    const Tensor sent = new_parts(x.type);
    for (int rank = 0; rank < ranks_; ++rank) {
      for_each_run(rank, x, sent.slice_row(rank), [&](const Tensor& in_x, const Tensor& in_part) {
        emitter_.run(kernel::Copy{in_x, in_part});
      });
    }
    const std::vector<Tensor> parts = all_to_all(sent);
    const BatchSpec& spec = emitter_.spec();
    const Tensor out = emitter_.temporary(Index{spec.samples} * spec.sequence,
                                          total_size(runs_[emitter_.rank(context_axis)]), x.type);
    for (int rank = 0; rank < ranks_; ++rank) {
      const Tensor place = positions_in(out, rank);
      emitter_.run(kernel::Copy{shaped(parts[rank], place.rows, place.columns), place});
    }
    return out;
  }

  // Where several ranks have a head, as they may a key-value head, their terms are added in fp32.
  Tensor to_positions(const Tensor& x) const {
    if (ranks_ == 1) return x;
    const Tensor sent = new_parts(x.type);
    Index terms = 0;
    for (int rank = 0; rank < ranks_; ++rank) {
      const Tensor place = positions_in(x, rank);
      emitter_.run(kernel::Copy{place, shaped(sent.slice_row(rank), place.rows, place.columns)});
      terms += total_size(runs_[rank]);
    }
    const std::vector<Tensor> parts = all_to_all(sent);
    const Index width = runs_.back().back().end;
    const bool adds = terms > width;
    const Tensor sums =
        emitter_.temporary(emitter_.spec().tokens(), width, adds ? DType::f32 : x.type);
    if (adds) emitter_.run(kernel::Zero{sums});
    for (int rank = 0; rank < ranks_; ++rank) {
      for_each_run(rank, sums, parts[rank], [&](const Tensor& in_sums, const Tensor& in_part) {
        emitter_.run(kernel::Copy{in_part, in_sums, adds});
      });
    }
    return emitter_.cast(sums, x.type);
  }

 private:
  // A row for each rank, with room for the largest part that any rank sends to another.
  Tensor new_parts(DType type) const {
    Index most_positions = 0;
    Index most_columns = 0;
    for (int rank = 0; rank < ranks_; ++rank) {
      most_positions = std::max(most_positions, emitter_.positions_of(rank).size());
      most_columns = std::max(most_columns, total_size(runs_[rank]));
    }
    return emitter_.temporary(ranks_, emitter_.spec().samples * most_positions * most_columns,
                              type);
  }

  // By rank: the part that it has for this one. This rank's own stays where it is.
  std::vector<Tensor> all_to_all(const Tensor& sent) const {
    const Tensor received = emitter_.like(sent);
    emitter_.run(context_axis, {Transfer::Kind::all_to_all, sent, received});
    return tabulated(ranks_, [&](int rank) {
      return (rank == emitter_.rank(context_axis) ? sent : received).slice_row(rank);
    });
  }

  // Calls `visit` with each run of a rank's columns: in a matrix by positions, and in that rank's
  // part, which has only those runs.
  template <class Visit>
  void for_each_run(int rank, const Tensor& by_positions, const Tensor& part, Visit visit) const {
    const Tensor packed = shaped(part, by_positions.rows, total_size(runs_[rank]));
    Range place;
    for (const Range run : runs_[rank]) {
      place = {place.end, place.end + run.size()};
      visit(by_positions.slice_columns(run), packed.slice_columns(place));
    }
  }

  // A rank's positions in a matrix by heads, with a row for each sample.
  Tensor positions_in(const Tensor& by_heads, int rank) const {
    const Range positions = emitter_.positions_of(rank);
    const Index width = by_heads.columns;
    return by_heads.reshaped(emitter_.spec().samples, emitter_.spec().sequence * width)
        .slice_columns({positions.begin * width, positions.end * width});
  }

  Emitter& emitter_;
  int ranks_;
  std::vector<Extents> runs_;  // By rank: its heads' columns in a matrix by positions.
};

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

// The exact mode's gradient of the node's first input, which has the `columns` of this tensor
// rank's `own` heads. `terms` has the same runs ungrouped: a shared key-value head has a term from
// each of its query heads. All runs that are shared have one size of group.
//
// Terms are added in fp32, from the last head to the first. Where a group lies on several tensor
// ranks, each sends its sum down to the next. The lowest of them ends with the whole gradient, and
// the others with zeros.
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

}  // namespace

bool AllToAllOp::is_needed(const Graph& graph, const HeadColumns& columns) {
  return graph.mesh.sizes[context_axis] > 1 ||
         (!graph.summation.may_reorder() && columns != ungrouped(columns));
}

Backward AllToAllOp::emit(Emitter& emitter) const {
  const Exchange exchange(emitter, heads_, columns_);
  const Tensor x = emitter.input(0);
  emitter.set_output(to_ == To::heads ? exchange.to_heads(x) : exchange.to_positions(x));

  return [this](Emitter& emitter, Tensor dy) {
    const HeadColumns of_gradient =
        emitter.summation().may_reorder() ? columns_ : ungrouped(columns_);
    const Exchange back(emitter, heads_, of_gradient);
    Tensor dx = to_ == To::heads ? back.to_positions(dy) : back.to_heads(dy);
    if (of_gradient != columns_) {
      dx = add_up_shared_heads(emitter, columns_, tensor_rank_heads(emitter, heads_), dx);
    }
    emitter.add_gradient(0, dx);
  };
}

}  // namespace plait
