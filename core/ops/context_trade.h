#pragma once

#include <vector>

#include "core/graph/emitter.h"

namespace plait {

// Context ranks each have a run of every sample's positions, and all of the heads. Attention needs
// whole samples, so around it they trade tokens for heads, and back. With one such rank, all of
// this leaves tensors as they are.
class ContextTrade {
 public:
  // What a matrix has for each head, side by side in this order.
  enum class Columns {
    queries,
    queries_keys_and_values,
    three_by_query_head,  // As attention's gradients, where those go by query head.
  };

  // `heads` are the tensor rank's.
  ContextTrade(Emitter& emitter, const kernel::HeadLayout& heads);

  // Those that this rank attends with.
  kernel::HeadLayout own_heads() const { return heads_of(emitter_.rank(context_axis)); }

  // From this rank's tokens of all the heads, to all tokens of its own heads.
  Tensor to_heads(const Tensor& x, Columns columns) const;
  // The reverse. Where several ranks have a key-value head, their terms are added.
  Tensor to_tokens(const Tensor& x, Columns columns) const;

 private:
  Range query_heads_of(int rank) const {
    return Leaves{emitter_.node().context_grain}.deal(heads_.heads, ranks_, rank);
  }
  kernel::HeadLayout heads_of(int rank) const;
  // A rank's columns among those of all the heads.
  Extents runs_of(int rank, Columns columns) const;
  Index tokens_of(int rank) const { return heads_.samples * emitter_.positions_of(rank).size(); }

  // A row for each rank, with room for the largest part that any two ranks trade.
  Tensor new_parts(Columns columns, DType type) const;
  // What each other rank has for this one, after an all-to-all, and in its own place what it sent.
  std::vector<Tensor> trade(const Tensor& sent) const;
  // A rank's positions in a matrix of whole samples, with a row for each sample.
  Tensor positions_in(const Tensor& whole_samples, int rank) const;

  Emitter& emitter_;
  kernel::HeadLayout heads_;
  int ranks_;
};

}  // namespace plait
