#include "core/ops/all_to_all.h"

#include <algorithm>

#include "core/ops/heads.h"
#include "core/ops/shared_heads.h"

namespace plait {
namespace {

// The start of a row, in another shape.
Tensor shaped(const Tensor& part, Index rows, Index columns) {
  return part.slice_columns({0, rows * columns}).reshaped(rows, columns);
}

// One matrix's way between its two placements:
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
    if (sums.type == x.type) return sums;
    const Tensor out = emitter_.temporary(sums.rows, width, x.type);
    emitter_.run(kernel::Copy{sums, out});
    return out;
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
    std::vector<Tensor> parts;
    parts.reserve(ranks_);
    for (int rank = 0; rank < ranks_; ++rank) {
      parts.push_back((rank == emitter_.rank(context_axis) ? sent : received).slice_row(rank));
    }
    return parts;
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
