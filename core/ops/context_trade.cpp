#include "core/ops/context_trade.h"

#include <algorithm>

namespace plait {
namespace {

// The start of a row, in another shape.
Tensor shaped(const Tensor& part, Index rows, Index columns) {
  return part.slice_columns({0, rows * columns}).reshaped(rows, columns);
}

// Calls visit(run, the same columns in a matrix that has only the runs).
template <class Visit>
void for_each_run(const Extents& runs, const Visit& visit) {
  Range packed;
  for (const Range run : runs) {
    packed = {packed.end, packed.end + run.size()};
    visit(run, packed);
  }
}

}  // namespace

ContextTrade::ContextTrade(Emitter& emitter, const kernel::HeadLayout& heads)
    : emitter_(emitter), heads_(heads), ranks_(emitter.ranks(context_axis)) {}

kernel::HeadLayout ContextTrade::heads_of(int rank) const {
  const Range dealt = query_heads_of(rank);
  kernel::HeadLayout own = heads_;
  own.first_head += dealt.begin;
  own.heads = dealt.size();
  return own;
}

Extents ContextTrade::runs_of(int rank, Columns columns) const {
  const kernel::HeadLayout all =
      columns == Columns::three_by_query_head ? heads_.ungrouped() : heads_;
  const Range queries = query_heads_of(rank);
  const Range keys =
      Range{all.key_value_head(queries.begin), all.key_value_head(queries.end - 1) + 1}.shifted(
          all.heads);
  Extents runs = {queries, keys, keys.shifted(all.key_value_heads())};
  if (columns == Columns::queries) runs.resize(1);
  for (Range& run : runs) run = {run.begin * all.head_size, run.end * all.head_size};
  return runs;
}

Tensor ContextTrade::new_parts(Columns columns, DType type) const {
  Index most_tokens = 0;
  Index most_columns = 0;
  for (int rank = 0; rank < ranks_; ++rank) {
    most_tokens = std::max(most_tokens, tokens_of(rank));
    most_columns = std::max(most_columns, total_size(runs_of(rank, columns)));
  }
  return emitter_.temporary(ranks_, most_tokens * most_columns, type);
}

std::vector<Tensor> ContextTrade::trade(const Tensor& sent) const {
  const Tensor received = emitter_.like(sent);
  emitter_.run(context_axis, {Transfer::Kind::all_to_all, sent, received});
  std::vector<Tensor> parts;
  parts.reserve(ranks_);
  for (int rank = 0; rank < ranks_; ++rank) {
    parts.push_back((rank == emitter_.rank(context_axis) ? sent : received).slice_row(rank));
  }
  return parts;
}

Tensor ContextTrade::positions_in(const Tensor& whole_samples, int rank) const {
  const Range positions = emitter_.positions_of(rank);
  const Index width = whole_samples.columns;
  return whole_samples.reshaped(heads_.samples, heads_.queries * width)
      .slice_columns({positions.begin * width, positions.end * width});
}

Tensor ContextTrade::to_heads(const Tensor& x, Columns columns) const {
  if (ranks_ == 1) return x;
  const Tensor sent = new_parts(columns, x.type);
  for (int rank = 0; rank < ranks_; ++rank) {
    const Extents runs = runs_of(rank, columns);
    const Tensor part = shaped(sent.slice_row(rank), x.rows, total_size(runs));
    for_each_run(runs, [&](Range run, Range packed) {
      emitter_.run(kernel::Copy{x.slice_columns(run), part.slice_columns(packed)});
    });
  }
  const std::vector<Tensor> parts = trade(sent);
  const Tensor out =
      emitter_.temporary(Index{heads_.samples} * heads_.queries,
                         total_size(runs_of(emitter_.rank(context_axis), columns)), x.type);
  for (int rank = 0; rank < ranks_; ++rank) {
    const Tensor place = positions_in(out, rank);
    emitter_.run(kernel::Copy{shaped(parts[rank], place.rows, place.columns), place});
  }
  return out;
}

Tensor ContextTrade::to_tokens(const Tensor& x, Columns columns) const {
  if (ranks_ == 1) return x;
  const Tensor sent = new_parts(columns, x.type);
  Index terms = 0;
  for (int rank = 0; rank < ranks_; ++rank) {
    const Tensor place = positions_in(x, rank);
    emitter_.run(kernel::Copy{place, shaped(sent.slice_row(rank), place.rows, place.columns)});
    terms += total_size(runs_of(rank, columns));
  }
  const std::vector<Tensor> parts = trade(sent);
  const Index width = runs_of(ranks_ - 1, columns).back().end;
  const bool adds = terms > width;
  const Tensor sums =
      emitter_.temporary(emitter_.spec().tokens(), width, adds ? DType::f32 : x.type);
  if (adds) emitter_.run(kernel::Zero{sums});
  for (int rank = 0; rank < ranks_; ++rank) {
    const Extents runs = runs_of(rank, columns);
    const Tensor part = shaped(parts[rank], sums.rows, total_size(runs));
    for_each_run(runs, [&](Range run, Range packed) {
      emitter_.run(kernel::Copy{part.slice_columns(packed), sums.slice_columns(run), adds});
    });
  }
  if (sums.type == x.type) return sums;
  const Tensor out = emitter_.temporary(sums.rows, width, x.type);
  emitter_.run(kernel::Copy{sums, out});
  return out;
}

}  // namespace plait
