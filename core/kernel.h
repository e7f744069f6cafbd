#pragma once

// The whole of what a device computes. Each kernel is a plain description of one launch.
//
// Unless a kernel says otherwise:
//  - activations, their gradients and weights share one type, fp32 or bf16, and sums run in fp32;
//  - parameter gradients are fp32, and are added to while `accumulate` is set;
//  - other outputs are overwritten;
//  - any matrix may have a stride above its columns, and is aligned only to its element;
//  - no kernel is launched with zero rows, and outputs do not overlap inputs.

#include <cstdint>
#include <functional>
#include <string_view>
#include <tuple>
#include <variant>

#include "core/portable.h"
#include "core/tensor.h"
#include "plait/model.h"

namespace plait::kernel {

// A kernel that lists its `parts` has the effect of launching them in turn, but passes over memory
// only once.
template <class K>
concept Fused = requires { K::parts; };

// Calls `visit` on each part that is not left out.
template <Fused K, class Visit>
void for_each_part(K& fused, const Visit& visit) {
  const auto visit_if_present = [&](auto& part) {
    if constexpr (requires { part.out; }) {
      if (!part.out) return;
    }
    visit(part);
  };
  std::apply([&](auto... part) { (visit_if_present(fused.*part), ...); }, K::parts);
}

// Sets every byte of `out`, of any type, to zero.
struct Zero {
  Tensor out;
};

// Copies between equal types, or converts between fp32 and bf16.
struct Copy {
  Tensor x;
  Tensor out;
  bool accumulate = false;  // out += x, where `out` is fp32.
};

// out = op(a) op(b) + bias. `out` is fp32 or has the operands' type.
struct Matmul {
  Tensor a;
  bool transpose_a = false;
  Tensor b;
  bool transpose_b = false;  // Never together with `transpose_a`.
  Tensor bias;               // Optional.
  Tensor out;
  bool accumulate = false;  // out += the product. Never together with `bias`.
};

// out[0, c] += the sum of x[:, c]: a bias's gradient.
struct ColumnSum {
  Tensor x;
  Tensor out;
  bool accumulate = true;
};

// The gradients of a Linear's weight and bias. `bias.x` is `matmul.a`, which is transposed.
struct MatmulColumnSum {
  Matmul matmul;
  ColumnSum bias;
  static constexpr std::tuple parts = {&MatmulColumnSum::matmul, &MatmulColumnSum::bias};
};

// Which mask dropout draws; see core/random.h. Kept elements are scaled by 1 / (1 - probability).
struct DropoutMask {
  float probability = 0;  // 0: no dropout, and `origin` is left out.
  std::uint64_t site = 0;
  Tensor origin;  // Two int32: the step, and the micro-batch's first sample in the global batch.
};

// Where an activation lies in its whole micro-batch. Row r belongs to the sample
// origin[1] + (first_row + r) / sequence, at the position (first_row + r) % sequence.
struct TokenCoordinates {
  Index sequence = 1;
  Index first_row = 0;
  Index first_column = 0;
};

// out = residual + dropout(x + bias). Each part is optional.
struct Sum {
  Tensor x;
  Tensor bias;
  DropoutMask dropout;
  TokenCoordinates coordinates;
  Tensor residual;
  Tensor out;
};

struct Normalize {
  NormKind kind = NormKind::layer;
  float epsilon = 0;
  Tensor x;
  Tensor weight;
  Tensor bias;  // Optional.
  Tensor out;
  Tensor statistics;  // fp32 [rows, 2]: the mean (0 for RMS), and 1 / the deviation.
};

// `normalize.x` is `sum.out`.
struct SumNormalize {
  Sum sum;
  Normalize normalize;
  static constexpr std::tuple parts = {&SumNormalize::sum, &SumNormalize::normalize};
};

struct NormalizeBackward {
  NormKind kind = NormKind::layer;
  Tensor out_gradient;
  Tensor x;
  Tensor weight;
  Tensor statistics;
  Tensor residual_gradient;  // Optional: added into `x_gradient`.
  Tensor x_gradient;
  Tensor weight_gradient;  // Optional.
  Tensor bias_gradient;    // Optional.
  bool accumulate = true;
};

// Goes on from `normalize.x_gradient` through the dropout and the bias of the branch that was added
// before the norm.
struct SumNormalizeBackward {
  NormalizeBackward normalize;
  Sum dropout;     // Optional. It has neither bias nor residual.
  ColumnSum bias;  // Optional. Of `dropout.out` if there is one.
  static constexpr std::tuple parts = {&SumNormalizeBackward::normalize,
                                       &SumNormalizeBackward::dropout, &SumNormalizeBackward::bias};
};

// out = f(x). If gated, x's columns are [gate | value] and out = f(gate) * value.
struct Activate {
  Activation function = Activation::gelu_tanh;
  bool gated = false;
  Tensor x;
  Tensor out;
};

// `activate.x` is `matmul.out`. The activation is never gated.
struct MatmulActivate {
  Matmul matmul;
  Activate activate;
  static constexpr std::tuple parts = {&MatmulActivate::matmul, &MatmulActivate::activate};
};

struct ActivateBackward {
  Activation function = Activation::gelu_tanh;
  bool gated = false;
  Tensor out_gradient;  // May be the first columns of `x_gradient`.
  Tensor x;
  Tensor x_gradient;
};

// `matmul.out` is `activate.out_gradient`, and the first columns of `activate.x_gradient`.
struct MatmulActivateBackward {
  Matmul matmul;  // It has no bias, and does not accumulate.
  ActivateBackward activate;
  static constexpr std::tuple parts = {&MatmulActivateBackward::matmul,
                                       &MatmulActivateBackward::activate};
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
};

// out[r] = table[ids[r] - first_id], or zeros where the table does not hold that id.
struct Embed {
  Tensor ids;
  Index first_id = 0;
  Tensor table;
  Tensor out;
};

struct EmbedBackward {
  Tensor ids;
  Index first_id = 0;
  Tensor out_gradient;
  Tensor table_gradient;
  bool accumulate = true;  // Otherwise the rows of ids that do not occur become zero.
};

// The heads that one rank attends with. Queries are [samples * queries, heads * head_size], keys
// and values [samples * keys, key_value_heads * head_size], and scores
// [samples * heads * queries, keys], contiguous.
struct HeadLayout {
  int samples = 0;
  int queries = 0;  // Per sample.
  int keys = 0;     // Per sample: the sequence, or a cache's capacity.
  int heads = 0;
  int head_size = 0;
  int first_head = 0;  // The global index of the first query head.
  int group = 1;       // Query heads per key-value head in the whole model.

  // Local groups are unequal where a rank's first or last key-value head is shared with another.
  PLAIT_PORTABLE int key_value_head(int head) const {
    return (first_head + head) / group - first_head / group;
  }
  PLAIT_PORTABLE int key_value_heads() const { return key_value_head(heads - 1) + 1; }
};

// A query at position p sees the keys in (p - window, p], or all up to p if `window` is 0.
// Unseen keys and values are finite.
struct Visibility {
  Tensor positions;  // int32 [samples * queries, 1], when decoding. If left out, query i is at i.
  int window = 0;
};

// How scores become weights: dropout(softmax(scale * scores + mask)).
struct SoftmaxOptions {
  float scale = 1;
  Visibility visibility;
  // Optional, from BuildMask for the same visibility: added to every score, and nothing is skipped.
  // Query i of sample s reads the row (s * queries + i) % explicit_mask.rows.
  Tensor explicit_mask;
  bool fast_exponential = false;  // Allows a relative error of 2e-4 in each exponential.
  DropoutMask dropout;            // Never while decoding.
  int first_dropout_head = 0;     // Local head h draws the mask of this head + h.
  bool any_generator = false;     // A library may draw its own mask from the site and origin.
  // Optional, from DrawDropout: flash attention may read its mask here instead of drawing it again.
  Tensor drawn_dropout;
};

// The 16 x 16 tiles of one head's scores that hold any seen key, numbered row by row.
struct SeenTiles {
  static constexpr int side = 16;
  static constexpr int bytes_each = side * side / 8;

  int rows = 0;
  int band = 0;  // The most in one row. Each row ends on the diagonal.

  static SeenTiles of(int queries, int window) {
    const auto rows = static_cast<int>(divide_up(queries, side));
    return {rows, window == 0 ? rows : std::min<int>(rows, divide_up(window - 1, side) + 1)};
  }

  PLAIT_PORTABLE int first_column(int row) const { return row < band ? 0 : row + 1 - band; }
  PLAIT_PORTABLE bool has(int row, int column) const {
    return row < rows && first_column(row) <= column && column <= row;
  }
  PLAIT_PORTABLE Index number(int row, int column) const {
    const Index short_rows = row < band ? row : band;
    return short_rows * (short_rows + 1) / 2 + (row - short_rows) * band + column -
           first_column(row);
  }
  PLAIT_PORTABLE Index count() const { return number(rows, first_column(rows)); }
};

// Draws attention's dropout mask ahead of its uses, at one bit for each score. A head's row of
// `out` has its SeenTiles, and a tile has a byte for each lane of core/random.h, in which bit i
// says whether slot i is kept.
struct DrawDropout {
  HeadLayout layout;
  SoftmaxOptions softmax_options;  // Only its window and dropout matter.
  Tensor out;  // int32 [samples * heads, 8 * tiles], contiguous and aligned to 16 bytes.

  SeenTiles tiles() const {
    return SeenTiles::of(layout.queries, softmax_options.visibility.window);
  }
};

// Tiled attention with an online softmax, which never stores the scores.
struct FlashAttention {
  HeadLayout layout;
  SoftmaxOptions softmax_options;
  Tensor q, k, v;
  Tensor out;
  Tensor log_sum_exp;  // fp32 [samples * heads, queries], contiguous, natural logarithm.
};

struct FlashAttentionBackward {
  FlashAttention forward;  // Its outputs are read here.
  Tensor out_gradient;
  Tensor q_gradient, k_gradient, v_gradient;
};

// The matrix products of textbook attention, for every sample and head. Each form computes one of
// the three tensors from the other two; the backward pass uses them with gradients in these roles.
struct HeadProduct {
  enum class Into {
    scores,     // scores = per_query per_keyᵀ, in fp32
    per_query,  // per_query = scores per_key
    per_key,    // per_key = scoresᵀ per_query, summed over the query heads that share it
  };
  Into into = Into::scores;
  HeadLayout layout;
  Tensor per_query;
  Tensor per_key;
  Tensor scores;
};

struct Softmax {
  HeadLayout layout;
  SoftmaxOptions softmax_options;
  Tensor scores;         // fp32.
  Tensor probabilities;  // Before dropout, and zero where a key is unseen.
  Tensor dropped;        // After dropout. Left out if there is none.
};

struct SoftmaxBackward {
  HeadLayout layout;
  SoftmaxOptions softmax_options;  // Only its scale and dropout matter.
  Tensor probabilities;
  Tensor dropped_gradient;  // fp32.
  Tensor score_gradient;
};

// out[r, key] is 0 where query r sees the key, and -infinity elsewhere. fp32.
struct BuildMask {
  Visibility visibility;
  Tensor out;
};

// cache[s * capacity + positions[r]] = x[r], for each row r of each sample s.
struct StoreCache {
  int samples = 0;
  Tensor x;
  Tensor positions;
  Tensor cache;
};

// What the loss needs to know of one rank's logits, whose first column is the id `first_id`.
struct LossStatistics {
  Tensor logits;
  Tensor targets;  // int32 [rows, 1].
  Index first_id = 0;
  // fp32 [rows, 3], contiguous: the largest logit m, the sum of exp(logit - m), and the target's
  // logit, or 0 if another rank holds it.
  Tensor statistics;
};

// Cross-entropy over a vocabulary that may be spread over ranks.
struct Loss {
  Tensor logits;
  Tensor targets;
  Index first_id = 0;
  // Every rank's LossStatistics, one after another: [ranks * rows, 3]. Left out if `logits` has the
  // whole vocabulary.
  Tensor statistics;
  Tensor weights;   // fp32 [rows, 1].
  Tensor total;     // One fp64, += the sum of weight * cross-entropy.
  Tensor gradient;  // Optional: weight * (softmax - one-hot). May be `logits` itself.
};

// total += the sum of the squares of x, a single fp32 row. `total` is one fp64.
struct SquareSum {
  Tensor x;
  Tensor total;
};

// PyTorch's AdamW on single fp32 rows, after scaling the gradient by
// min(1, clip_norm / (norm + 1e-6)). Does nothing if the norm is not finite. An element's result
// never depends on its place in the row, so that copies of a weight stay bit-equal.
struct AdamW {
  double beta1 = 0;
  double beta2 = 0;
  float epsilon = 0;
  float weight_decay = 0;
  float clip_norm = 0;  // 0: no clipping.
  Tensor rates;         // Three fp32: the learning rate, 1 - beta1^t and 1 - beta2^t.
  Tensor squared_norm;  // One fp64.
  Tensor gradient;
  Tensor weight;
  Tensor first_moment;
  Tensor second_moment;
  Tensor rounded_weight;  // Optional: the new weight in bf16.
};

}  // namespace plait::kernel

namespace plait {

using Kernel =
    std::variant<kernel::Zero, kernel::Copy, kernel::Matmul, kernel::ColumnSum,
                 kernel::MatmulColumnSum, kernel::Sum, kernel::Normalize, kernel::SumNormalize,
                 kernel::NormalizeBackward, kernel::SumNormalizeBackward, kernel::Activate,
                 kernel::MatmulActivate, kernel::ActivateBackward, kernel::MatmulActivateBackward,
                 kernel::Rotate, kernel::Embed, kernel::EmbedBackward, kernel::DrawDropout,
                 kernel::FlashAttention, kernel::FlashAttentionBackward, kernel::HeadProduct,
                 kernel::Softmax, kernel::SoftmaxBackward, kernel::BuildMask, kernel::StoreCache,
                 kernel::LossStatistics, kernel::Loss, kernel::SquareSum, kernel::AdamW>;

// `update` both reads and writes.
enum class Access { read, write, update };

// Calls `visit` on each operand that is not left out.
void for_each_tensor(Kernel& kernel, const std::function<void(Tensor&, Access)>& visit);
void for_each_tensor(const Kernel& kernel, const std::function<void(const Tensor&, Access)>& visit);

// Makes the kernel overwrite all that it would `accumulate` into.
void stop_accumulating(Kernel& kernel);

std::string_view name_of(const Kernel& kernel);

// The Matmul that the kernel is, or has as a part. Null if there is none.
const kernel::Matmul* matmul_in(const Kernel& kernel);

// The floating-point operations in the kernel's matrix products, less those that it skips.
double executed_flops(const Kernel& kernel);

}  // namespace plait
