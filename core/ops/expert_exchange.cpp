#include "core/ops/expert_exchange.h"

#include <algorithm>
#include <cmath>

namespace plait {

using Kind = Transfer::Kind;

double share_that_chooses(Index own, Index experts, Index per_token) {
  double none = 1;
  for (Index choice = 0; choice < per_token; ++choice) {
    none *= std::max(0.0, static_cast<double>(experts - own - choice) / (experts - choice));
  }
  return 1 - none;
}

ExpertExchange::ExpertExchange(Emitter& emitter, int weight)
    : emitter_(emitter),
      experts_(emitter.parameter(weight).experts),
      per_token_(emitter.parameter(weight).active_experts),
      ranks_(emitter.info(weight).is_expert_parallel() ? emitter.ranks(expert_axis) : 1),
      samples_(emitter.spec().samples),
      own_length_(emitter.spec().positions().size()),
      length_(own_length_),
      dispatch_(emitter.spec().dispatch) {
  for (int rank = 0; ranks_ > 1 && rank < emitter.ranks(context_axis); ++rank) {
    length_ = std::max(length_, emitter.positions_of(rank).size());
  }
  // gather_once needs experts that the tensor ranks shard, whose results are partial sums anyway,
  // and tokens that divide evenly among those ranks.
  const bool can_gather_once = emitter.ranks() > 1 && padded_tokens() % emitter.ranks() == 0 &&
                               !emitter.input_placement(weight).extents.empty();
  if (dispatch_ == Dispatch::gather_once && !can_gather_once) dispatch_ = Dispatch::gather;
}

Tensor ExpertExchange::dispatch_gates(const Tensor& gates) {
  if (ranks_ == 1 || dispatch_ != Dispatch::all_to_all) return dispatch(gates);
  const Tensor own = padded(gates, /*repeatable=*/false);
  route_to_ranks(own);
  const Tensor all = emitter_.zeros(Tensor::at(nullptr, gates.type, tokens(), gates.columns));
  send(own, all, /*repeatable=*/false);
  return all;
}

Tensor ExpertExchange::dispatch(const Tensor& x, bool repeatable) const {
  if (ranks_ == 1) return x;
  const Tensor all = emitter_.temporary(tokens(), x.columns, x.type);
  send(padded(x, repeatable), all, repeatable);
  return all;
}

Tensor ExpertExchange::combine(const Tensor& terms) const {
  if (ranks_ == 1) return terms;
  const Tensor sums = emitter_.temporary(padded_tokens(), terms.columns, terms.type);
  sum(terms, sums);
  if (own_length_ == length_) return sums;
  const Tensor own = emitter_.temporary(samples_ * own_length_, terms.columns, terms.type);
  emitter_.run(kernel::Copy{own_places(sums), own.reshaped(samples_, own_length_ * own.columns)});
  return own;
}

Tensor ExpertExchange::padded(const Tensor& x, bool repeatable) const {
  if (own_length_ == length_) return x;
  const Tensor out = emitter_.temporary(padded_tokens(), x.columns, x.type);
  emitter_.run(kernel::Zero{out}).repeatable = repeatable;
  emitter_.run(kernel::Copy{x.reshaped(samples_, own_length_ * x.columns), own_places(out)})
      .repeatable = repeatable;
  return out;
}

// This rank's tokens in a matrix of padded samples, as [samples, own length * features].
Tensor ExpertExchange::own_places(const Tensor& padded) const {
  return padded.reshaped(samples_, length_ * padded.columns)
      .slice_columns({0, own_length_ * padded.columns});
}

Tensor ExpertExchange::tensor_ranks_share(const Tensor& padded) const {
  return padded.slice_rows(shard_of(padded.rows, emitter_.ranks(), emitter_.rank()));
}

// Where no sum has leaves, one message takes all of a rank's tokens for another.
Leaves ExpertExchange::leaves_of_runs() const {
  return emitter_.summation().has_leaves() ? token_leaves() : Leaves{padded_tokens()};
}

void ExpertExchange::route_to_ranks(const Tensor& gates) {
  // A rank's gate is the sum of its experts'. The first ranks may have one expert more.
  const Tensor by_rank = emitter_.temporary(gates.rows, ranks_, DType::f32);
  for (const Range alike : {Range{0, experts_ % ranks_}, Range{experts_ % ranks_, ranks_}}) {
    if (alike.empty()) continue;
    const Range experts = {shard_of(experts_, ranks_, alike.begin).begin,
                           shard_of(experts_, ranks_, alike.end - 1).end};
    emitter_.run(kernel::SumHeads{1, gates.slice_columns(experts), by_rank.slice_columns(alike)});
  }

  const Index leaves = leaves_of_runs().count(gates.rows);
  const Index most_per_token = std::min<Index>(per_token_, ranks_);
  const double expected =
      gates.rows * share_that_chooses(divide_up(experts_, ranks_), experts_, per_token_);
  to_ranks_ = {
      .experts = ranks_,
      .offsets = emitter_.temporary(1, ranks_ * leaves + 1, DType::i32),
      .choices = emitter_.temporary(gates.rows * most_per_token, 2, DType::i32),
      .of_tokens = emitter_.temporary(gates.rows, most_per_token, DType::i32),
      .expected = std::min<Index>(std::ceil(ranks_ * expected), gates.rows * most_per_token)};
  emitter_.run(kernel::RouteTokens{by_rank, leaves_of_runs(), to_ranks_});

  runs_ = {emitter_.temporary(ranks_, 2 * leaves, DType::i32),
           emitter_.temporary(ranks_, 2 * leaves, DType::i32), expected};
  // A run ends where the next begins.
  for (const Index side : {0, 1}) {
    const Tensor bounds = to_ranks_.offsets.slice_columns(Range{0, ranks_ * leaves}.shifted(side));
    emitter_.run(kernel::Copy{bounds.reshaped(ranks_, leaves),
                              runs_.own.slice_columns(Range{0, leaves}.shifted(side * leaves))});
  }
  emitter_.run(expert_axis, {Kind::all_to_all, runs_.own, runs_.of_peers});
}

void ExpertExchange::send(const Tensor& own, const Tensor& all, bool repeatable) const {
  const auto run = [&](const auto&... work) { emitter_.run(work...).repeatable = repeatable; };
  switch (dispatch_) {
    case Dispatch::gather: return run(expert_axis, Transfer{Kind::all_gather, own, all});
    case Dispatch::gather_once:
      return run(expert_tensor_group, Transfer{Kind::all_gather, tensor_ranks_share(own), all});
    case Dispatch::all_to_all:
      const Tensor packed = emitter_.temporary(to_ranks_.choices.rows, own.columns, own.type);
      run(kernel::GatherRouted{to_ranks_, own, packed});
      run(expert_axis, Transfer{.kind = Kind::dispatch,
                                .input = packed,
                                .output = all,
                                .leaves = leaves_of_runs(),
                                .runs = runs_});
  }
}

void ExpertExchange::sum(const Tensor& terms, const Tensor& own) const {
  if (dispatch_ == Dispatch::gather) {
    emitter_.run(expert_axis, {Kind::reduce_scatter, terms, own});
  } else if (dispatch_ == Dispatch::gather_once) {
    emitter_.run(kernel::Zero{own});
    emitter_.run(expert_tensor_group, {Kind::reduce_scatter, terms, tensor_ranks_share(own)});
  } else {
    const Tensor packed = emitter_.temporary(to_ranks_.choices.rows, own.columns, own.type);
    emitter_.run(expert_axis, {.kind = Kind::combine,
                               .input = terms,
                               .output = packed,
                               .leaves = leaves_of_runs(),
                               .runs = runs_});
    emitter_.run(kernel::CombineRouted{to_ranks_, packed, own});
  }
}

}  // namespace plait
