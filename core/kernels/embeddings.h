#pragma once

#include "core/kernels/group.h"
#include "plait/model.h"

namespace plait::kernel {

// out[r] = table[ids[r] - first_id], or zeros where the table does not hold that id.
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

  static constexpr std::string_view name = "embed_backward";
  constexpr void list_operands(auto& list) {
    list.reads(ids, out_gradient).sums(accumulate, table_gradient);
  }
};

// Turns the first `heads` heads of each row by its position, and copies all other features.
struct Rotate {
  Rotary rotary;
  int heads = 0;
  int head_size = 0;
  bool inverse = false;  // Turns the other way, which is the backward pass.
  Tensor x;
  Tensor positions;  // int32 [rows, 1], contiguous, like all ids.
  Tensor out;

  static constexpr std::string_view name = "rotate";
  constexpr void list_operands(auto& list) { list.reads(x, positions).writes(out); }
};

using EmbeddingKernels = Group<Embed, EmbedBackward, Rotate>;

}  // namespace plait::kernel
