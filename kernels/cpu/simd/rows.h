#pragma once

// Sums and norms: kernels that take one token at a time.

#include "kernels/cpu/simd/dropout.h"
#include "kernels/cpu/simd/grid.h"

namespace plait::cpu {
namespace {

// One worker's part of a parameter's gradient, in its scratch.
class PartialSum {
 public:
  // `out` may be null.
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
  const auto sum_in = [&](Worker& worker) {
    return PartialSum(k.out, k.grid, k.x.columns, worker);
  };
  context.team.run(workers, [&](Worker& worker) {
    const PartialSum sum = sum_in(worker);
    sum.clear();
    const Range rows = worker.share(k.x.rows);
    for (Index r = rows.begin; r < rows.end; ++r) sum.add(Staging(worker).read(k.x, r));
  });
  for (int index = 0; index < workers; ++index) {
    Worker worker = context.team.worker(index, workers);
    sum_in(worker).store(k.accumulate || index > 0);
  }
}

void sum_row(const kernel::Sum& k, const Dropout dropout, Index r, const Worker& worker) {
  const Index width = k.out.columns;
  Staging rows(worker);
  const float* x = rows.read(k.x, r);
  const float* bias = rows.read(k.bias, 0);
  const float* residual = rows.read(k.residual, r);
  float* out = rows.write(k.out, r);
  const std::uint16_t* bits =
      dropout ? dropout.draw_activation(k.coordinates, r, width,
                                        rows.worker().take(width + Dropout::spare))
              : nullptr;
  for_vectors(width, [=](auto part) {
    Floats sum = x == nullptr ? Floats{} : part.read(x);
    if (bias != nullptr) sum += part.read(bias);
    if (bits != nullptr) sum *= dropout.factors(bits + part.first);
    if (residual != nullptr) sum += part.read(residual);
    part.write(out, sum);
  });
}

void normalize_head(const kernel::Normalize& k, Index r, Index head, const Worker& worker) {
  const Index width = k.weight.columns;
  const Range columns = Range{0, width}.shifted(head * width);
  Staging rows(worker);
  const float* x = rows.read(k.x, r, columns);
  const float* weight = rows.read(k.weight, 0);
  const float* bias = rows.read(k.bias, 0);
  float* out = rows.write(k.out, r, columns);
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
  k.statistics.row<float>(r)[2 * head] = mean;
  k.statistics.row<float>(r)[2 * head + 1] = scale;
}

void normalize_row(const kernel::Normalize& k, Index r, const Worker& worker) {
  for (Index head = 0; 2 * head < k.statistics.columns; ++head) normalize_head(k, r, head, worker);
}

void run(const kernel::Sum& k, const Context& context) {
  const Dropout dropout(k.dropout);
  for_rows(context.team, k.out.rows, k.out.columns,
           [&](Index r, const Worker& worker) { sum_row(k, dropout, r, worker); });
}

void run(const kernel::Multiply& k, const Context& context) {
  for_rows(context.team, k.out.rows, k.out.columns / 2, [&](Index r, const Worker& worker) {
    Staging rows(worker);
    const float* x = rows.read(k.x, r);
    const float* y = rows.read(k.y, r);
    float* out = rows.write(k.out, r);
    for_vectors(k.out.columns, [=, factor = k.factor](auto part) {
      const Floats scaled = part.read(x) * factor;
      part.write(out, y == nullptr ? scaled : scaled * part.read(y));
    });
  });
}

void run(const kernel::SumHeads& k, const Context& context) {
  const Index size = k.head_size;
  const Index group = k.group();
  for_rows(context.team, k.out.rows, k.x.columns / 2, [&](Index r, const Worker& worker) {
    for (Index first = 0; first < k.out.columns; first += size) {
      Staging rows(worker);
      const float* x = rows.read(k.x, r, {first * group, (first + size) * group});
      float* out = rows.write(k.out, r, {first, first + size});
      for_vectors(size, [=](auto part) {
        Floats sum = part.read(x + (group - 1) * size);
        for (Index head = group - 2; head >= 0; --head) sum += part.read(x + head * size);
        part.write(out, sum);
      });
    }
  });
}

void run(const kernel::Normalize& k, const Context& context) {
  for_rows(context.team, k.x.rows, k.x.columns,
           [&](Index r, const Worker& worker) { normalize_row(k, r, worker); });
}

void run(const kernel::SumNormalize& k, const Context& context) {
  const Dropout dropout(k.sum.dropout);
  for_rows(context.team, k.sum.out.rows, 2 * k.sum.out.columns, [&](Index r, const Worker& worker) {
    sum_row(k.sum, dropout, r, worker);
    normalize_row(k.normalize, r, worker);
  });
}

// With n the normalised x and g = out_gradient * weight, the gradient of x is
// (g - mean(g) - n * mean(g * n)) / deviation. RMSNorm has no mean(g).
void normalize_head_backward(const kernel::NormalizeBackward& k, Index r, Index head,
                             float* weight_sums, float* bias_sums, const Worker& worker) {
  const Index width = k.weight.columns;
  const Range columns = Range{0, width}.shifted(head * width);
  Staging rows(worker);
  const float* x = rows.read(k.x, r, columns);
  const float* weight = rows.read(k.weight, 0);
  const float* out_gradient = rows.read(k.out_gradient, r, columns);
  const float* residual = rows.read(k.residual_gradient, r, columns);
  float* x_gradient = rows.write(k.x_gradient, r, columns);
  const float mean = k.statistics.row<float>(r)[2 * head];
  const float scale = k.statistics.row<float>(r)[2 * head + 1];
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

// One worker's rows of a norm's backward pass, with its parts of the parameters' gradients.
class NormGradients {
 public:
  NormGradients(const kernel::NormalizeBackward& k, Worker& worker)
      : k_(k),
        of_weight_(k.weight_gradient, k.grid, k.weight.columns, worker),
        of_bias_(k.bias_gradient, k.grid, k.weight.columns, worker) {}

  void clear() const {
    of_weight_.clear();
    of_bias_.clear();
  }

  void run_row(Index r, const Worker& worker) const {
    for (Index head = 0; 2 * head < k_.statistics.columns; ++head) {
      normalize_head_backward(k_, r, head, of_weight_.floats(), of_bias_.floats(), worker);
      of_weight_.end_row();
      of_bias_.end_row();
    }
  }

  void store(const Worker& worker) const {
    of_weight_.store(k_.accumulate || worker.index() > 0);
    of_bias_.store(k_.accumulate || worker.index() > 0);
  }

 private:
  const kernel::NormalizeBackward& k_;
  PartialSum of_weight_;
  PartialSum of_bias_;
};

void run(const kernel::SumNormalizeBackward& k, const Context& context) {
  const Tensor& x = k.normalize.x;
  const Dropout dropout(k.dropout.dropout);
  const auto sums_in = [&](Worker& worker) {
    return std::pair{NormGradients(k.normalize, worker),
                     PartialSum(k.bias.out, k.bias.grid, x.columns, worker)};
  };
  const int workers = context.team.workers_for(x.size());
  context.team.run(workers, [&](Worker& worker) {
    const auto [norm, of_branch] = sums_in(worker);
    norm.clear();
    of_branch.clear();
    const Range rows = worker.share(x.rows);
    for (Index r = rows.begin; r < rows.end; ++r) {
      norm.run_row(r, worker);
      if (k.dropout.out) sum_row(k.dropout, dropout, r, worker);
      if (k.bias.out) of_branch.add(Staging(worker).read(k.bias.x, r));
    }
  });
  for (int index = 0; index < workers; ++index) {
    Worker worker = context.team.worker(index, workers);
    const auto [norm, of_branch] = sums_in(worker);
    norm.store(worker);
    of_branch.store(k.bias.accumulate || index > 0);
  }
}

void run(const kernel::NormalizeBackward& k, const Context& context) {
  run(kernel::SumNormalizeBackward{k}, context);
}

}  // namespace
}  // namespace plait::cpu
