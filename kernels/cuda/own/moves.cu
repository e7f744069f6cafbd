// Kernels that move rows: copies, embeddings, the key-value cache, and sums of heads.

#include "kernels/cuda/own/kernels.h"
#include "kernels/cuda/simt/launch.h"

namespace plait::cuda::own {
namespace {

// The tensor's bytes as 16-bit elements, for kernels that do not look at the values.
Tensor as_halves(Tensor tensor) {
  tensor.columns = tensor.columns * size_of(tensor.type) / 2;
  tensor.stride = tensor.stride * size_of(tensor.type) / 2;
  tensor.type = DType::bf16;
  return tensor;
}

// A null `from` gives zeros.
void copy_bytes(Queue& queue, const Tensor& from, const Tensor& to) {
  const auto x = Matrix<Bf16>::of(as_halves(from));
  const auto out = Matrix<Bf16>::of(as_halves(to));
  for_each_vec(queue, as_halves(to), [=] PLAIT_LAMBDA(Index row, Index column) {
    out.store(row, column, x.load(row, column));
  });
}

template <class From, class To>
void convert(Queue& queue, const kernel::Copy& k) {
  const auto x = Matrix<From>::of(k.x);
  const auto out = Matrix<To>::of(k.out);
  const bool accumulate = k.accumulate;
  for_each_vec(queue, k.out, [=] PLAIT_LAMBDA(Index row, Index column) {
    const Vec8<From> value = x.load(row, column);
    const Vec8<To> before = accumulate ? out.load(row, column) : Vec8<To>{};
    out.fill(row, column, [&](int i) { return accumulate ? before[i] + value[i] : value[i]; });
  });
}

template <class T>
void sum_heads(Queue& queue, const kernel::SumHeads& k) {
  const auto x = Matrix<T>::of(k.x), out = Matrix<T>::of(k.out);
  const Index size = k.head_size, group = k.group();
  for_each_vec_of_heads(
      queue, out.rows, out.columns / size, size, [=] PLAIT_LAMBDA(Index row, int head, int column) {
        const auto term = [&](Index member) {
          return x.slice_columns((head * group + member) * size, size).load(row, column);
        };
        const Vec8<T> last = term(group - 1);
        auto sum = Vec8<float>::of([&](int i) { return last[i]; });
        for (Index member = group - 2; member >= 0; --member) {
          const Vec8<T> next = term(member);
          sum = Vec8<float>::of([&](int i) { return sum[i] + next[i]; });
        }
        out.slice_columns(head * size, size).fill(row, column, [&](int i) { return sum[i]; });
      });
}

}  // namespace

void run(Queue& queue, const kernel::Zero& k) {
  copy_bytes(queue, {}, k.out.contiguous() ? k.out.reshaped(1, k.out.size()) : k.out);
}

void run(Queue& queue, const kernel::Copy& k) {
  if (k.x.type == k.out.type && !k.accumulate) return copy_bytes(queue, k.x, k.out);
  if (k.x.type == DType::nf4) return widen_nf4(queue, k);
  if (k.out.type == DType::i64) return sum_on_grid(queue, k);
  if (k.out.type == DType::bf16) return convert<float, Bf16>(queue, k);
  with_element(k.x.type, [&]<class T>(T) { convert<T, float>(queue, k); });
}

void run(Queue& queue, const kernel::Embed& k) {
  const auto* ids = k.ids.data<const std::int32_t>();
  const Index first_id = k.first_id;
  const auto table = Matrix<Bf16>::of(as_halves(k.table));
  const auto out = Matrix<Bf16>::of(as_halves(k.out));
  for_each_vec(queue, as_halves(k.out), [=] PLAIT_LAMBDA(Index row, Index column) {
    const Index id = ids[row] - first_id;
    out.store(row, column, id >= 0 && id < table.rows ? table.load(id, column) : Vec8<Bf16>{});
  });
}

void run(Queue& queue, const kernel::StoreCache& k) {
  const auto* positions = k.positions.data<const std::int32_t>();
  const auto x = Matrix<Bf16>::of(as_halves(k.x));
  const auto cache = Matrix<Bf16>::of(as_halves(k.cache));
  const Index per_sample = k.x.rows / k.samples;
  const Index capacity = k.cache.rows / k.samples;
  for_each_vec(queue, as_halves(k.x), [=] PLAIT_LAMBDA(Index row, Index column) {
    cache.store(row / per_sample * capacity + positions[row], column, x.load(row, column));
  });
}

void run(Queue& queue, const kernel::SumHeads& k) {
  with_element(k.x.type, [&]<class T>(T) { sum_heads<T>(queue, k); });
}

}  // namespace plait::cuda::own
