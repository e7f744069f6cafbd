#pragma once

// The kernels that mix a token with those before it through a state of a fixed size.

#include <algorithm>
#include <cstdint>

#include "core/kernels/group.h"

namespace plait::kernel {

// How the rows of a kernel's matrices are divided into samples and documents.
struct Sequences {
  Index samples = 1;
  Index length = 1;  // Of each sample.
  Tensor documents;  // Optional, as in Visibility.
  // int32 [rows, 1], contiguous, only when decoding. A sample's rows have consecutive positions,
  // and after those -1: such a token leaves the state as it is, and its result is of no use.
  Tensor positions;

  // Work is done, and sums over tokens are cut, in chunks of so many of a sample's tokens.
  static constexpr Index chunk_size = 64;

  constexpr void list_operands(auto& list) { list.reads(documents, positions); }

  PLAIT_PORTABLE Index chunks() const { return divide_up(length, chunk_size); }
  // The rows of a chunk. Chunks are counted through all samples.
  PLAIT_PORTABLE Range rows_of(Index chunk) const {
    return intersect(Range{0, chunk_size}.shifted(chunk % chunks() * chunk_size), Range{0, length})
        .shifted(chunk / chunks() * length);
  }
  // How many tokens of its document come before a row's. Only the device may call it.
  PLAIT_PORTABLE Index position_of(Index row) const {
    if (positions.rows > 0) return positions.data<std::int32_t>()[row];
    if (documents.rows == 0) return row % length;
    return row % length - documents.data<std::int32_t>()[2 * row];
  }
};

// out[t, c] = the sum over `lag` of weight[c, width - 1 - lag] * x[t - lag, c], as far back as the
// document goes.
struct Convolve {
  Sequences sequences;
  Tensor x;
  Tensor weight;  // fp32 [channels, width].
  Tensor out;
  // [samples * width, channels], only when decoding: the latest rows of x from earlier launches.
  // Position p lies in its sample's row p % width.
  Tensor history;

  static constexpr std::string_view name = "convolve";
  constexpr void list_operands(auto& list) {
    sequences.list_operands(list.reads(x, weight).writes(out).updates(history));
  }

  // For the device: the lags that a row has, and where the history has a position of its sample.
  PLAIT_PORTABLE Index lags_of(Index row) const {
    const Index lags = sequences.position_of(row) + 1;
    return lags < weight.columns ? lags : weight.columns;
  }
  PLAIT_PORTABLE Index history_row(Index row, Index lag = 0) const {
    const Index width = weight.columns;
    return row / sequences.length * width + (sequences.position_of(row) - lag) % width;
  }
  // Whether the row is among the last `width` that its sample takes in.
  PLAIT_PORTABLE bool is_remembered(Index row) const {
    const Index width = weight.columns;
    return sequences.position_of(row) >= 0 && (row % sequences.length + width >= sequences.length ||
                                               sequences.position_of(row + width) < 0);
  }
};

struct ConvolveBackward {
  Sequences sequences;
  Tensor out_gradient;
  Tensor x;
  Tensor weight;
  Tensor x_gradient;
  // Optional. fp32 [samples * chunks, channels * width]: the terms of the weight's gradient
  // that each chunk's rows of x give.
  Tensor weight_terms;

  static constexpr std::string_view name = "convolve_backward";
  constexpr void list_operands(auto& list) {
    sequences.list_operands(list.reads(out_gradient, x, weight).writes(x_gradient, weight_terms));
  }

  // For the device: whether the row so much later is of the same document.
  PLAIT_PORTABLE bool reaches(Index row, Index lag) const {
    return row % sequences.length + lag < sequences.length &&
           sequences.position_of(row + lag) >= lag;
  }
};

// The operands of a GatedDeltaRule, or their gradients.
struct DeltaOperands {
  Tensor q;          // [rows, key_heads * key_size].
  Tensor k;          // The same.
  Tensor v;          // [rows, value_heads * value_size].
  Tensor log_decay;  // fp32 [rows, value_heads].
  Tensor beta;       // The same.
};

// As a GatedDeltaRule describes. Queries and keys are divided by sqrt(their squares' sum +
// epsilon).
struct DeltaRule {
  Sequences sequences;
  Index key_heads = 1;
  DeltaOperands x;
  Tensor out;
  // Both are optional, fp32, and have the value heads' matrices [key_size, value_size] one below
  // the other: for each chunk as they are before it, and for each sample between decoding passes.
  Tensor chunk_states;
  Tensor states;

  static constexpr float epsilon = 1e-6F;
  static constexpr std::string_view name = "delta_rule";
  constexpr void list_operands(auto& list) {
    list.reads(x.q, x.k, x.v, x.log_decay, x.beta).writes(out, chunk_states).updates(states);
    sequences.list_operands(list);
  }

  PLAIT_PORTABLE Index value_heads() const { return x.beta.columns; }
  PLAIT_PORTABLE Index group() const { return value_heads() / key_heads; }
  PLAIT_PORTABLE Index key_size() const { return x.k.columns / key_heads; }
  PLAIT_PORTABLE Index value_size() const { return x.v.columns / value_heads(); }
  // Enough floats for what one key head of one sample works in, in either pass, if each row of
  // its matrices is padded by at most 32.
  Index workspace() const {
    const Index row = std::max({key_size(), value_size(), Sequences::chunk_size}) + 32;
    return row * (26 * Sequences::chunk_size + (2 * group() + 1) * key_size() + value_size());
  }
  double flops() const {
    return 4.0 * Sequences::chunk_size * (x.k.size() + x.v.size()) + 6.0 * key_size() * x.v.size();
  }
};

struct DeltaRuleBackward {
  DeltaRule forward;  // It has `chunk_states`, but neither `out` nor `states`.
  Tensor out_gradient;
  DeltaOperands gradients;

  static constexpr std::string_view name = "delta_rule_backward";
  constexpr void list_operands(auto& list) {
    DeltaOperands& x = forward.x;
    list.reads(x.q, x.k, x.v, x.log_decay, x.beta, out_gradient);
    forward.sequences.list_operands(list.reads(forward.out, forward.chunk_states, forward.states));
    list.writes(gradients.q, gradients.k, gradients.v, gradients.log_decay, gradients.beta);
  }
  double flops() const { return 3 * forward.flops(); }
};

using RecurrentKernels = Group<Convolve, ConvolveBackward, DeltaRule, DeltaRuleBackward>;

}  // namespace plait::kernel
