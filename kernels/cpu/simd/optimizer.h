#pragma once

#include "kernels/cpu/simd/grid.h"

namespace plait::cpu {
namespace {

void add_squares_exactly(const std::int64_t* x, Range own, std::int64_t* digits) {
  kernel::WideSum sum;
  for (Index i = own.begin; i < own.end; ++i) sum.add_square(x[i]);
  for (int i = 0; i < kernel::WideSum::digits; ++i) add_atomically(digits[i], sum.digit(i));
}

constexpr Index squares_in_fp32 = 1024;

double sum_of_squares(const float* row, Range columns) {
  double sum = 0;
  for (Index first = columns.begin; first < columns.end; first += squares_in_fp32) {
    const float* x = row + first;
    sum += dot(x, x, std::min(squares_in_fp32, columns.end - first));
  }
  return sum;
}

void run(const kernel::SquareSum& k, const Context& context) {
  const int workers = context.team.workers_for(k.x.columns / 4);
  if (k.x.type == DType::i64) {
    return context.team.run(workers, [&](const Worker& worker) {
      add_squares_exactly(k.x.data<std::int64_t>(), worker.share(k.x.columns),
                          k.total.data<std::int64_t>());
    });
  }
  add_up(context.team, workers, k.total, [&](const Worker& worker) {
    return sum_of_squares(k.x.data<float>(), worker.share(k.x.columns, squares_in_fp32));
  });
}

// `scale` takes a stored gradient to a clipped one.
template <class Gradient>
void update_weights(const kernel::AdamW& k, const Gradient* gradients, float scale, Range own) {
  const float* rates = k.rates.data<float>();
  const Floats beta1 = splat(k.beta1);
  const Floats beta2 = splat(k.beta2);
  const float first_share = 1 - k.beta1;
  const float second_share = 1 - k.beta2;
  const Floats kept = splat(1 - double{rates[0]} * k.weight_decay);
  const float step = -rates[0] / rates[1];
  const Floats unbias = splat(1 / std::sqrt(rates[2]));
  const Floats epsilon = splat(k.epsilon);
  float* weights = k.weight.data<float>() + own.begin;
  float* firsts = k.first_moment.data<float>() + own.begin;
  float* seconds = k.second_moment.data<float>() + own.begin;
  for_vectors(own.size(), [=](auto part) {
    const Floats gradient = read_as_floats(part, gradients) * scale;
    const Floats first = multiply_add(part.read(firsts), beta1, gradient * first_share);
    const Floats second =
        multiply_add(part.read(seconds), beta2, gradient * second_share * gradient);
    const Floats change = first * step / multiply_add(square_root(second), unbias, epsilon);
    part.write(firsts, first);
    part.write(seconds, second);
    part.write(weights, multiply_add(part.read(weights), kept, change));
  });
  if (k.rounded_weight) {
    round_row(weights, k.rounded_weight.data<std::uint16_t>() + own.begin, own.size());
  }
}

// Calls update(gradients, scale, range) on each worker's elements, where `scale` also clips. Does
// nothing if the norm is not finite.
template <class Update>
void with_clipped_gradient(const auto& k, const Team& team, Update update) {
  const double norm = std::sqrt(*k.squared_norm.template data<double>());
  if (!std::isfinite(norm)) return;
  const float clip = k.clip_norm == 0 ? 1 : std::min(1.0, k.clip_norm / (norm + 1e-6));
  team.run(team.workers_for(2 * k.gradient.columns), [&](const Worker& worker) {
    const Range own = worker.share(k.gradient.columns, cache_line);
    if (!k.gradient_step) return update(k.gradient.template data<float>() + own.begin, clip, own);
    update(k.gradient.template data<std::int64_t>() + own.begin,
           clip * *k.gradient_step.template data<float>(), own);
  });
}

void run(const kernel::AdamW& k, const Context& context) {
  with_clipped_gradient(k, context.team, [&](const auto* gradients, float scale, Range own) {
    update_weights(k, gradients, scale, own);
  });
}

void run(const kernel::NesterovMomentum& k, const Context& context) {
  with_clipped_gradient(k, context.team, [&](const auto* gradients, float scale, Range own) {
    const Floats beta = splat(k.beta);
    const float share = 1 - k.beta;
    float* momenta = k.momentum.data<float>() + own.begin;
    float* directions = k.direction.data<float>() + own.begin;
    for_vectors(own.size(), [=](auto part) {
      const Floats gradient = read_as_floats(part, gradients) * scale * share;
      const Floats momentum = multiply_add(part.read(momenta), beta, gradient);
      part.write(momenta, momentum);
      part.write(directions, multiply_add(momentum, beta, gradient));
    });
  });
}

void run(const kernel::DivideByNorm& k, const Context& context) {
  for_rows(context.team, k.batches, k.x.size() / k.batches / 2,
           [&](Index batch, const Worker& worker) {
             const Range rows = shard_of(k.x.rows, k.batches, batch);
             double squares = 0;
             for (Index r = rows.begin; r < rows.end; ++r) {
               squares += sum_of_squares(k.x.row<float>(r), {0, k.x.columns});
             }
             const float factor = k.factor / std::max<double>(std::sqrt(squares), k.least_norm);
             for (Index r = rows.begin; r < rows.end; ++r) {
               scale_row(k.x.row<float>(r), factor, Staging(worker).write(k.out, r), k.x.columns);
             }
           });
}

void run(const kernel::Descend& k, const Context& context) {
  if (!std::isfinite(*k.squared_norm.data<double>())) return;
  context.team.run(context.team.workers_for(k.weight.columns / 2), [&](const Worker& worker) {
    const Range own = worker.share(k.weight.columns, cache_line);
    const float rate = *k.rates.data<float>();
    const Floats kept = splat(1 - double{rate} * k.weight_decay);
    const float* directions = k.direction.data<float>() + own.begin;
    float* weights = k.weight.data<float>() + own.begin;
    for_vectors(own.size(), [=](auto part) {
      part.write(weights, multiply_add(part.read(weights), kept, part.read(directions) * -rate));
    });
    if (k.rounded_weight) {
      round_row(weights, k.rounded_weight.data<std::uint16_t>() + own.begin, own.size());
    }
  });
}

}  // namespace
}  // namespace plait::cpu
