// Residual sums with dropout, norms of long rows, and the column sums that give their parameters'
// gradients.

#include "kernels/cuda/own/kernels.h"
#include "kernels/cuda/own/residual_sum.h"
#include "kernels/cuda/own/short_norms.h"
#include "kernels/cuda/simt/launch.h"

namespace plait::cuda::own {
namespace {

// Stores the column sums of each chunk of x's rows in out[chunk], or adds them to it. A block takes
// 64 columns.
template <class T>
void sum_chunks(Queue& queue, const Tensor& from, const Tensor& to, bool accumulate) {
  constexpr int across = 8;
  constexpr int down = 32;
  constexpr int width = across * vec_size;
  const auto x = Matrix<T>::of(from);
  const auto out = Matrix<float>::of(to);
  const Index slices = divide_up(x.columns, width);
  const Index chunk_rows = divide_up(x.rows, out.rows);

  const Grid grid = {slices * out.rows, across * down, sizeof(float) * down * width};
  launch<across * down>(queue, grid, [=] PLAIT_LAMBDA() {
    const Index chunk = block_index() / slices;
    const Index first_column = block_index() % slices * width;
    const Index end = smaller(x.rows, (chunk + 1) * chunk_rows);
    Vec8<float> sum;
    for (Index row = chunk * chunk_rows + thread_index() / across; row < end; row += down) {
      const Vec8<T> term = x.load(row, first_column + thread_index() % across * vec_size);
      sum = Vec8<float>::of([&](int i) { return sum[i] + term[i]; });
    }
    reinterpret_cast<Vec8<float>*>(shared_memory())[thread_index()] = sum;
    sync_block();
    const Index column = first_column + thread_index();
    if (thread_index() >= width || column >= out.columns) return;
    const auto* sums = reinterpret_cast<const float*>(shared_memory());
    float total = 0;
    for (int row = 0; row < down; ++row) total += sums[row * width + thread_index()];
    out.at(chunk, column) = accumulate ? out.at(chunk, column) + total : total;
  });
}

// `before` may be null.
template <class T>
void normalize(Queue& queue, const kernel::Sum& before, const kernel::Normalize& k) {
  const auto residual_sum = ResidualSum<T>::of(before);
  const auto x = Matrix<T>::of(k.x);
  const auto weight = Matrix<T>::of(k.weight);
  const auto bias = Matrix<T>::of(k.bias);
  const auto out = Matrix<T>::of(k.out);
  const auto statistics = Matrix<float>::of(k.statistics);
  const bool centred = k.kind == NormKind::layer;
  const float epsilon = k.epsilon;

  launch<most_row_threads>(queue, block_per_row(k.x), [=] PLAIT_LAMBDA() {
    const Index row = block_index();
    // A thread has one vector up to 4,096 columns. Its last stays in registers between the passes.
    Index held_column = 0;
    Vec8<T> held;
    const auto value_at = [&](Index c) { return c == held_column ? held : x.load(row, c); };

    float sum = 0;
    for_own_vecs(x.columns, [&](Index c) {
      held = residual_sum.out ? residual_sum(row, c) : x.load(row, c);
      held_column = c;
      for_vec([&](int i) { sum += held[i]; });
    });
    const float mean = centred ? reduce_block(sum, Add{}) / x.columns : 0;

    float squares = 0;
    for_own_vecs(x.columns, [&](Index c) {
      const Vec8<T> value = value_at(c);
      for_vec([&](int i) {
        if (c + i < x.columns) squares += (value[i] - mean) * (value[i] - mean);
      });
    });
    const float scale = 1 / sqrtf(reduce_block(squares, Add{}) / x.columns + epsilon);

    for_own_vecs(x.columns, [&](Index c) {
      const Vec8<T> value = value_at(c), gain = weight.load(0, c), shift = bias.load(0, c);
      out.fill(row, c, [&](int i) { return (value[i] - mean) * scale * gain[i] + shift[i]; });
    });
    if (thread_index() == 0) {
      statistics.at(row, 0) = mean;
      statistics.at(row, 1) = scale;
    }
  });
}

struct FloatPair {
  float first = 0;
  float second = 0;

  PLAIT_DEVICE FloatPair operator+(FloatPair other) const {
    return {first + other.first, second + other.second};
  }
};

// Each block walks many rows and sums their parameter gradients as it goes, which saves reading the
// activations twice. A thread has the same columns in every row, so those sums need no barrier.
template <class T>
void normalize_backward(Queue& queue, const kernel::SumNormalizeBackward& fused) {
  const kernel::NormalizeBackward& k = fused.normalize;
  const auto dropout = ResidualSum<T>::of(fused.dropout);
  const kernel::ColumnSum results[] = {
      {{}, k.weight_gradient, k.accumulate}, {{}, k.bias_gradient, k.accumulate}, fused.bias};
  const int kinds = fused.bias.out ? 3 : 2;  // How many of `results` are summed.
  const auto gradient = Matrix<T>::of(k.out_gradient);
  const auto x = Matrix<T>::of(k.x);
  const auto weight = Matrix<T>::of(k.weight);
  const auto statistics = Matrix<float>::of(k.statistics);
  const auto residual = Matrix<T>::of(k.residual_gradient);
  const auto x_gradient = Matrix<T>::of(k.x_gradient);
  const bool centred = k.kind == NormKind::layer;

  Grid grid = block_per_row(k.x);
  const Index resident = std::min(16, 1024 / grid.threads);
  grid.blocks = std::min(grid.blocks, queue.chip().multiprocessors * resident);
  const Index width = round_up(x.columns, vec_size);
  const Tensor by_block = queue.scratch(DType::f32, grid.blocks, kinds * width);
  auto* const partials = by_block.data<Vec8<float>>();
  const Index shared_bytes = reduction_bytes + kinds * width * size_of(DType::f32);
  const bool sums_fit = shared_bytes <= queue.chip().shared_bytes;
  if (sums_fit) grid.shared_bytes = shared_bytes;

  launch<most_row_threads>(queue, grid, [=] PLAIT_LAMBDA() {
    Vec8<float>* const partial = partials + block_index() * kinds * width / vec_size;
    Vec8<float>* const sums =
        sums_fit ? reinterpret_cast<Vec8<float>*>(shared_memory() + reduction_bytes) : partial;
    const auto weight_slot = [](Index c) { return c >> 3; };
    const auto bias_slot = [&](Index c) { return (width + c) >> 3; };
    const auto branch_slot = [&](Index c) { return (2 * width + c) >> 3; };
    const auto for_own_slots = [&](auto visit) {
      for (int kind = 0; kind < kinds; ++kind) {
        for_own_vecs(width, [&](Index c) { visit((kind * width + c) >> 3); });
      }
    };
    for_own_slots([&](Index slot) { sums[slot] = {}; });

    for (Index row = block_index(); row < x.rows; row += block_count()) {
      const float mean = statistics.at(row, 0);
      const float scale = statistics.at(row, 1);
      FloatPair totals;
      for_own_vecs(width, [&](Index c) {
        const Vec8<T> dy = gradient.load(row, c), value = x.load(row, c), gain = weight.load(0, c);
        const Vec8<float> of_weight = sums[weight_slot(c)], of_bias = sums[bias_slot(c)];
        const auto normal = [&](int i) { return (value[i] - mean) * scale; };
        for_vec([&](int i) {
          totals = totals + FloatPair{dy[i] * gain[i], dy[i] * gain[i] * normal(i)};
        });
        sums[weight_slot(c)] =
            Vec8<float>::of([&](int i) { return of_weight[i] + dy[i] * normal(i); });
        sums[bias_slot(c)] = Vec8<float>::of([&](int i) { return of_bias[i] + dy[i]; });
      });
      totals = reduce_block(totals, Add{});
      const float mean_gradient = centred ? totals.first / x.columns : 0;
      const float projection = totals.second / x.columns * scale;
      for_own_vecs(width, [&](Index c) {
        const Vec8<T> dy = gradient.load(row, c), value = x.load(row, c), gain = weight.load(0, c);
        const Vec8<T> skip = residual.load(row, c);
        const auto dx = Vec8<T>::of([&](int i) {
          return (dy[i] * gain[i] - mean_gradient - (value[i] - mean) * projection) * scale +
                 skip[i];
        });
        x_gradient.store(row, c, dx);
        const Vec8<T> of_branch = dropout.out ? dropout.from(dx, row, c) : dx;
        if (kinds < 3) return;
        const Vec8<float> before = sums[branch_slot(c)];
        sums[branch_slot(c)] = Vec8<float>::of([&](int i) { return before[i] + of_branch[i]; });
      });
    }
    if (sums_fit) for_own_slots([&](Index slot) { partial[slot] = sums[slot]; });
  });

  for (int kind = 0; kind < kinds; ++kind) {
    kernel::ColumnSum result = results[kind];
    result.x = by_block.slice_columns(Range{0, x.columns}.shifted(kind * width));
    if (result.out) run(queue, result);
  }
}

}  // namespace

void run(Queue& queue, const kernel::ColumnSum& k) {
  if (k.grid) return sum_on_grid(queue, k);
  // Enough chunks to fill the chip, each of at least 128 rows.
  const Index blocks = queue.chip().multiprocessors * Index{16};
  const Index chunks = std::min(k.x.rows / 128, blocks / divide_up(k.x.columns, 64));
  Tensor x = k.x;
  if (chunks > 1) {
    x = queue.scratch(DType::f32, chunks, k.x.columns);
    with_element(k.x.type, [&]<class T>(T) { sum_chunks<T>(queue, k.x, x, false); });
  }
  with_element(x.type, [&]<class T>(T) { sum_chunks<T>(queue, x, k.out, k.accumulate); });
}

void run(Queue& queue, const kernel::Sum& k) {
  with_element(k.out.type, [&]<class T>(T) { for_each_vec(queue, k.out, ResidualSum<T>::of(k)); });
}

void run(Queue& queue, const kernel::Normalize& k) { run(queue, kernel::SumNormalize{{}, k}); }

void run(Queue& queue, const kernel::SumNormalize& k) {
  if (is_short(k.normalize.weight)) return run_on_short_rows(queue, k);
  for (Index head = 0; head < k.normalize.heads(); ++head) {
    with_element(k.normalize.x.type,
                 [&]<class T>(T) { normalize<T>(queue, k.sum, k.normalize.of_head(head)); });
  }
}

void run(Queue& queue, const kernel::NormalizeBackward& k) {
  run(queue, kernel::SumNormalizeBackward{k});
}

void run(Queue& queue, const kernel::SumNormalizeBackward& k) {
  // The rows' kernels sum a branch's bias in fp32, so a sum on a grid follows them.
  kernel::SumNormalizeBackward by_row = k;
  if (k.bias.grid || k.normalize.grid) by_row.bias = {};
  if (is_short(k.normalize.weight)) {
    run_on_short_rows(queue, by_row);
  } else {
    for (Index head = 0; head < k.normalize.heads(); ++head) {
      kernel::NormalizeBackward& own = by_row.normalize = k.normalize.of_head(head);
      // These go first, since `out_gradient` may be overwritten.
      if (own.grid) {
        sum_on_grid(queue, own);
        own.weight_gradient = own.bias_gradient = {};
      }
      with_element(own.x.type, [&]<class T>(T) { normalize_backward<T>(queue, by_row); });
    }
  }
  if (k.bias.out && !by_row.bias.out) run(queue, k.bias);
}

}  // namespace plait::cuda::own
