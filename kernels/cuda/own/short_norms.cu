// Norms of short rows, such as attention's heads. A row lies in the registers of a few adjacent
// lanes, a vector in each, so a block has many rows and needs no barrier for them. One launch takes
// up to two norms, with the rotation that follows them or the residual sum that comes before.

#include <algorithm>
#include <bit>
#include <span>
#include <vector>

#include "kernels/cuda/own/kernels.h"
#include "kernels/cuda/own/residual_sum.h"
#include "kernels/cuda/own/rotation.h"
#include "kernels/cuda/own/short_norms.h"
#include "kernels/cuda/simt/launch.h"

namespace plait::cuda::own {
namespace {

constexpr int threads = warp_size * vec_size;  // Also one for each column of the widest row.

// The vector that a lane has. Lanes without one are past the head's last column, where loads give
// zeros and stores do nothing, and still take part in their warp's shuffles.
struct Place {
  Index token;
  int head;
  int column;
};

// Assigns the heads of all tokens to groups, each of which a block works on at once.
struct Heads {
  Index count = 0;
  int per_token = 1;
  int width = 0;
  int lane_bits = 0;  // A head has 2^lane_bits lanes.

  static Heads of(const Tensor& x, const Tensor& weight) {
    const Index heads = x.columns / weight.columns;
    const auto vecs = static_cast<unsigned>(vecs_in(weight.columns));
    return {x.rows * heads, static_cast<int>(heads), static_cast<int>(weight.columns),
            std::countr_zero(std::bit_ceil(vecs))};
  }

  PLAIT_PORTABLE int lanes() const { return 1 << lane_bits; }
  PLAIT_PORTABLE int per_group() const { return threads >> lane_bits; }
  Index groups() const { return divide_up(count, per_group()); }

  PLAIT_DEVICE int own_column() const { return (thread_index() & (lanes() - 1)) * vec_size; }
  PLAIT_DEVICE Place place_in(Index group) const {
    const Index number = group * per_group() + (thread_index() >> lane_bits);
    if (number >= count) return {0, 0, width};
    const Index token = number / per_token;
    return {token, static_cast<int>(number - token * per_token), own_column()};
  }

  template <class T>
  PLAIT_DEVICE Vec8<T> load(const Matrix<T>& x, Place at) const {
    return x.slice_columns(at.head * width, width).load(at.token, at.column);
  }
  template <class T>
  PLAIT_DEVICE void store(const Matrix<T>& x, Place at, const Vec8<T>& vec) const {
    x.slice_columns(at.head * width, width).store(at.token, at.column, vec);
  }
  // The mean over a head of what each lane has summed for its vector.
  PLAIT_DEVICE float mean(float sum) const { return reduce_lanes(sum, lanes(), Add{}) / width; }
};

template <class T>
struct Norm {
  Heads heads;
  Matrix<T> x, weight, bias, out;
  Matrix<float> statistics;
  bool centred = false;
  float epsilon = 0;

  static Norm of(const kernel::Normalize& k) {
    using M = Matrix<T>;
    return {Heads::of(k.x, k.weight),
            M::of(k.x),
            M::of(k.weight),
            M::of(k.bias),
            M::of(k.out),
            Matrix<float>::of(k.statistics),
            k.kind == NormKind::layer,
            k.epsilon};
  }

  PLAIT_DEVICE Vec8<T> operator()(Place at, const Vec8<T>& value) const {
    const Vec8<T> gain = weight.load(0, at.column), shift = bias.load(0, at.column);
    float sum = 0, squares = 0;
    if (centred) for_vec([&](int i) { sum += value[i]; });
    const float mean = centred ? heads.mean(sum) : 0;
    for_vec([&](int i) {
      if (at.column + i < heads.width) squares += (value[i] - mean) * (value[i] - mean);
    });
    const float scale = 1 / sqrtf(heads.mean(squares) + epsilon);
    if (at.column == 0) {
      statistics.at(at.token, 2 * at.head) = mean;
      statistics.at(at.token, 2 * at.head + 1) = scale;
    }
    return Vec8<T>::of([&](int i) { return (value[i] - mean) * scale * gain[i] + shift[i]; });
  }
};

// A block has one group. Those of the second norm follow those of the first.
template <class T>
struct Forward {
  Norm<T> norms[2];
  Index first_blocks;
  ResidualSum<T> before;
  Rotation after;

  PLAIT_DEVICE void operator()() const {
    const bool second = block_index() >= first_blocks;
    const Norm<T>& norm = norms[second ? 1 : 0];
    const Place at = norm.heads.place_in(block_index() - (second ? first_blocks : 0));
    const Vec8<T> x = before.out ? before(at.token, at.column) : norm.heads.load(norm.x, at);
    norm.heads.store(norm.out, at, after.turn_across_lanes(norm(at, x), at.token, at.column));
  }
};

// `before` and `after` may be null.
void normalize(Queue& queue, const kernel::Sum& before, std::span<const kernel::Normalize> norms,
               const kernel::Rotate& after) {
  with_element(norms[0].x.type, [&]<class T>(T) {
    Forward<T> body{.before = ResidualSum<T>::of(before), .after = Rotation::of(after)};
    std::ranges::transform(norms, body.norms, Norm<T>::of);
    body.first_blocks = body.norms[0].heads.groups();
    launch<threads>(queue, {body.first_blocks + body.norms[1].heads.groups(), threads}, body);
  });
}

// A lane's part of a parameter's gradient. `Total` is float, or int64 on a grid.
template <class Total>
struct LaneSums {
  Total at[vec_size] = {};

  template <class Leaf>
  PLAIT_DEVICE void add(const SumGrid& grid, Leaf leaf) {
    for_vec([&](int i) {
      if constexpr (std::is_same_v<Total, float>) {
        at[i] += leaf(i);
      } else {
        at[i] += grid.steps(leaf(i));
      }
    });
  }

  // Adds up the block's. Floats go to the block's own row of `out`, and integers into its one row.
  PLAIT_DEVICE void store(const Heads& heads, const Matrix<Total>& out, Index block) const {
    if (!out) return;
    auto* all = reinterpret_cast<Total*>(shared_memory());
    for_vec([&](int i) { all[thread_index() * vec_size + i] = at[i]; });
    sync_block();
    if (const int column = thread_index(); column < heads.width) {
      Total total = 0;
      for (int head = 0; head < heads.per_group(); ++head) {
        total += all[head * heads.lanes() * vec_size + column];
      }
      if constexpr (std::is_same_v<Total, float>) {
        out.at(block, column) = total;
      } else {
        add_atomically(&out.at(0, column), total);
      }
    }
    sync_block();
  }
};

template <class T, class Total>
struct NormBackward {
  Heads heads;
  Index groups = 0;
  Index blocks = 0;
  Matrix<T> gradient, x, weight, residual, x_gradient;
  Matrix<float> statistics;
  bool centred = false;
  SumGrid grid;
  Matrix<Total> totals[3];  // For the weight, the bias, and the bias of the branch before the norm.
};

// A block walks many groups, and sums their parameters' gradients in registers as it goes. `more`
// means a bias, a residual or dropout. Without it, bf16 needs few enough registers for three blocks
// on a multiprocessor in place of two.
template <class T, class Total, bool more>
struct Backward {
  static constexpr int resident_blocks = more || !std::is_same_v<T, Bf16> ? 2 : 3;

  NormBackward<T, Total> norms[2];
  Rotation before;
  ResidualSum<T> dropout;

  PLAIT_DEVICE void operator()() const {
    const bool second = block_index() >= norms[0].blocks;
    const NormBackward<T, Total>& norm = norms[second ? 1 : 0];
    const Heads& heads = norm.heads;
    const Index block = block_index() - (second ? norms[0].blocks : 0);
    const Vec8<T> gain = norm.weight.load(0, heads.own_column());
    LaneSums<Total> of_weight, of_bias, of_branch;

    for (Index group = block; group < norm.groups; group += norm.blocks) {
      const Place at = heads.place_in(group);
      const Vec8<T> turned = heads.load(norm.gradient, at), value = heads.load(norm.x, at);
      const Vec8<T> skip = more && norm.residual ? heads.load(norm.residual, at) : Vec8<T>{};
      const float mean = norm.statistics.at(at.token, 2 * at.head);
      const float scale = norm.statistics.at(at.token, 2 * at.head + 1);
      const Vec8<T> dy = before.turn_across_lanes(turned, at.token, at.column);
      const auto normal = [&](int i) { return (value[i] - mean) * scale; };

      float sum = 0, along_normal = 0;
      for_vec([&](int i) {
        sum += dy[i] * gain[i];
        along_normal += dy[i] * gain[i] * normal(i);
      });
      const float mean_gradient = norm.centred ? heads.mean(sum) : 0;
      const float projection = heads.mean(along_normal);
      const auto dx = Vec8<T>::of([&](int i) {
        return (dy[i] * gain[i] - mean_gradient - normal(i) * projection) * scale + skip[i];
      });
      heads.store(norm.x_gradient, at, dx);

      if (norm.totals[0]) of_weight.add(norm.grid, [&](int i) { return dy[i] * normal(i); });
      if constexpr (more) {
        if (norm.totals[1]) of_bias.add(norm.grid, [&](int i) { return dy[i]; });
        const Vec8<T> branch = dropout.out ? dropout.from(dx, at.token, at.column) : dx;
        if (std::is_same_v<Total, float> && at.column < heads.width) {
          of_branch.add(norm.grid, [&](int i) { return branch[i]; });
        }
      }
    }
    of_weight.store(heads, norm.totals[0], block);
    if constexpr (more) {
      of_bias.store(heads, norm.totals[1], block);
      of_branch.store(heads, norm.totals[2], block);
    }
  }
};

// The norms take their `out_gradient` through `before`, unless that is null.
template <class T, class Total, bool more>
void launch_backward(Queue& queue, const kernel::Rotate& before,
                     std::span<const kernel::SumNormalizeBackward> norms) {
  using Body = Backward<T, Total, more>;
  using M = Matrix<T>;
  Body body{.before = Rotation::of(before), .dropout = ResidualSum<T>::of(norms[0].dropout)};
  Index all_columns = 0;
  for (const auto& k : norms) all_columns += k.normalize.x.columns;
  const Index resident = queue.chip().multiprocessors * Index{Body::resident_blocks};

  std::vector<kernel::ColumnSum> over_blocks;
  auto* norm = body.norms;
  for (const auto& [k, dropout, branch_bias] : norms) {
    const Heads heads = Heads::of(k.x, k.weight);
    const Index blocks = std::clamp(resident * k.x.columns / all_columns, Index{1}, heads.groups());
    const auto totals_for = [&](const Tensor& out, bool accumulate) {
      if (out && std::is_same_v<Total, float>) {
        over_blocks.push_back({queue.scratch(DType::f32, blocks, heads.width), out, accumulate});
        return Matrix<Total>::of(over_blocks.back().x);
      }
      if (out && !accumulate) run(queue, kernel::Zero{out});
      return Matrix<Total>::of(out);
    };
    *norm++ = {.heads = heads,
               .groups = heads.groups(),
               .blocks = blocks,
               .gradient = M::of(k.out_gradient),
               .x = M::of(k.x),
               .weight = M::of(k.weight),
               .residual = M::of(k.residual_gradient),
               .x_gradient = M::of(k.x_gradient),
               .statistics = Matrix<float>::of(k.statistics),
               .centred = k.kind == NormKind::layer,
               .grid = k.grid,
               .totals = {totals_for(k.weight_gradient, k.accumulate),
                          totals_for(k.bias_gradient, k.accumulate),
                          totals_for(branch_bias.out, branch_bias.accumulate)}};
  }
  const Grid grid = {body.norms[0].blocks + body.norms[1].blocks, threads,
                     threads * sizeof(LaneSums<Total>)};
  launch<threads, Body::resident_blocks>(queue, grid, body);
  for (const kernel::ColumnSum& sum : over_blocks) run(queue, sum);
}

void normalize_backward(Queue& queue, const kernel::Rotate& before,
                        std::span<const kernel::SumNormalizeBackward> norms) {
  const bool more = std::ranges::any_of(norms, [](const kernel::SumNormalizeBackward& k) {
    return k.normalize.bias_gradient || k.normalize.residual_gradient || k.dropout.out ||
           k.bias.out;
  });
  const auto launch_with = [&]<class T, class Total>(T, Total) {
    more ? launch_backward<T, Total, true>(queue, before, norms)
         : launch_backward<T, Total, false>(queue, before, norms);
  };
  with_element(norms[0].normalize.x.type, [&](auto element) {
    norms[0].normalize.grid ? launch_with(element, std::int64_t{}) : launch_with(element, float{});
  });
}

// Launches the parts in turn, unless the lanes that hold a head can also turn it.
bool runs_in_parts(Queue& queue, const kernel::Fused auto& k) {
  if (is_short(k.queries.weight) && Rotation::suits_lanes(k.rotate)) return false;
  for_each_part(k, [&](const auto& part) { run(queue, part); });
  return true;
}

}  // namespace

void run_on_short_rows(Queue& queue, const kernel::SumNormalize& k) {
  normalize(queue, k.sum, {&k.normalize, 1}, {});
}

void run_on_short_rows(Queue& queue, const kernel::SumNormalizeBackward& k) {
  normalize_backward(queue, {}, {&k, 1});
}

void run(Queue& queue, const kernel::NormalizeRotate& k) {
  if (runs_in_parts(queue, k)) return;
  const kernel::Normalize norms[] = {k.queries, k.keys};
  normalize(queue, {}, norms, k.rotate);
}

void run(Queue& queue, const kernel::NormalizeRotateBackward& k) {
  if (runs_in_parts(queue, k)) return;
  kernel::SumNormalizeBackward norms[] = {{k.queries}, {k.keys}};
  const Index queries = k.queries.x.columns;
  norms[0].normalize.out_gradient = k.rotate.x.slice_columns({0, queries});
  norms[1].normalize.out_gradient = k.rotate.x.slice_columns({queries, k.rotate.x.columns});
  normalize_backward(queue, k.rotate, norms);
}

}  // namespace plait::cuda::own
