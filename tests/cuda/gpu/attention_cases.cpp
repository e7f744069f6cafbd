#include "tests/cuda/gpu/attention_cases.h"

#include <cmath>
#include <set>

#include <gtest/gtest.h>

#include "core/random.h"
#include "kernels/check/builder.h"
#include "kernels/reference/elements.h"
#include "tests/cuda/gpu/workbench.h"

namespace plait::testing {
namespace {

constexpr Index long_head_size = 64;

// With zero scores and one-hot values, a head's output is its dropped weights. With one-hot output
// gradients, the values' gradient is the transpose of their sum over the group.
class MaskProbe {
 public:
  static constexpr float probability = 0.25;

  MaskProbe(Device& device, const kernel::HeadLayout& layout, int step)
      : layout_(layout), bench_(device) {
    const int heads = layout.heads, shared = layout.key_value_heads();
    const Tensor origin =
        bench_.uploaded(DType::i32, 1, 2, [&](Index, Index c) { return c == 0 ? step : 0; });
    const kernel::FlashAttention forward = {
        layout,
        {.dropout = {probability, /*site=*/99, origin}, .any_generator = true},
        one_hot(heads, 0),
        one_hot(shared, 0),
        one_hot(shared, 1),
        one_hot(heads, 0),
        bench_.filled(Index{layout.samples} * heads, layout.queries, [](Index) { return NAN; })};
    const kernel::FlashAttentionBackward backward = {forward, one_hot(heads, 1), one_hot(heads, 0),
                                                     one_hot(shared, 0), one_hot(shared, 0)};
    bench_.run(forward);
    bench_.run(backward);
    out_ = bench_.read(forward.out);
    v_gradient_ = bench_.read(backward.v_gradient);
  }

  float forward_weight(int sample, int head, int query, int key) const {
    return out_[((sample * layout_.queries + query) * layout_.heads + head) * layout_.head_size +
                key];
  }
  float backward_weight(int sample, int key_head, int query, int key) const {
    const int row = sample * layout_.keys + key;
    return v_gradient_[(row * layout_.key_value_heads() + key_head) * layout_.head_size + query];
  }

 private:
  Tensor one_hot(Index heads, double value) {
    return bench_.uploaded(DType::bf16, Index{layout_.samples} * layout_.queries,
                           heads * layout_.head_size, [&](Index row, Index column) {
                             return row % layout_.queries == column % layout_.head_size ? value : 0;
                           });
  }

  kernel::HeadLayout layout_;
  Workbench bench_;
  std::vector<float> out_, v_gradient_;
};

// The masks of the heads that share `key_head`, after checking them against the backward pass.
std::vector<std::vector<bool>> masks_of(const MaskProbe& probe, const kernel::HeadLayout& layout,
                                        int sample, int key_head) {
  std::vector<std::vector<bool>> masks(layout.group);
  int wrong = 0;
  for (int query = 0; query < layout.queries; ++query) {
    // Weights are counted in units of one that is kept, which bf16 rounds by a few 256ths at most.
    const double unit = 1.0 / (query + 1) / (1 - MaskProbe::probability);
    const auto is_near = [&](double weight, int kept) {
      return std::abs(weight / unit - kept) <= 0.02 * kept;
    };
    for (int key = 0; key <= query; ++key) {
      int kept = 0;
      for (int member = 0; member < layout.group; ++member) {
        const float weight =
            probe.forward_weight(sample, key_head * layout.group + member, query, key);
        masks[member].push_back(weight != 0);
        kept += weight != 0 ? 1 : 0;
        if (weight != 0 && !is_near(weight, 1)) ++wrong;
      }
      if (!is_near(probe.backward_weight(sample, key_head, query, key), kept)) ++wrong;
    }
  }
  EXPECT_EQ(wrong, 0) << "in sample " << sample << " and key-value head " << key_head;
  return masks;
}

}  // namespace

std::vector<KernelCase> packed_attention_cases(const char* name, const kernel::HeadLayout& layout,
                                               const kernel::Visibility& visibility,
                                               float dropout) {
  std::vector<KernelCase> cases;
  check::CaseBuilder b(cases, DType::bf16, check::Storage::dense, /*seed=*/0);
  const Index rows = Index{layout.samples} * layout.queries;
  const Index q_end = Index{layout.heads} * layout.head_size;
  const Index k_end = q_end + Index{layout.key_value_heads()} * layout.head_size;
  const Range q = {0, q_end}, k = {q_end, k_end}, v = k.shifted(k.size());
  const auto forward = [&] {
    const Tensor x = b.input(rows, v.end, 2);
    return kernel::FlashAttention{
        layout,
        {.scale = 0.1F,
         .visibility = visibility,
         .dropout = dropout > 0 ? b.dropout(dropout) : kernel::DropoutMask{}},
        x.slice_columns(q),
        x.slice_columns(k),
        x.slice_columns(v),
        b.output(rows, q.end),
        b.contiguous(DType::f32, Index{layout.samples} * layout.heads, layout.queries)};
  };
  b.add_rounding(name, forward());
  const kernel::FlashAttention before = forward();
  b.run_before(before);
  const Tensor dx = b.output(rows, v.end);
  b.add_rounding(name,
                 kernel::FlashAttentionBackward{before, b.input(rows, q.end), dx.slice_columns(q),
                                                dx.slice_columns(k), dx.slice_columns(v)});
  return cases;
}

void expect_sound_dropout(Device& device, const kernel::HeadLayout& layout) {
  std::set<std::vector<bool>> distinct;
  double kept = 0, weights = 0;
  for (const int step : {1, 2}) {
    const MaskProbe probe(device, layout, step);
    for (int sample = 0; sample < layout.samples; ++sample) {
      for (int key_head = 0; key_head < layout.key_value_heads(); ++key_head) {
        for (const std::vector<bool>& mask : masks_of(probe, layout, sample, key_head)) {
          kept += std::ranges::count(mask, true);
          weights += mask.size();
          distinct.insert(mask);
        }
      }
    }
  }
  EXPECT_EQ(distinct.size(), 2 * layout.samples * layout.heads);
  constexpr double p = MaskProbe::probability;
  EXPECT_NEAR(kept / weights, 1 - p, 5 * std::sqrt(p * (1 - p) / weights));
}

std::vector<float> attention_gradients(Device& device, int tokens) {
  constexpr Index size = long_head_size;
  Workbench bench(device);
  const auto random = [&](Index heads, int stream) {
    return bench.uploaded(DType::bf16, tokens, heads * size, [&](Index row, Index column) {
      return static_cast<double>(mix(mix(stream, row), column)) * 0x1p-63 - 1;
    });
  };
  const Tensor x = random(4, 1), dx = random(4, 2);
  const Range q = {0, 2 * size}, k = {q.end, q.end + size}, v = k.shifted(size);
  const kernel::FlashAttention forward = {{1, tokens, tokens, 2, size, 0, /*group=*/2},
                                          {.scale = 1},
                                          x.slice_columns(q),
                                          x.slice_columns(k),
                                          x.slice_columns(v),
                                          random(2, 3),
                                          bench.filled(2, tokens, [](Index) { return NAN; })};
  bench.run(forward);
  bench.run(kernel::FlashAttentionBackward{forward, random(2, 4), dx.slice_columns(q),
                                           dx.slice_columns(k), dx.slice_columns(v)});
  return bench.read(dx);
}

// Each head of each 128 tokens on its own, because the late keys' gradients are far smaller than
// the rest. The two results differ by a few roundings to bf16, of 2^-9 each.
void expect_same_gradients(const std::vector<float>& got, const std::vector<float>& wanted) {
  constexpr Index width = 4 * long_head_size, tokens = 128;
  ASSERT_EQ(got.size(), wanted.size());
  for (Index first = 0; first < std::ssize(got) / width; first += tokens) {
    for (Index head = 0; head < 4; ++head) {
      double error = 0, norm = 0;
      for (Index i = 0; i < tokens * long_head_size; ++i) {
        const Index at =
            (first + i / long_head_size) * width + head * long_head_size + i % long_head_size;
        error += std::pow(got[at] - wanted[at], 2);
        norm += std::pow(wanted[at], 2);
      }
      ASSERT_LT(std::sqrt(error / norm), 0x1p-6) << "head " << head << " from token " << first;
    }
  }
}

}  // namespace plait::testing
