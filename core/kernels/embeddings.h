#pragma once

#include "core/kernels/group.h"

namespace plait::kernel {

// out[r] = table[ids[r] - first_id], or zeros where the table does not hold that id. The table
// may be narrow, like a Matmul's `b`, and else has any type that `out` has too.
struct Embed {
  Tensor ids;
  Index first_id = 0;
  Tensor table;
  Tensor out;

  static constexpr std::string_view name = "embed";
  constexpr void list_operands(auto& list) { list.reads(ids, table).writes(out); }
};

struct EmbedBackward {
  Tensor ids;
  Index first_id = 0;
  Tensor out_gradient;
  Tensor table_gradient;
  bool accumulate = true;  // Otherwise the rows of ids that do not occur become zero.
  Index padding_id = -1;   // Tokens with this id add nothing.
  SumGrid grid;

  static constexpr std::string_view name = "embed_backward";
  constexpr void list_operands(auto& list) {
    list.reads(ids, out_gradient).sums(accumulate, table_gradient).updates(grid.out_of_range);
  }
};

// Turns the first `heads` heads of each row by its position, and copies all other features.
struct Rotate {
  Tensor frequencies;        // fp32 [1, pairs], contiguous: the radians for each position.
  bool interleaved = false;  // A pair is adjacent features, and not one from each half of them.
  float amplitude = 1;       // Multiplies each sine and cosine.
  int heads = 0;
  int head_size = 0;
  bool inverse = false;  // Turns the other way, which is the backward pass.
  Tensor x;
  Tensor positions;  // int32 [rows, 1], contiguous, like all ids.
  Tensor out;

  static constexpr std::string_view name = "rotate";
  constexpr void list_operands(auto& list) { list.reads(x, positions, frequencies).writes(out); }
};

using EmbeddingKernels = Group<Embed, EmbedBackward, Rotate>;

}  // namespace plait::kernel
