#pragma once

// Sums, norms and rotations: kernels that take one token at a time.

#include "kernels/cpu/simd/dropout.h"
#include "kernels/cpu/simd/grid.h"

namespace plait::cpu {
namespace {

// One worker's part of a parameter's gradient, in its scratch.
class PartialSum {
 public:
  // `out` may be left out.
  PartialSum(const Tensor& out, const SumGrid& grid, Index width, Worker& worker)
      : out_(out),
        grid_(grid),
        width_(width),
        floats_(worker.take(width)),
        steps_(grid && out ? reinterpret_cast<std::int64_t*>(worker.take(2 * width)) : nullptr) {}

  void clear() const {
    std::fill_n(floats_, width_, 0.0F);
    if (steps_ != nullptr) std::fill_n(steps_, width_, 0);
  }

  void add(const float* row) const {
    steps_ != nullptr ? grid_.add_row(row, steps_, width_) : add_row(row, floats_, width_);
  }
  // In place of `add`, a caller may add a row to these, and then call `end_row`.
  float* floats() const { return floats_; }
  void end_row() const {
    if (steps_ == nullptr) return;
    add(floats_);
    std::fill_n(floats_, width_, 0.0F);
  }

  void store(bool accumulate) const {
    if (steps_ != nullptr) return sum_into(steps_, out_.data<std::int64_t>(), width_, accumulate);
    if (out_) sum_into(floats_, out_.data<float>(), width_, accumulate);
  }

 private:
  const Tensor& out_;
  VectorGrid grid_;
  Index width_;
  float* floats_;
  std::int64_t* steps_;
};

void run(const kernel::ColumnSum& k, const Context& context) {
  const int workers = context.team.workers_for(k.x.size() / 4);
  const auto sum_in = [&](Worker worker) { return PartialSum(k.out, k.grid, k.x.columns, worker); };
  context.team.run(workers, [&](const Worker& worker) {
    const PartialSum sum = sum_in(worker);
    sum.clear();
    const Range rows = worker.share(k.x.rows);
    for (Index r = rows.begin; r < rows.end; ++r) sum.add(k.x.row<float>(r));
  });
  for (int index = 0; index < workers; ++index) {
    sum_in(context.team.worker(index, workers)).store(k.accumulate || index > 0);
  }
}

void sum_row(const kernel::Sum& k, const Dropout dropout, Index r, Worker worker) {
  const Index width = k.out.columns;
  const float* x = row_or_null(k.x, r);
  const float* bias = row_or_null(k.bias, 0);
  const float* residual = row_or_null(k.residual, r);
  float* out = k.out.row<float>(r);
  const std::uint16_t* bits = dropout ? dropout.draw_activation(k.coordinates, r, width,
                                                                worker.take(width + Dropout::spare))
                                      : nullptr;
  for_vectors(width, [=](auto part) {
    Floats sum = x == nullptr ? Floats{} : part.read(x);
    if (bias != nullptr) sum += part.read(bias);
    if (bits != nullptr) sum *= dropout.factors(bits + part.first);
    if (residual != nullptr) sum += part.read(residual);
    part.write(out, sum);
  });
}

void normalize_row(const kernel::Normalize& k, Index r) {
  const Index width = k.x.columns;
  const float* x = k.x.row<float>(r);
  const float* weight = k.weight.data<float>();
  const float* bias = row_or_null(k.bias, 0);
  float* out = k.out.row<float>(r);
  const float mean =
      k.kind == NormKind::rms ? 0 : sum_of(width, [=](auto part) { return part.read(x); }) / width;
  const float squares = sum_of(width, [=](auto part) {
    const Floats centred = part.read(x) - mean;
    return centred * centred;
  });
  const float scale = 1 / std::sqrt(squares / width + k.epsilon);
  for_vectors(width, [=](auto part) {
    const Floats shift = bias == nullptr ? Floats{} : part.read(bias);
    part.write(out, multiply_add((part.read(x) - mean) * scale, part.read(weight), shift));
  });
  k.statistics.row<float>(r)[0] = mean;
  k.statistics.row<float>(r)[1] = scale;
}

void run(const kernel::Sum& k, const Context& context) {
  const Dropout dropout(k.dropout);
  for_rows(context.team, k.out.rows, k.out.columns,
           [&](Index r, const Worker& worker) { sum_row(k, dropout, r, worker); });
}

void run(const kernel::Multiply& k, const Context& context) {
  for_rows(context.team, k.out.rows, k.out.columns / 2, [&](Index r, const Worker&) {
    const float* x = k.x.row<float>(r);
    const float* y = row_or_null(k.y, r);
    float* out = k.out.row<float>(r);
    for_vectors(k.out.columns, [=, factor = k.factor](auto part) {
      const Floats scaled = part.read(x) * factor;
      part.write(out, y == nullptr ? scaled : scaled * part.read(y));
    });
  });
}

void run(const kernel::Normalize& k, const Context& context) {
  for_rows(context.team, k.x.rows, k.x.columns,
           [&](Index r, const Worker&) { normalize_row(k, r); });
}

void run(const kernel::SumNormalize& k, const Context& context) {
  const Dropout dropout(k.sum.dropout);
  for_rows(context.team, k.sum.out.rows, 2 * k.sum.out.columns, [&](Index r, const Worker& worker) {
    sum_row(k.sum, dropout, r, worker);
    normalize_row(k.normalize, r);
  });
}

// With n the normalised x and g = out_gradient * weight, the gradient of x is
// (g - mean(g) - n * mean(g * n)) / deviation. RMSNorm has no mean(g).
void normalize_row_backward(const kernel::NormalizeBackward& k, Index r, float* weight_sums,
                            float* bias_sums) {
  const Index width = k.x.columns;
  const float* x = k.x.row<float>(r);
  const float* weight = k.weight.data<float>();
  const float* out_gradient = k.out_gradient.row<float>(r);
  const float* residual = row_or_null(k.residual_gradient, r);
  float* x_gradient = k.x_gradient.row<float>(r);
  const float mean = k.statistics.row<float>(r)[0];
  const float scale = k.statistics.row<float>(r)[1];
  RowSum gradient_sums;
  RowSum projection_sums;
  for_vectors(width, [=, &gradient_sums, &projection_sums](auto part) {
    const Floats gradient = part.read(out_gradient);
    const Floats weight_term = gradient * (part.read(x) - mean) * scale;
    gradient_sums.add_product(gradient, part.read(weight));
    projection_sums.add_product(weight_term, part.read(weight));
    part.write(weight_sums, part.read(weight_sums) + weight_term);
    part.write(bias_sums, part.read(bias_sums) + gradient);
  });
  const float mean_gradient = k.kind == NormKind::rms ? 0 : gradient_sums.total() / width;
  const float projection = projection_sums.total() / width * scale;
  for_vectors(width, [=](auto part) {
    const Floats centred =
        multiply_add(part.read(out_gradient), part.read(weight), splat(-mean_gradient));
    const Floats gradient = multiply_add(mean - part.read(x), splat(projection), centred) * scale;
    part.write(x_gradient, residual == nullptr ? gradient : gradient + part.read(residual));
  });
}

void run(const kernel::SumNormalizeBackward& k, const Context& context) {
  const kernel::NormalizeBackward& norm = k.normalize;
  const Dropout dropout(k.dropout.dropout);
  const auto sums_in = [&, width = norm.x.columns](Worker& worker) {
    return std::array{PartialSum(norm.weight_gradient, norm.grid, width, worker),
                      PartialSum(norm.bias_gradient, norm.grid, width, worker),
                      PartialSum(k.bias.out, k.bias.grid, width, worker)};
  };
  const int workers = context.team.workers_for(norm.x.size());
  context.team.run(workers, [&](Worker& worker) {
    const auto sums = sums_in(worker);
    const auto& [of_weight, of_bias, of_branch] = sums;
    for (const PartialSum& sum : sums) sum.clear();
    const Range rows = worker.share(norm.x.rows);
    for (Index r = rows.begin; r < rows.end; ++r) {
      normalize_row_backward(norm, r, of_weight.floats(), of_bias.floats());
      of_weight.end_row();
      of_bias.end_row();
      if (k.dropout.out) sum_row(k.dropout, dropout, r, worker);
      if (k.bias.out) of_branch.add(k.bias.x.row<float>(r));
    }
  });
  for (int index = 0; index < workers; ++index) {
    Worker worker = context.team.worker(index, workers);
    const auto [of_weight, of_bias, of_branch] = sums_in(worker);
    of_weight.store(norm.accumulate || index > 0);
    of_bias.store(norm.accumulate || index > 0);
    of_branch.store(k.bias.accumulate || index > 0);
  }
}

void run(const kernel::NormalizeBackward& k, const Context& context) {
  run(kernel::SumNormalizeBackward{k}, context);
}

void rotate_head(const kernel::Rotate& k, const float* x, const float* cosines, const float* sines,
                 float* out) {
  const Index pairs = k.frequencies.columns;
  if (k.interleaved) {
    for (Index pair = 0; pair < pairs; ++pair) {
      out[2 * pair] = x[2 * pair] * cosines[pair] - x[2 * pair + 1] * sines[pair];
      out[2 * pair + 1] = x[2 * pair + 1] * cosines[pair] + x[2 * pair] * sines[pair];
    }
    return;
  }
  for_vectors(pairs, [=](auto part) {
    const Floats first = part.read(x);
    const Floats second = part.read(x + pairs);
    part.write(out, first * part.read(cosines) - second * part.read(sines));
    part.write(out + pairs, second * part.read(cosines) + first * part.read(sines));
  });
}

void run(const kernel::Rotate& k, const Context& context) {
  const int pairs = k.frequencies.columns;
  const float* frequencies = k.frequencies.data<float>();
  context.team.run(context.team.workers_for(k.x.size()), [&](Worker& worker) {
    float* cosines = worker.take(pairs);
    float* sines = worker.take(pairs);
    const Range rows = worker.share(k.x.rows);
    for (Index r = rows.begin; r < rows.end; ++r) {
      const float position = k.positions.data<std::int32_t>()[r];
      for (int pair = 0; pair < pairs; ++pair) {
        const float angle = (k.inverse ? -position : position) * frequencies[pair];
        cosines[pair] = k.amplitude * std::cos(angle);
        sines[pair] = k.amplitude * std::sin(angle);
      }
      const float* x = k.x.row<float>(r);
      float* out = k.out.row<float>(r);
      std::copy_n(x, k.x.columns, out);
      for (Index first = 0; first < k.heads * k.head_size; first += k.head_size) {
        rotate_head(k, x + first, cosines, sines, out + first);
      }
    }
  });
}

}  // namespace
}  // namespace plait::cpu
