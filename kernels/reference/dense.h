#pragma once

#include <algorithm>
#include <cmath>
#include <cstring>
#include <numbers>
#include <stdexcept>

#include "core/kernel.h"
#include "kernels/reference/draws.h"
#include "kernels/reference/sums.h"

namespace plait::reference {

inline double dropout_factor(const kernel::Sum& k, Index r, Index c) {
  if (k.dropout.probability == 0) return 1;
  const Index row = k.coordinates.first_row + r;
  const Index column = k.coordinates.first_column + c;
  const RandomBits bits =
      activation_bits(step_key(k.dropout), first_sample(k.dropout) + row / k.coordinates.sequence,
                      k.coordinates.first_position + row % k.coordinates.sequence, column / 8);
  return dropout_factor(k.dropout, bits.half_word(column % 8));
}

struct Activated {
  double value;
  double derivative;
};

inline Activated evaluate(Activation function, double x) {
  using std::numbers::pi;
  switch (function) {
    case Activation::gelu_tanh: {
      const double t = std::tanh(std::sqrt(2 / pi) * (x + 0.044715 * x * x * x));
      const double inner_derivative = std::sqrt(2 / pi) * (1 + 3 * 0.044715 * x * x);
      return {x * (1 + t) / 2, (1 + t) / 2 + x * (1 - t * t) * inner_derivative / 2};
    }
    case Activation::gelu: {
      const double below = std::erfc(-x / std::numbers::sqrt2) / 2;
      return {x * below, below + x * std::exp(-x * x / 2) / std::sqrt(2 * pi)};
    }
    case Activation::silu: {
      const double sigmoid = 1 / (1 + std::exp(-x));
      return {x * sigmoid, sigmoid * (1 + x * (1 - sigmoid))};
    }
    case Activation::relu: return {x < 0 ? 0 : x, x > 0 ? 1.0 : 0.0};
    case Activation::sigmoid: return {1 / (1 + std::exp(-x)), 1 / (2 + 2 * std::cosh(x))};
    case Activation::tanh: return {std::tanh(x), 1 / (std::cosh(x) * std::cosh(x))};
    case Activation::squared_relu: return {x < 0 ? 0 : x * x, x < 0 ? 0 : 2 * x};
    case Activation::log: return {std::log(x), 1 / x};
    case Activation::log_sigmoid:
      return {std::min(x, 0.0) - std::log1p(std::exp(-std::abs(x))), 1 / (1 + std::exp(x))};
    case Activation::exp: return {std::exp(x), std::exp(x)};
    case Activation::reciprocal: return {1 / x, -1 / (x * x)};
    case Activation::step: return {x > 0 ? 1.0 : 0.0, 0};
  }
  throw std::logic_error("No such activation.");
}

inline void run(const kernel::Zero& k) {
  for (Index r = 0; r < k.out.rows; ++r) {
    const Tensor row = k.out.slice_row(r);
    std::memset(row.data(), 0, row.bytes());
  }
}

inline void run(const kernel::Copy& k) {
  if (k.x.type == DType::i64) {  // A double does not hold them.
    for (Index r = 0; r < k.x.rows; ++r) {
      for (Index c = 0; c < k.x.columns; ++c) {
        std::uint64_t& out = k.out.row<std::uint64_t>(r)[c];
        out = k.x.row<std::uint64_t>(r)[c] + (k.accumulate ? out : 0);
      }
    }
    return;
  }
  fill(k.out,
       [&](Index r, Index c) { return get(k.x, r, c) + (k.accumulate ? get(k.out, r, c) : -0.0); });
}

inline void run(const kernel::Matmul& k) {
  const Index depth = k.depth();
  const auto product = [&](Index r, Index c, Range terms) {
    return sum_over(terms.size(), [&](Index term) {
      const Index i = terms.begin + term;
      double b = k.transpose_b ? get(k.b, c, i) : get(k.b, i, c);
      if (k.b.type == DType::nf4 && k.a.type == DType::bf16) b = bf16_to_float(float_to_bf16(b));
      return (k.transpose_a ? get(k.a, i, r) : get(k.a, r, i)) * b;
    });
  };
  if (!k.grid) {
    return fill(k.out, [&](Index r, Index c) {
      if (k.bias) return static_cast<float>(product(r, c, {0, depth})) + get(k.bias, 0, c);
      return product(r, c, {0, depth}) + (k.accumulate ? get(k.out, r, c) : 0);
    });
  }
  for (Index r = 0; r < k.out.rows; ++r) {
    for (Index c = 0; c < k.out.columns; ++c) {
      std::int64_t steps = k.accumulate ? k.out.row<std::int64_t>(r)[c] : 0;
      for (Index first = 0; first < depth; first = k.leaves.end_of(first)) {
        steps += steps_of(k.grid, product(r, c, {first, std::min(depth, k.leaves.end_of(first))}));
      }
      if (k.out.type == DType::i64) {
        k.out.row<std::int64_t>(r)[c] = steps;
      } else {
        set(k.out, r, c, static_cast<float>(steps) / k.grid.steps_per_unit);
      }
    }
  }
}

inline void run(const kernel::ColumnSum& k) {
  if (!k.accumulate) run(kernel::Zero{k.out});
  for (Index c = 0; c < k.x.columns; ++c) {
    add_leaves(k.out, 0, c, k.grid, k.x.rows, [&](Index r) { return get(k.x, r, c); });
  }
}

// Each part is rounded to fp32, as it would be in a kernel of its own.
inline void run(const kernel::Sum& k) {
  fill(k.out, [&](Index r, Index c) {
    const float x = get_or_zero(k.x, r, c) + get_or_zero(k.bias, 0, c);
    return get_or_zero(k.residual, r, c) + static_cast<float>(x * dropout_factor(k, r, c));
  });
}

inline void run(const kernel::Multiply& k) {
  fill(k.out,
       [&](Index r, Index c) { return k.factor * get(k.x, r, c) * (k.y ? get(k.y, r, c) : 1); });
}

inline void run(const kernel::SumHeads& k) {
  fill(k.out, [&](Index r, Index c) {
    const auto term = [&](Index head) {
      return static_cast<float>(
          get(k.x, r, (c / k.head_size * k.group() + head) * k.head_size + c % k.head_size));
    };
    float sum = term(k.group() - 1);
    for (Index head = k.group() - 2; head >= 0; --head) sum += term(head);
    return sum;
  });
}

inline void normalize_one_head(const kernel::Normalize& k) {
  const Index width = k.x.columns;
  for (Index r = 0; r < k.x.rows; ++r) {
    const auto x = [&](Index c) { return get(k.x, r, c); };
    const double mean = k.kind == NormKind::layer ? sum_over(width, x) / width : 0;
    const double squares = sum_over(width, [&](Index c) { return (x(c) - mean) * (x(c) - mean); });
    const double scale = 1 / std::sqrt(squares / width + k.epsilon);
    for (Index c = 0; c < width; ++c) {
      set(k.out, r, c, (x(c) - mean) * scale * get(k.weight, 0, c) + get_or_zero(k.bias, 0, c));
    }
    set(k.statistics, r, 0, mean);
    set(k.statistics, r, 1, scale);
  }
}

inline void run(const kernel::Normalize& k) {
  for (Index head = 0; head < k.heads(); ++head) normalize_one_head(k.of_head(head));
}

inline void normalize_one_head_backward(const kernel::NormalizeBackward& k) {
  const Index width = k.x.columns;
  const auto normal = [&](Index r, Index c) {
    return (get(k.x, r, c) - get(k.statistics, r, 0)) * get(k.statistics, r, 1);
  };
  if (!k.accumulate) run(kernel::Zero{k.weight_gradient});
  for (Index c = 0; c < k.weight_gradient.columns; ++c) {
    add_leaves(k.weight_gradient, 0, c, k.grid, k.x.rows,
               [&](Index r) { return get(k.out_gradient, r, c) * normal(r, c); });
  }
  if (k.bias_gradient)
    run(kernel::ColumnSum{k.out_gradient, k.bias_gradient, k.accumulate, k.grid});
  // This comes last, since it may overwrite `out_gradient`.
  for (Index r = 0; r < k.x.rows; ++r) {
    const auto gradient = [&](Index c) { return get(k.out_gradient, r, c) * get(k.weight, 0, c); };
    const double mean_gradient = k.kind == NormKind::layer ? sum_over(width, gradient) / width : 0;
    const double projection =
        sum_over(width, [&](Index c) { return gradient(c) * normal(r, c); }) / width;
    for (Index c = 0; c < width; ++c) {
      const float own =
          (gradient(c) - mean_gradient - normal(r, c) * projection) * get(k.statistics, r, 1);
      set(k.x_gradient, r, c, own + get_or_zero(k.residual_gradient, r, c));
    }
  }
}

inline void run(const kernel::NormalizeBackward& k) {
  for (Index head = 0; head < k.heads(); ++head) normalize_one_head_backward(k.of_head(head));
}

inline void run(const kernel::Activate& k) {
  fill(k.out, [&](Index r, Index c) {
    const double value = k.gated ? get(k.x, r, k.out.columns + c) : 1;
    return evaluate(k.function, get(k.x, r, c)).value * value;
  });
}

inline void run(const kernel::ActivateBackward& k) {
  const Index width = k.out_gradient.columns;
  for (Index r = 0; r < k.x.rows; ++r) {
    for (Index c = 0; c < width; ++c) {
      const Activated gate = evaluate(k.function, get(k.x, r, c));
      const double gradient = get(k.out_gradient, r, c);
      const double value = k.gated ? get(k.x, r, width + c) : 1;
      set(k.x_gradient, r, c, gradient * gate.derivative * value);
      if (k.gated) set(k.x_gradient, r, width + c, gradient * gate.value);
    }
  }
}

inline void run(const kernel::RowSoftmax& k) {
  for (Index r = 0; r < k.x.rows; ++r) {
    double largest = get(k.x, r, 0);
    for (Index c = 0; c < k.x.columns; ++c) largest = std::max(largest, get(k.x, r, c));
    const auto exponential = [&](Index c) { return std::exp(get(k.x, r, c) - largest); };
    const double sum = sum_over(k.x.columns, exponential);
    for (Index c = 0; c < k.x.columns; ++c) set(k.out, r, c, exponential(c) / sum);
  }
}

inline void run(const kernel::RowSoftmaxBackward& k) {
  const Index width = k.probabilities.columns;
  for (Index r = 0; r < k.probabilities.rows; ++r) {
    const double mean_gradient = sum_over(
        width, [&](Index c) { return get(k.probabilities, r, c) * get(k.out_gradient, r, c); });
    for (Index c = 0; c < width; ++c) {
      set(k.x_gradient, r, c,
          get(k.probabilities, r, c) * (get(k.out_gradient, r, c) - mean_gradient));
    }
  }
}

inline void run(const kernel::TabulateAngles& k) {
  const Index pairs = k.frequencies.columns;
  fill(k.out, [&](Index r, Index c) {
    const double angle =
        static_cast<float>(id_at(k.positions, r)) * k.frequencies.data<float>()[c % pairs];
    return k.amplitude * (c < pairs ? std::cos(angle) : std::sin(angle));
  });
}

inline void run(const kernel::Rotate& k) {
  run(kernel::Copy{k.x, k.out});
  for (Index r = 0; r < k.x.rows; ++r) {
    for (Index pair = 0; pair < k.pairs(); ++pair) {
      const double cosine = get(k.angles, r, pair);
      const double sine = (k.inverse ? -1 : 1) * get(k.angles, r, k.pairs() + pair);
      for (Index head = 0; head < k.x.columns / k.head_size; ++head) {
        const Index first = head * k.head_size + (k.interleaved ? 2 * pair : pair);
        const Index second = first + (k.interleaved ? 1 : k.pairs());
        const double a = get(k.x, r, first);
        const double b = get(k.x, r, second);
        set(k.out, r, first, a * cosine - b * sine);
        set(k.out, r, second, b * cosine + a * sine);
      }
    }
  }
}

inline void run(const kernel::Embed& k) {
  run(kernel::Zero{k.out});
  for (Index r = 0; r < k.out.rows; ++r) {
    const Index id = id_at(k.ids, r) - k.first_id;
    if (!Range{0, k.table.rows}.contains(id)) continue;
    run(kernel::Copy{k.table.slice_row(id), k.out.slice_row(r)});
  }
}

inline void run(const kernel::EmbedBackward& k) {
  if (!k.accumulate) run(kernel::Zero{k.table_gradient});
  for (Index r = 0; r < k.out_gradient.rows; ++r) {
    const Index id = id_at(k.ids, r) - k.first_id;
    if (!Range{0, k.table_gradient.rows}.contains(id) || id_at(k.ids, r) == k.padding_id) continue;
    for (Index c = 0; c < k.out_gradient.columns; ++c) {
      add_leaf(k.table_gradient, id, c, k.grid, get(k.out_gradient, r, c));
    }
  }
}

}  // namespace plait::reference
