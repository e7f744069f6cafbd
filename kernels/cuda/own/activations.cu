// Activation functions, products of elements, the softmax over features, and the rotary embedding.

#include "kernels/cuda/own/exponential_sum.h"
#include "kernels/cuda/own/kernels.h"
#include "kernels/cuda/simt/launch.h"

namespace plait::cuda::own {
namespace {

// A function at one point.
struct Point {
  float value;
  float derivative;
};

// The sigmoid of u, and its derivative given u's.
PLAIT_DEVICE Point sigmoid(float u, float u_derivative) {
  const float value = fast_reciprocal(1 + fast_exp(-u));
  return {value, value * (1 - value) * u_derivative};
}

// In terms of exp(-|x|), so that neither tail loses its digits.
PLAIT_DEVICE Point precise_sigmoid(float x) {
  const float decay = fast_exp(-fabsf(x));
  const float upper = fast_reciprocal(1 + decay);
  return {x > 0 ? upper : decay * upper, decay * upper * upper};
}

struct Activated {
  float value[octet_size];
  float derivative[octet_size];
};

template <class T>
PLAIT_DEVICE Activated evaluate(Activation function, const Octet<T>& input) {
  Activated result;
  const auto apply = [&](auto point_of) {
    for_octet([&](int i) {
      const Point point = point_of(input[i]);
      result.value[i] = point.value;
      result.derivative[i] = point.derivative;
    });
  };
  // For the functions that are x times a gate between 0 and 1.
  const auto gate_by = [&](auto gate_of) {
    apply([&](float x) {
      const Point gate = gate_of(x);
      return Point{x * gate.value, gate.value + x * gate.derivative};
    });
  };
  switch (function) {
    case Activation::gelu_tanh:
      // (1 + tanh u) / 2 is the sigmoid of 2u.
      gate_by([](float x) {
        constexpr float linear = 1.5957691216F;  // 2 sqrt(2 / pi)
        constexpr float cubic = linear * 0.044715F;
        return sigmoid(x * (linear + cubic * x * x), linear + 3 * cubic * x * x);
      });
      break;
    case Activation::gelu:
      gate_by([](float x) {
        return Point{0.5F + 0.5F * erff(x * 0.7071067812F),
                     0.3989422804F * fast_exp(-0.5F * x * x)};
      });
      break;
    case Activation::relu: gate_by([](float x) { return Point{x > 0 ? 1.0F : 0.0F, 0}; }); break;
    case Activation::silu: gate_by([](float x) { return sigmoid(x, 1); }); break;
    case Activation::sigmoid: apply([](float x) { return precise_sigmoid(x); }); break;
    case Activation::tanh:
      apply([](float x) { return Point{tanhf(x), 4 * precise_sigmoid(2 * x).derivative}; });
      break;
    case Activation::squared_relu:
      apply([](float x) { return x < 0 ? Point{0, 0} : Point{x * x, 2 * x}; });
      break;
  }
  return result;
}

// What the function is applied to, and what then multiplies it, which is left out unless gated.
template <class T>
struct Halves {
  Matrix<T> gate, value;

  static Halves of(const Tensor& x, bool gated) {
    const Index width = gated ? x.columns / 2 : x.columns;
    return {Matrix<T>::of(x.slice_columns({0, width})),
            Matrix<T>::of(x.slice_columns({width, x.columns}))};
  }
};

template <class T>
void activate(Queue& queue, const kernel::Activate& k) {
  const Activation function = k.function;
  const auto x = Halves<T>::of(k.x, k.gated);
  const auto out = Matrix<T>::of(k.out);
  for_each_octet(queue, k.out, [=] PLAIT_LAMBDA(Index row, Index column) {
    const Octet<T> input = x.gate.load(row, column), value = x.value.load(row, column);
    const Activated gate = evaluate(function, input);
    out.fill(row, column, [&](int i) { return gate.value[i] * (x.value ? value[i] : 1); });
  });
}

template <class T>
void activate_backward(Queue& queue, const kernel::ActivateBackward& k) {
  const Activation function = k.function;
  const auto gradient = Matrix<T>::of(k.out_gradient);
  const auto x = Halves<T>::of(k.x, k.gated);
  const auto out = Halves<T>::of(k.x_gradient, k.gated);
  for_each_octet(queue, k.out_gradient, [=] PLAIT_LAMBDA(Index row, Index column) {
    const Octet<T> input = x.gate.load(row, column), value = x.value.load(row, column);
    const Octet<T> dy = gradient.load(row, column);
    const Activated gate = evaluate(function, input);
    out.gate.fill(row, column,
                  [&](int i) { return dy[i] * gate.derivative[i] * (x.value ? value[i] : 1); });
    out.value.fill(row, column, [&](int i) { return dy[i] * gate.value[i]; });
  });
}

template <class T>
void multiply_elements(Queue& queue, const kernel::Multiply& k) {
  const float factor = k.factor;
  const auto x = Matrix<T>::of(k.x), y = Matrix<T>::of(k.y), out = Matrix<T>::of(k.out);
  for_each_octet(queue, k.out, [=] PLAIT_LAMBDA(Index row, Index column) {
    const Octet<T> first = x.load(row, column), second = y.load(row, column);
    out.fill(row, column, [&](int i) { return factor * first[i] * (y ? second[i] : 1); });
  });
}

template <class T>
void row_softmax(Queue& queue, const kernel::RowSoftmax& k) {
  const auto x = Matrix<T>::of(k.x), out = Matrix<T>::of(k.out);
  launch<most_row_threads>(queue, block_per_row(k.x), [=] PLAIT_LAMBDA() {
    const Index row = block_index();
    const ExponentialSum whole = exponential_sum(x, row);
    const float scale = 1 / whole.sum;
    for_own_octets(x.columns, [&](Index c) {
      const Octet<T> input = x.load(row, c);
      out.fill(row, c, [&](int i) { return scale * fast_exp(input[i] - whole.largest); });
    });
  });
}

template <class T>
void row_softmax_backward(Queue& queue, const kernel::RowSoftmaxBackward& k) {
  const auto gradient = Matrix<T>::of(k.out_gradient), out = Matrix<T>::of(k.x_gradient);
  const auto probabilities = Matrix<T>::of(k.probabilities);
  launch<most_row_threads>(queue, block_per_row(k.probabilities), [=] PLAIT_LAMBDA() {
    const Index row = block_index();
    float sum = 0;
    for_own_octets(out.columns, [&](Index c) {
      const Octet<T> p = probabilities.load(row, c), dy = gradient.load(row, c);
      for_octet([&](int i) { sum += p[i] * dy[i]; });
    });
    const float mean_gradient = reduce_block(sum, Add{});
    for_own_octets(out.columns, [&](Index c) {
      const Octet<T> p = probabilities.load(row, c), dy = gradient.load(row, c);
      out.fill(row, c, [&](int i) { return p[i] * (dy[i] - mean_gradient); });
    });
  });
}

// A block walks many rows, so that it works the frequencies out once, in fp64. For each row it
// makes one table of rotations, which all the heads share.
template <class T>
void rotate(Queue& queue, const kernel::Rotate& k) {
  struct alignas(8) Rotation {
    float cosine;
    float sine;
  };
  const auto pairs = static_cast<int>(k.frequencies.columns);
  const auto* frequencies = k.frequencies.data<const float>();
  const bool interleaved = k.interleaved;
  const float amplitude = k.amplitude;
  const int head_size = k.head_size;
  const int rotated_columns = k.heads * head_size;
  const float direction = k.inverse ? -1 : 1;
  const auto* positions = k.positions.data<const std::int32_t>();
  const auto x = Matrix<T>::of(k.x);
  const auto out = Matrix<T>::of(k.out);

  Grid grid = block_per_row(k.x);
  grid.blocks = std::min(grid.blocks, queue.chip().multiprocessors * Index{8});
  grid.shared_bytes = pairs * sizeof(Rotation);
  launch<most_row_threads>(queue, grid, [=] PLAIT_LAMBDA() {
    auto* rotations = reinterpret_cast<Rotation*>(shared_memory());
    for (Index row = block_index(); row < x.rows; row += block_count()) {
      for (int pair = thread_index(); pair < pairs; pair += thread_count()) {
        const float angle = static_cast<float>(positions[row]) * frequencies[pair];
        rotations[pair] = {amplitude * cosf(angle), direction * amplitude * sinf(angle)};
      }
      sync_block();
      for_own_octets(x.columns, [&](int column) {
        const Octet<T> value = x.load(row, column);
        int feature = column % head_size - 1;
        out.fill(row, column, [&](int i) {
          feature = feature + 1 == head_size ? 0 : feature + 1;
          if (column + i >= rotated_columns || feature >= 2 * pairs) return value[i];
          const bool second = interleaved ? feature % 2 == 1 : feature >= pairs;
          const int distance = interleaved ? 1 : pairs;
          const Rotation rotation = rotations[interleaved ? feature / 2 : feature - second * pairs];
          const float other = widen(x.at(row, column + i + (second ? -distance : distance)));
          return value[i] * rotation.cosine + (second ? other : -other) * rotation.sine;
        });
      });
      sync_block();
    }
  });
}

}  // namespace

void run(Queue& queue, const kernel::Activate& k) {
  with_element(k.x.type, [&]<class T>(T) { activate<T>(queue, k); });
}

void run(Queue& queue, const kernel::ActivateBackward& k) {
  with_element(k.x.type, [&]<class T>(T) { activate_backward<T>(queue, k); });
}

void run(Queue& queue, const kernel::Multiply& k) {
  with_element(k.x.type, [&]<class T>(T) { multiply_elements<T>(queue, k); });
}

void run(Queue& queue, const kernel::RowSoftmax& k) {
  with_element(k.x.type, [&]<class T>(T) { row_softmax<T>(queue, k); });
}

void run(Queue& queue, const kernel::RowSoftmaxBackward& k) {
  with_element(k.probabilities.type, [&]<class T>(T) { row_softmax_backward<T>(queue, k); });
}

void run(Queue& queue, const kernel::Rotate& k) {
  with_element(k.x.type, [&]<class T>(T) { rotate<T>(queue, k); });
}

}  // namespace plait::cuda::own
