// The exact mode's sums, apart from those of products and of the loss.

#include "kernels/cuda/own/kernels.h"
#include "kernels/cuda/simt/launch.h"

namespace plait::cuda::own {
namespace {

using Steps = Matrix<std::int64_t>;

template <class Leaf>
struct AddChunk {
  static constexpr Index chunk_rows = 64;
  Index rows;
  Steps out;
  SumGrid grid;
  Leaf leaf;

  PLAIT_DEVICE void operator()(Index chunk, Index column) const {
    std::int64_t sum = 0;
    for (Index row = chunk * chunk_rows; row < smaller(rows, (chunk + 1) * chunk_rows); ++row) {
      sum += grid.steps(leaf(row, column));
    }
    add_atomically(&out.at(0, column), sum);
  }
};

// Sums leaf(row, column) over the rows into `k.out`.
template <class Leaf>
void sum_columns(Queue& queue, const kernel::ColumnSum& k, const Leaf& leaf) {
  if (!k.accumulate) run(queue, kernel::Zero{k.out});
  for_each_element(queue, divide_up(k.x.rows, AddChunk<Leaf>::chunk_rows), k.x.columns,
                   AddChunk<Leaf>{k.x.rows, Steps::of(k.out), k.grid, leaf});
}

template <class T>
void sum_plain_columns(Queue& queue, const kernel::ColumnSum& k) {
  const auto x = Matrix<T>::of(k.x);
  sum_columns(queue, k,
              [=] PLAIT_LAMBDA(Index row, Index column) { return widen(x.at(row, column)); });
}

template <class T>
void sum_gain_gradient(Queue& queue, const kernel::NormalizeBackward& k) {
  const auto x = Matrix<T>::of(k.x), gradient = Matrix<T>::of(k.out_gradient);
  const auto statistics = Matrix<float>::of(k.statistics);
  sum_columns(queue, {k.x, k.weight_gradient, k.accumulate, k.grid},
              [=] PLAIT_LAMBDA(Index row, Index column) {
                const float normal =
                    (widen(x.at(row, column)) - statistics.at(row, 0)) * statistics.at(row, 1);
                return widen(gradient.at(row, column)) * normal;
              });
}

template <class T>
void add_to_table(Queue& queue, const kernel::EmbedBackward& k) {
  const auto* ids = k.ids.data<const std::int32_t>();
  const auto gradient = Matrix<T>::of(k.out_gradient);
  const auto table = Steps::of(k.table_gradient);
  const Index first_id = k.first_id, padding_id = k.padding_id;
  const SumGrid grid = k.grid;
  for_each_element(
      queue, gradient.rows, gradient.columns, [=] PLAIT_LAMBDA(Index row, Index column) {
        const Index id = ids[row] - first_id;
        if (ids[row] == padding_id || id < 0 || id >= table.rows) return;
        add_atomically(&table.at(id, column), grid.steps(widen(gradient.at(row, column))));
      });
}

template <class T>
void add_leaves(Queue& queue, const kernel::AddLeaves& k) {
  const auto x = Matrix<T>::of(k.x);
  const auto out = Steps::of(k.out);
  const SumGrid grid = k.grid;
  for_each_element(queue, x.rows, x.columns, [=] PLAIT_LAMBDA(Index row, Index column) {
    out.at(row, column) += grid.steps(widen(x.at(row, column)));
  });
}

template <class T>
void round_sums(Queue& queue, const kernel::RoundSums& k) {
  const auto sums = Steps::of(k.sums);
  const auto out = Matrix<T>::of(k.out);
  const float step = 1 / k.steps_per_unit;
  for_each_element(queue, out.rows, out.columns, [=] PLAIT_LAMBDA(Index row, Index column) {
    out.at(row, column) = narrow<T>(static_cast<float>(sums.at(row, column)) * step);
  });
}

}  // namespace

void sum_on_grid(Queue& queue, const kernel::Copy& k) {
  // Unsigned, since a bucket's padding may overflow.
  const auto x = Matrix<std::uint64_t>::of(k.x), out = Matrix<std::uint64_t>::of(k.out);
  for_each_element(queue, x.rows, x.columns, [=] PLAIT_LAMBDA(Index row, Index column) {
    out.at(row, column) += x.at(row, column);
  });
}

void sum_on_grid(Queue& queue, const kernel::ColumnSum& k) {
  with_element(k.x.type, [&]<class T>(T) { sum_plain_columns<T>(queue, k); });
}

void sum_on_grid(Queue& queue, const kernel::NormalizeBackward& k) {
  if (k.weight_gradient)
    with_element(k.x.type, [&]<class T>(T) { sum_gain_gradient<T>(queue, k); });
  if (k.bias_gradient) {
    sum_on_grid(queue, kernel::ColumnSum{k.out_gradient, k.bias_gradient, k.accumulate, k.grid});
  }
}

void sum_on_grid(Queue& queue, const kernel::EmbedBackward& k) {
  if (!k.accumulate) run(queue, kernel::Zero{k.table_gradient});
  with_element(k.out_gradient.type, [&]<class T>(T) { add_to_table<T>(queue, k); });
}

void sum_on_grid(Queue& queue, const kernel::SquareSum& k) {
  constexpr int threads = 256;
  const auto x = Steps::of(k.x), total = Steps::of(k.total);
  const Index blocks =
      std::min(divide_up(x.columns, threads), queue.chip().multiprocessors * Index{8});
  launch<threads>(queue, {blocks, threads, reduction_bytes}, [=] PLAIT_LAMBDA() {
    kernel::WideSum sum;
    for (Index c = thread_in_grid(); c < x.columns; c += block_count() * threads)
      sum.add_square(x.at(0, c));
    for (int index = 0; index < kernel::WideSum::digits; ++index) {
      const std::int64_t digit = reduce_block(sum.digit(index), Add{});
      if (thread_index() == 0) add_atomically(&total.at(0, index), digit);
    }
  });
}

void run(Queue& queue, const kernel::AddLeaves& k) {
  with_element(k.x.type, [&]<class T>(T) { add_leaves<T>(queue, k); });
}

void run(Queue& queue, const kernel::RoundSums& k) {
  with_element(k.out.type, [&]<class T>(T) { round_sums<T>(queue, k); });
}

void run(Queue& queue, const kernel::RoundTotals& k) {
  const auto sums = Steps::of(k.sums);
  const auto totals = Matrix<double>::of(k.totals);
  const auto* gradient_step = k.gradient_step.data<const float>();
  const double steps_per_unit = k.steps_per_unit;
  for_each_element(queue, 1, totals.columns, [=] PLAIT_LAMBDA(Index /*row*/, Index column) {
    const double step = *gradient_step;
    const double total = column + 1 < totals.columns
                             ? sums.at(0, column) / steps_per_unit
                             : kernel::WideSum::value_of(&sums.at(0, column)) * step * step;
    totals.at(0, column) = sums.at(0, sums.columns - 1) == 0 ? total : NAN;
  });
}

}  // namespace plait::cuda::own
