// The causal convolution and the delta rule: on whole samples, on documents that begin and end
// within chunks, and in decoding.

#include <algorithm>
#include <array>

#include "kernels/check/builder.h"

namespace plait::check {
namespace {

using namespace kernel;

constexpr int samples = 2;

struct Shape {
  const char* name;
  int length;
  bool has_documents = false;
  std::array<int, samples> first_positions = {};  // When decoding. -1: it has no token to take in.
  int padding = -1;  // When decoding: the rows at the second sample's end that it does not take in.

  bool decodes() const { return padding >= 0; }
  int rows() const { return samples * length; }
};

Sequences sequences_of(CaseBuilder& b, const Shape& shape) {
  Sequences sequences{samples, shape.length};
  if (shape.has_documents) {
    sequences.documents = b.contiguous(DType::i32, shape.rows(), 2, [&](Index r, Index side) {
      const std::array bounds = {0, 1, 3, r < shape.length ? 64 : 30, 69, shape.length};
      return std::ranges::upper_bound(bounds, r % shape.length)[side - 1];
    });
  }
  if (shape.decodes()) {
    sequences.positions = b.ids(shape.rows(), [&](Index r) {
      const Index first = shape.first_positions[r / shape.length];
      return first < 0 || r >= shape.rows() - shape.padding ? -1 : first + r % shape.length;
    });
  }
  return sequences;
}

void add_convolutions(CaseBuilder& b, const Shape& shape) {
  const int channels = b.width(37);
  const int width = b.storage() == Storage::dense ? 3 : 4;
  const auto input = [&] { return b.input(shape.rows(), channels); };
  b.add(shape.name, Convolve{sequences_of(b, shape), input(), b.gradient(channels, width),
                             b.output(shape.rows(), channels),
                             shape.decodes() ? b.input(samples * width, channels) : Tensor{}});
  if (shape.decodes()) return;
  const Sequences sequences = sequences_of(b, shape);
  const Index chunks = samples * sequences.chunks();
  b.add(shape.name,
        ConvolveBackward{
            sequences, input(), input(), b.gradient(channels, width),
            b.output(shape.rows(), channels),
            shape.has_documents ? b.matrix(DType::f32, chunks, channels * width) : Tensor{}});
}

struct HeadSizes {
  int key_heads;
  int value_heads;
  int key_size;
  int value_size;
};

// The first value head hardly decays, the second strongly, and so on in turn.
DeltaRule delta_rule_of(CaseBuilder& b, const Shape& shape, const HeadSizes& heads) {
  const auto log_decay = [&](Index, Index head) {
    return (b.draw() - 1) * (head % 2 == 0 ? 0.01 : 3);
  };
  const auto keys = [&] { return b.input(shape.rows(), heads.key_heads * heads.key_size, 1, 0.3); };
  DeltaRule rule{sequences_of(b, shape),
                 heads.key_heads,
                 {keys(), keys(), b.input(shape.rows(), heads.value_heads * heads.value_size),
                  b.matrix(DType::f32, shape.rows(), heads.value_heads, log_decay),
                  b.matrix(DType::f32, shape.rows(), heads.value_heads, b.uniform(0.5, 0.5))},
                 b.output(shape.rows(), heads.value_heads * heads.value_size)};
  const Index state_rows = Index{samples} * heads.value_heads * heads.key_size;
  if (shape.decodes()) {
    rule.states = b.gradient(state_rows, heads.value_size);
  } else {
    rule.chunk_states =
        b.matrix(DType::f32, rule.sequences.chunks() * state_rows, heads.value_size);
  }
  return rule;
}

void add_delta_rules(CaseBuilder& b, const Shape& shape, const HeadSizes& heads,
                     bool large = false) {
  b.add_rounding(shape.name, delta_rule_of(b, shape, heads)).large = large;
  if (shape.decodes()) return;
  DeltaRule rule = delta_rule_of(b, shape, heads);
  b.run_before(rule);
  rule.out = {};
  const auto like = [&](const Tensor& x) { return b.matrix(x.type, x.rows, x.columns); };
  const auto& [q, k, v, log_decay, beta] = rule.x;
  b.add_rounding(shape.name,
                 DeltaRuleBackward{rule,
                                   b.input(v.rows, v.columns),
                                   {like(q), like(k), like(v), like(log_decay), like(beta)}})
      .large = large;
}

}  // namespace

void add_recurrent_cases(CaseBuilder& b) {
  const HeadSizes heads = b.storage() == Storage::strided
                              ? HeadSizes{2, 2, 5, 7}
                              : HeadSizes{1, 2, b.width(19), b.width(35)};
  for (const Shape& shape :
       {Shape{"samples", 70}, Shape{"documents", 133, true},
        Shape{"prefill", 67, false, {0, 9}, 65}, Shape{"decoding", 1, false, {6, -1}, 0}}) {
    add_convolutions(b, shape);
    add_delta_rules(b, shape, heads);
  }
  if (b.storage() != Storage::round) return;
  add_delta_rules(b, {"heads_of_128", 150, true}, {1, 2, 128, 128}, /*large=*/true);
}

}  // namespace plait::check
