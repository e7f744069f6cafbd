// Reading weights in nf4: into a wider copy, or for the few rows of decoding, straight into sums.

#include "kernels/cuda/own/kernels.h"
#include "kernels/cuda/simt/launch.h"

namespace plait::cuda::own {
namespace {

constexpr int threads = 128;
constexpr int warps = threads / warp_size;
constexpr Index shared_bytes = sizeof nf4::levels;

struct Weights {
  Matrix<std::uint32_t> words;
  std::array<float, 16> levels = nf4::levels;

  // Every thread must call it first. In shared memory each level has a bank to itself, where the
  // constant cache would serve the lanes in turn.
  PLAIT_DEVICE void share_levels() const {
    if (thread_index() < 16) table()[thread_index()] = levels[thread_index()];
    sync_block();
  }
  PLAIT_DEVICE nf4::Row row(Index index) const { return {&words.at(index, 0), words.columns}; }

  template <class T>
  PLAIT_DEVICE static Vec8<T> load(const nf4::Row& row, Index column) {
    const std::uint32_t codes = row.codes_from(column);
    const Index next_run = row.end_of_run(column);
    const float scale = row.scale(column), next_scale = row.scale(next_run);
    const auto in_run = static_cast<int>(next_run - column);
    return Vec8<T>::of(
        [&](int i) { return table()[codes >> (4 * i) & 15U] * (i < in_run ? scale : next_scale); });
  }

  PLAIT_DEVICE static float* table() { return reinterpret_cast<float*>(shared_memory()); }
};

template <class T>
struct Widen {
  Weights x;
  Matrix<T> out;

  PLAIT_DEVICE void operator()() const {
    x.share_levels();
    const nf4::Row row = x.row(block_index());
    for_own_vecs(out.columns,
                 [&](Index c) { out.store(block_index(), c, Weights::load<T>(row, c)); });
  }
};

// A warp for each element of the output. Those of one column are adjacent, and share its weights in
// the cache.
template <class T, class Out>
struct FewRows {
  Matrix<T> a, bias;
  Weights b;
  Matrix<Out> out;
  bool accumulate;
  bool is_routed;
  kernel::Routing routing;

  PLAIT_DEVICE void operator()() const {
    b.share_levels();
    const Index element = block_index() * warps + warp_index();
    const Index r = element % out.rows, c = element / out.rows;
    if (c >= out.columns || (is_routed && r >= routing.filled(out.rows))) return;
    const nf4::Row row = b.row((is_routed ? routing.expert_of(r) * out.columns : 0) + c);
    float sum = 0;
    for (Index d = lane_index() * vec_size; d < a.columns; d += warp_size * vec_size) {
      const Vec8<T> x = a.load(r, d), weights = Weights::load<T>(row, d);
      for_vec([&](int i) { sum += d + i < a.columns ? x[i] * weights[i] : 0; });
    }
    sum = reduce_lanes(sum, warp_size, Add{});
    if (lane_index() > 0) return;
    if (bias) sum += widen(bias.at(0, c));
    out.at(r, c) = narrow<Out>(accumulate ? sum + widen(out.at(r, c)) : sum);
  }
};

Weights weights_of(const Tensor& x) { return {Matrix<std::uint32_t>::of(x)}; }

}  // namespace

void widen_nf4(Queue& queue, const kernel::Copy& k) {
  with_element(k.out.type, [&]<class T>(T) {
    launch<threads>(queue, {k.out.rows, threads, shared_bytes},
                    Widen<T>{weights_of(k.x), Matrix<T>::of(k.out)});
  });
}

void multiply_few_rows(Queue& queue, const kernel::Matmul& k, const kernel::Routing* routing) {
  with_element(k.a.type, [&]<class T>(T) {
    with_element(k.out.type, [&]<class Out>(Out) {
      launch<threads>(queue, {divide_up(k.out.size(), warps), threads, shared_bytes},
                      FewRows<T, Out>{Matrix<T>::of(k.a), Matrix<T>::of(k.bias), weights_of(k.b),
                                      Matrix<Out>::of(k.out), k.accumulate, routing != nullptr,
                                      routing != nullptr ? *routing : kernel::Routing{}});
    });
  });
}

}  // namespace plait::cuda::own
