// The reference's attention with sinks, a soft cap and two head sizes, against outside values.

#include <cmath>
#include <deque>
#include <span>
#include <utility>
#include <vector>

#include <gmock/gmock.h>

#include "kernels/reference/elements.h"
#include "kernels/reference/reference.h"

namespace plait {
namespace {

using namespace kernel;

// Three tokens. Two query heads of 2 features share a key, and a value of 3 features.
class ReferenceAttention : public ::testing::Test {
 protected:
  ReferenceAttention() {
    run_reference(forward);
    run_reference(backward);
    run_reference(sinks);
  }

  // Its element i is 2 sin(1.3 i + phase).
  Tensor wave(Index columns, int phase = 0, Index rows = 3) {
    const Tensor x =
        Tensor::at(memory_.emplace_back(rows * columns).data(), DType::f64, rows, columns);
    reference::fill(
        x, [&](Index r, Index c) { return 2 * std::sin(1.3 * (r * columns + c) + phase); });
    return x;
  }
  static void expect(const Tensor& x, const std::vector<double>& wanted) {
    EXPECT_THAT(std::vector(x.data<double>(), x.data<double>() + x.size()),
                ::testing::Pointwise(::testing::DoubleNear(1e-6), wanted));
  }

  std::deque<std::vector<double>> memory_;
  const HeadLayout layout = {
      1, 3, 3, /*heads=*/2, /*head_size=*/2, 0, /*group=*/2, /*value_size=*/3};
  const FlashAttention forward = {layout,
                                  {.scale = 0.7F, .soft_cap = 1.5F, .sinks = wave(2, 3)},
                                  wave(4, 0),
                                  wave(2, 1),
                                  wave(3, 2),
                                  wave(6),
                                  wave(3, 0, /*rows=*/2)};
  const FlashAttentionBackward backward = {forward, wave(6, 4), wave(4), wave(2), wave(3)};
  const SinkBackward sinks = {layout,      forward.softmax_options.sinks, forward.log_sum_exp,
                              forward.out, backward.out_gradient,         wave(2)};
};

// From PyTorch 2.16 in fp64, with autograd through
//   x = (1.5 * tanh(0.7 * q @ k.T / 1.5)).masked_fill(later, -inf)
//   out = cat([x, sinks], -1).softmax(-1)[..., :-1] @ v
TEST_F(ReferenceAttention, HasPyTorchsOutputAndGradients) {
  expect(forward.out, {1.3386411, -0.2322286, -1.4628829, 1.5162611, -0.2630423, -1.6569881,
                       -0.3002352, 1.1232694, 0.9011817, 0.9790698, -0.1198210, -1.0431738,
                       -0.2635347, 0.5417985, 0.5533956, 0.4914118, -0.9591860, -1.0045741});
  expect(backward.q_gradient,
         {-0.1900903, -0.1684566, 1.1167514, 0.9896566, -1.5833832, -2.7283851, 0.0891445,
          0.1155462, -0.0045601, -0.0696242, -0.1983238, 0.1637684});
  expect(backward.k_gradient, {1.2919907, -1.4541929, -2.0613984, 0.4537598, 0.1852111, 0.3750764});
  expect(backward.v_gradient, {-0.5078317, -2.0370081, -0.5819628, -0.5541314, 1.3341200, 1.2678824,
                               -0.8240277, -0.2362805, 0.6976182});
  expect(sinks.sink_gradient,
         {0.6732774, -0.9687714, -0.4224807, -0.5519107, -0.2151865, 0.1840129});
}

TEST_F(ReferenceAttention, HasTheGradientsOfCentralDifferences) {
  constexpr double step = 1e-5;
  const auto loss_after = [&](double& input, double change) {
    input += change;
    run_reference(forward);
    input -= change;
    return reference::sum_over(forward.out.size(), [&](Index i) {
      return forward.out.data<double>()[i] * backward.out_gradient.data<double>()[i];
    });
  };
  for (const auto& [x, gradient] : {std::pair{forward.q, backward.q_gradient},
                                    {forward.k, backward.k_gradient},
                                    {forward.v, backward.v_gradient},
                                    {sinks.sinks, sinks.sink_gradient}}) {
    std::vector<double> slopes;
    for (double& input : std::span(x.data<double>(), x.size())) {
      slopes.push_back((loss_after(input, step) - loss_after(input, -step)) / (2 * step));
    }
    expect(gradient, slopes);
  }
}

}  // namespace
}  // namespace plait
