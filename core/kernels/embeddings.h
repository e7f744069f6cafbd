#pragma once

#include "core/kernels/group.h"
#include "core/kernels/norms.h"

namespace plait::kernel {

// out[r] = table[ids[r] - first_id], or zeros where the table does not hold that id. The table
// may be in 16 bits, like a Matmul's `b`, and else has any type that `out` has too.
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

// The rotary embedding's table for some tokens, which all heads and blocks share. All is fp32.
struct TabulateAngles {
  Tensor positions;     // int32 [rows, 1], contiguous, like all ids.
  Tensor frequencies;   // [1, pairs], contiguous: the radians for each position.
  float amplitude = 1;  // Multiplies each sine and cosine.
  Tensor out;           // [rows, 2 * pairs]: the cosines, and then the sines.

  static constexpr std::string_view name = "tabulate_angles";
  constexpr void list_operands(auto& list) { list.reads(positions, frequencies).writes(out); }
};

// Turns the first features of each head, in pairs, and copies the head's others.
struct Rotate {
  Tensor angles;             // From TabulateAngles.
  bool interleaved = false;  // A pair is adjacent features, and not one from each half of them.
  int head_size = 0;
  bool inverse = false;  // Turns the other way, which is the backward pass.
  Tensor x;
  Tensor out;  // May be `x`.

  static constexpr std::string_view name = "rotate";
  constexpr void list_operands(auto& list) { list.reads(x, angles).writes(out); }

  Index pairs() const { return angles.columns / 2; }
};

// QK-norm and the rotary embedding. The norms' outputs lie side by side, and are what `rotate`
// turns in place.
struct NormalizeRotate {
  Normalize queries;
  Normalize keys;
  Rotate rotate;

  static constexpr std::string_view name = "normalize_rotate";
  static constexpr std::tuple parts = {&NormalizeRotate::queries, &NormalizeRotate::keys,
                                       &NormalizeRotate::rotate};
};

// The norms share `rotate.out`, and work in place there. They have no residual, and either both
// have a grid or neither has.
struct NormalizeRotateBackward {
  Rotate rotate;
  NormalizeBackward queries;
  NormalizeBackward keys;

  static constexpr std::string_view name = "normalize_rotate_backward";
  static constexpr std::tuple parts = {&NormalizeRotateBackward::rotate,
                                       &NormalizeRotateBackward::queries,
                                       &NormalizeRotateBackward::keys};
};

using EmbeddingKernels =
    Group<Embed, EmbedBackward, TabulateAngles, Rotate, NormalizeRotate, NormalizeRotateBackward>;

}  // namespace plait::kernel
