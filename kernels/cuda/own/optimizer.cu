// The gradient norm, AdamW, and Muon's steps around its products.

#include "kernels/cuda/own/kernels.h"
#include "kernels/cuda/simt/launch.h"

namespace plait::cuda::own {
namespace {

using Floats = Vec8<float>;

// A row of gradients, in fp32 or on a grid.
struct ClippedGradient {
  Matrix<float> floats;
  Matrix<std::int64_t> steps;
  const float* step;  // Null unless it is on a grid.
  const double* squared_norm;
  float clip_norm;

  template <class K>
  static ClippedGradient of(const K& k) {
    return {Matrix<float>::of(k.gradient), Matrix<std::int64_t>::of(k.gradient),
            k.gradient_step ? k.gradient_step.template data<const float>() : nullptr,
            k.squared_norm.template data<const double>(), k.clip_norm};
  }

  PLAIT_DEVICE bool is_finite() const { return std::isfinite(*squared_norm); }
  PLAIT_DEVICE Floats load(Index c) const {
    const auto off_grid = [&](int i) {
      return c + i < steps.columns ? static_cast<float>(steps.at(0, c + i)) * *step : 0;
    };
    const Floats g = step != nullptr ? Floats::of(off_grid) : floats.load(0, c);
    const auto norm = static_cast<float>(sqrt(*squared_norm));
    const float clip = clip_norm == 0 ? 1 : fminf(1, clip_norm / (norm + 1e-6F));
    return Floats::of([&](int i) { return clip * g[i]; });
  }
};

// Gives each of the matrices that lie one below the other the same number of blocks. That number,
// and so the order of a matrix's sums, depends on its shape alone.
struct BlocksByMatrix {
  static constexpr int threads = 256;
  Index matrices;
  Index rows;                                                                 // Of one matrix.
  Index vecs;                                                                 // Of one row.
  Index blocks = std::min<Index>(divide_up(rows * vecs, 4 * threads), 1024);  // For one matrix.

  static BlocksByMatrix of(const Tensor& x, Index matrices) {
    return {matrices, x.rows / matrices, vecs_in(x.columns)};
  }
  Grid grid() const { return {matrices * blocks, threads, reduction_bytes}; }
  PLAIT_DEVICE Index own_matrix() const { return block_index() / blocks; }

  // Calls visit(row, column) for each of this thread's vectors.
  template <class Visit>
  PLAIT_DEVICE void for_own_vecs(Visit visit) const {
    const Index first_row = own_matrix() * rows;
    for (Index i = block_index() % blocks * threads + thread_index(); i < rows * vecs;
         i += blocks * threads) {
      const Index row = rows == 1 ? 0 : i / vecs;  // A whole bucket is spared the division.
      visit(first_row + row, (i - row * vecs) * vec_size);
    }
  }
};

// Returns each block's sum, in device memory.
const double* sum_squares(Queue& queue, const Tensor& values, const BlocksByMatrix& split) {
  const auto x = Matrix<float>::of(values);
  auto* const by_block = queue.scratch(DType::f64, split.matrices, split.blocks).data<double>();
  launch<BlocksByMatrix::threads>(queue, split.grid(), [=] PLAIT_LAMBDA() {
    double sum = 0;
    split.for_own_vecs([&](Index row, Index c) {
      const Floats value = x.load(row, c);
      for_vec([&](int i) { sum += double{value[i]} * value[i]; });
    });
    sum = reduce_block(sum, Add{});
    if (thread_index() == 0) by_block[block_index()] = sum;
  });
  return by_block;
}

template <class T>
void divide_by_norm(Queue& queue, const kernel::DivideByNorm& k) {
  const auto split = BlocksByMatrix::of(k.x, k.batches);
  const double* by_block = sum_squares(queue, k.x, split);
  const auto x = Matrix<float>::of(k.x);
  const auto out = Matrix<T>::of(k.out);
  const float factor = k.factor, least_norm = k.least_norm;
  launch<BlocksByMatrix::threads>(queue, split.grid(), [=] PLAIT_LAMBDA() {
    double squares = 0;
    for (Index block = thread_index(); block < split.blocks; block += thread_count()) {
      squares += by_block[split.own_matrix() * split.blocks + block];
    }
    const auto norm = static_cast<float>(sqrt(reduce_block(squares, Add{})));
    const float scale = factor / fmaxf(norm, least_norm);
    split.for_own_vecs([&](Index row, Index c) {
      const Floats value = x.load(row, c);
      out.fill(row, c, [&](int i) { return value[i] * scale; });
    });
  });
}

template <class T>
void add_to_diagonals_of(Queue& queue, const Tensor& squares, float value) {
  const auto x = Matrix<T>::of(squares);
  for_each_vec(queue, squares.slice_columns({0, 1}), [=] PLAIT_LAMBDA(Index row, Index) {
    T& element = x.at(row, row % x.columns);
    element = narrow<T>(widen(element) + value);
  });
}

}  // namespace

void run(Queue& queue, const kernel::SquareSum& k) {
  if (k.x.type == DType::i64) return sum_on_grid(queue, k);
  const auto split = BlocksByMatrix::of(k.x, 1);
  const double* by_block = sum_squares(queue, k.x, split);
  add_terms(queue, k.total, split.blocks,
            [=] PLAIT_LAMBDA(Index block) { return by_block[block]; });
}

void run(Queue& queue, const kernel::AdamW& k) {
  const auto beta1 = static_cast<float>(k.beta1), rest1 = static_cast<float>(1 - k.beta1);
  const auto beta2 = static_cast<float>(k.beta2), rest2 = static_cast<float>(1 - k.beta2);
  const float epsilon = k.epsilon, decay = k.weight_decay;
  const auto* rates = k.rates.data<const float>();
  const auto gradients = ClippedGradient::of(k);
  const auto weights = Matrix<float>::of(k.weight);
  const auto firsts = Matrix<float>::of(k.first_moment);
  const auto seconds = Matrix<float>::of(k.second_moment);
  const auto rounded = Matrix<Bf16>::of(k.rounded_weight);

  for_each_vec(queue, k.weight, [=] PLAIT_LAMBDA(Index /*row*/, Index c) {
    const Floats w = weights.load(0, c), m = firsts.load(0, c), v = seconds.load(0, c);
    const Floats g = gradients.load(c);
    if (!gradients.is_finite()) return;
    const float rate = rates[0], unbias1 = 1 / rates[1], unbias2 = 1 / sqrtf(rates[2]);

    // Each sum is an explicit fma, so the compiler cannot round one slot unlike another.
    const auto first = Floats::of([&](int i) { return fmaf(beta1, m[i], rest1 * g[i]); });
    const auto second = Floats::of([&](int i) { return fmaf(beta2, v[i], rest2 * g[i] * g[i]); });
    const auto weight = Floats::of([&](int i) {
      const float direction = first[i] * unbias1 / fmaf(sqrtf(second[i]), unbias2, epsilon);
      return fmaf(-rate, fmaf(decay, w[i], direction), w[i]);
    });
    firsts.store(0, c, first);
    seconds.store(0, c, second);
    weights.store(0, c, weight);
    rounded.fill(0, c, [&](int i) { return weight[i]; });
  });
}

void run(Queue& queue, const kernel::NesterovMomentum& k) {
  const auto beta = static_cast<float>(k.beta), rest = static_cast<float>(1 - k.beta);
  const auto gradients = ClippedGradient::of(k);
  const auto momenta = Matrix<float>::of(k.momentum), directions = Matrix<float>::of(k.direction);
  for_each_vec(queue, k.momentum, [=] PLAIT_LAMBDA(Index /*row*/, Index c) {
    const Floats before = momenta.load(0, c), g = gradients.load(c);
    if (!gradients.is_finite()) return;
    const auto momentum = Floats::of([&](int i) { return fmaf(beta, before[i], rest * g[i]); });
    momenta.store(0, c, momentum);
    directions.fill(0, c, [&](int i) { return fmaf(beta, momentum[i], rest * g[i]); });
  });
}

void run(Queue& queue, const kernel::DivideByNorm& k) {
  with_element(k.out.type, [&]<class T>(T) { divide_by_norm<T>(queue, k); });
}

void run(Queue& queue, const kernel::Descend& k) {
  const float decay = k.weight_decay;
  const auto* rates = k.rates.data<const float>();
  const auto* squared_norm = k.squared_norm.data<const double>();
  const auto directions = Matrix<float>::of(k.direction), weights = Matrix<float>::of(k.weight);
  const auto rounded = Matrix<Bf16>::of(k.rounded_weight);
  for_each_vec(queue, k.weight, [=] PLAIT_LAMBDA(Index /*row*/, Index c) {
    const Floats w = weights.load(0, c), direction = directions.load(0, c);
    if (!std::isfinite(*squared_norm)) return;
    const auto weight =
        Floats::of([&](int i) { return fmaf(-rates[0], fmaf(decay, w[i], direction[i]), w[i]); });
    weights.store(0, c, weight);
    rounded.fill(0, c, [&](int i) { return weight[i]; });
  });
}

void add_to_diagonals(Queue& queue, const Tensor& x, float value) {
  with_element(x.type, [&]<class T>(T) { add_to_diagonals_of<T>(queue, x, value); });
}

}  // namespace plait::cuda::own
