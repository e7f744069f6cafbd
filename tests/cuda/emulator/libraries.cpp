#include "tests/cuda/emulator/libraries.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numbers>

#include "core/error.h"
#include "core/random.h"
#include "kernels/reference/elements.h"

namespace plait::cuda::emulator {
namespace {

using reference::sum_over;

// One element, `offset` elements past `data`.
struct Element {
  Element(const void* data, DType type, Index offset)
      : tensor(
            Tensor::at(static_cast<const std::byte*>(data) + offset * size_of(type), type, 1, 1)) {}

  double get() const { return reference::get(tensor, 0, 0); }
  void set(double value) const { reference::set(tensor, 0, 0, value); }

  Tensor tensor;
};

Element at(const GemmMatrix& m, Index batch, Index row, Index column) {
  return {m.data, m.type, batch * m.batch_stride + column * m.leading + row};
}

void require(bool condition, const char* what) {
  if (!condition) fail("The library would reject this call: {}.", what);
}

void check_call(const GemmCall& call) {
  const auto& [a, b, d, before_gelu] = std::tie(call.a, call.b, call.d, call.before_gelu);
  require((call.transpose_a ? a.columns : a.rows) == d.rows, "m differs");
  require((call.transpose_b ? b.rows : b.columns) == d.columns, "n differs");
  require((call.transpose_a ? a.rows : a.columns) == (call.transpose_b ? b.columns : b.rows),
          "k differs");
  require(a.leading >= a.rows && b.leading >= b.rows && d.leading >= d.rows, "columns overlap");
  require(a.type == b.type && (d.type == activation_type(a.type) || d.type == DType::f32),
          "the types differ");
  if (a.type == DType::fp8) {
    require(call.transpose_a && !call.transpose_b, "fp8 whose sum does not run along its columns");
    require(a.rows % 16 == 0 && d.rows % 16 == 0 && d.columns % 16 == 0, "fp8 of an odd size");
    for (const GemmMatrix& m :
         {a, b, d, {const_cast<void*>(a.scales)}, {const_cast<void*>(b.scales)}}) {
      require(m.data != nullptr && m.alignment() >= 16, "fp8 without aligned operands and scales");
    }
  }
  require(before_gelu.data == nullptr ||
              (before_gelu.leading % 8 == 0 && before_gelu.leading >= d.rows),
          "the auxiliary output's leading dimension");
  require(call.bias == nullptr || !call.gelu_gradient,
          "no epilogue has both a bias and a gradient");
}

// Its kernels for Hopper take only such matrices. Others get those for older chips.
bool suits_fast_kernels(const GemmMatrix& m) { return m.alignment() >= 16 && m.rows % 8 == 0; }

// As on an H100 with cuBLASLt 13.1. There some unaligned products with a bias did so, and here all.
bool rounds_before_adding(const GemmCall& call) {
  return call.accumulate ||
         !std::ranges::all_of(std::array{call.a, call.b, call.d}, suits_fast_kernels);
}

// The product of the two scales of term p of element (i, j). They lie as cuBLASLt 13.1 has been
// seen to read them on an H100, which no stride of ours has a say in.
double scales_of(const GemmCall& call, Index i, Index j, Index p) {
  if (call.a.type != DType::fp8) return 1;
  const Index blocks_in_line = round_up(call.a.rows / 128, 4);
  return Element(call.a.scales, DType::f32, i / 128 * blocks_in_line + p / 128).get() *
         Element(call.b.scales, DType::f32, p / 128 * call.d.columns + j).get();
}

double gelu(double x) {
  return x / 2 * (1 + std::tanh(std::sqrt(2 / std::numbers::pi) * (x + 0.044715 * x * x * x)));
}

double gelu_slope(double x) {
  constexpr double step = 1e-6;
  return (gelu(x + step) - gelu(x - step)) / (2 * step);
}

class Attention {
 public:
  explicit Attention(const AttentionCall& call) : call_(call), graph_(call.graph) {
    for (const auto& [role, shape] : graph_.shapes) {
      require(reinterpret_cast<std::uintptr_t>(call.data.at(role)) % 16 == 0,
              "an unaligned tensor");
      require(shape.strides[3] == 1, "features are not adjacent");
      for (int axis = 0; axis < 3 && role != Role::statistics; ++axis) {
        require(shape.strides[axis] % 8 == 0, "an unaligned stride");
      }
    }
    require(size(Role::q, 1) % size(Role::k, 1) == 0, "unequal groups of heads");
  }

  void run() {
    for (sample_ = 0; sample_ < size(Role::q, 0); ++sample_) {
      for (key_head_ = 0; key_head_ < size(Role::k, 1); ++key_head_) run_group();
    }
  }

 private:
  Index size(Role role, int axis) const { return graph_.shapes.at(role).sizes[axis]; }

  Element at(Role role, Index head, Index token, Index feature) const {
    const auto& stride = graph_.shapes.at(role).strides;
    return {call_.data.at(role), role == Role::statistics ? DType::f32 : DType::bf16,
            sample_ * stride[0] + head * stride[1] + token * stride[2] + feature};
  }

  double dot(Role of_query, Role of_key, Index key) const {
    return sum_over(size(Role::q, 3), [&](Index f) {
      return at(of_query, head_, query_, f).get() * at(of_key, key_head_, key, f).get();
    });
  }

  double dropout_factor(Index key) const {
    if (graph_.dropout == 0) return 1;
    std::uint64_t bits = *static_cast<const std::uint64_t*>(call_.data.at(Role::seed)) +
                         *static_cast<const std::uint64_t*>(call_.data.at(Role::offset));
    for (const Index coordinate : {sample_, head_, query_, key}) bits = mix(bits, coordinate);
    return static_cast<double>(bits) * 0x1p-64 < graph_.dropout ? 0 : 1 / (1 - graph_.dropout);
  }

  void run_group() {
    const Index group = size(Role::q, 1) / size(Role::k, 1), features = size(Role::q, 3);
    k_gradient_.assign(size(Role::k, 2) * features, 0);
    v_gradient_ = k_gradient_;
    for (head_ = key_head_ * group; head_ < (key_head_ + 1) * group; ++head_) {
      for (query_ = 0; query_ < size(Role::q, 2); ++query_) run_query();
    }
    for (Index i = 0; graph_.backward() && i < std::ssize(k_gradient_); ++i) {
      at(Role::k_gradient, key_head_, i / features, i % features).set(k_gradient_[i]);
      at(Role::v_gradient, key_head_, i / features, i % features).set(v_gradient_[i]);
    }
  }

  void run_query() {
    const Index features = size(Role::q, 3);
    const Index last = size(Role::k, 2) - (graph_.causal ? size(Role::q, 2) - query_ : 1);
    const Index first = graph_.window == 0 ? 0 : std::max<Index>(0, last - graph_.window + 1);
    const auto score = [&](Index key) { return graph_.scale * dot(Role::q, Role::k, key); };
    const auto own = [&](Role role, Index f) { return at(role, head_, query_, f); };
    const bool backward = graph_.backward();
    const double normalizer = backward ? own(Role::statistics, 0).get()
                                       : std::log(sum_over(last + 1 - first, [&](Index i) {
                                           return std::exp(score(first + i));
                                         }));
    const double delta = sum_over(backward ? features : 0, [&](Index f) {
      return own(Role::out, f).get() * own(Role::out_gradient, f).get();
    });

    std::vector<double> result(features);
    for (Index key = first; key <= last; ++key) {
      const double p = std::exp(score(key) - normalizer), kept = dropout_factor(key);
      const double weight =
          backward ? graph_.scale * p * (kept * dot(Role::out_gradient, Role::v, key) - delta)
                   : p * kept;
      for (Index f = 0; f < features; ++f) {
        result[f] += weight * at(backward ? Role::k : Role::v, key_head_, key, f).get();
        if (!backward) continue;
        k_gradient_[key * features + f] += weight * own(Role::q, f).get();
        v_gradient_[key * features + f] += p * kept * own(Role::out_gradient, f).get();
      }
    }
    for (Index f = 0; f < features; ++f)
      own(backward ? Role::q_gradient : Role::out, f).set(result[f]);
    if (!backward) own(Role::statistics, 0).set(normalizer);
  }

  const AttentionCall& call_;
  const AttentionGraph& graph_;
  Index sample_ = 0, key_head_ = 0, head_ = 0, query_ = 0;
  std::vector<double> k_gradient_, v_gradient_;
};

}  // namespace

void multiply_as_cublas(const GemmCall& call) {
  check_call(call);
  const Index depth = call.transpose_a ? call.a.rows : call.a.columns;
  const auto b = [&](Index n, Index p, Index j) {
    return (call.transpose_b ? at(call.b, n, j, p) : at(call.b, n, p, j)).get();
  };
  for (Index index = 0; index < call.batches * call.d.rows * call.d.columns; ++index) {
    const Index i = index % call.d.rows, j = index / call.d.rows % call.d.columns;
    const Index n = index / call.d.rows / call.d.columns;
    double sum = sum_over(depth, [&](Index p) {
      return (call.transpose_a ? at(call.a, n, p, i) : at(call.a, n, i, p)).get() * b(n, p, j) *
             scales_of(call, i, j, p);
    });
    const Element d = at(call.d, n, i, j);
    const double before = call.accumulate ? d.get() : 0;
    if (rounds_before_adding(call)) {
      d.set(sum);
      sum = d.get();
    }
    sum += before;
    if (call.bias != nullptr) sum += Element(call.bias, call.d.type, i).get();
    if (call.gelu_gradient) {
      sum *= gelu_slope(at(call.before_gelu, n, i, j).get());
    } else if (call.before_gelu.data != nullptr) {
      at(call.before_gelu, n, i, j).set(sum);
      sum = gelu(sum);
    }
    d.set(sum);
  }
}

void attend_as_cudnn(const AttentionCall& call) { Attention(call).run(); }

}  // namespace plait::cuda::emulator
