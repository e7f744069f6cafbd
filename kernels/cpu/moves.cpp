#include "kernels/cpu/moves.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <functional>

#include "core/fresh_weights.h"
#include "kernels/cpu/visibility.h"
#include "kernels/reference/elements.h"
#include "kernels/reference/reference.h"

namespace plait::cpu {
namespace {

using namespace kernel;

// Gives each worker a region of x: some rows, or some columns where there are few rows.
template <class Job>
void split(const Team& team, const Tensor& x, const Job& job) {
  team.run(team.workers_for(x.size() / 2), [&](const Worker& worker) {
    if (x.rows >= 4 * worker.count()) return job(Region{worker.share(x.rows), {0, x.columns}});
    job(Region{{0, x.rows}, worker.share(x.columns, 64)});
  });
}

float widen(float x) { return x; }
float widen(std::uint16_t x) { return bf16_to_float(x); }

template <class From>
void widen_row(const From* x, float* out, Index count, bool accumulate) {
  if (accumulate) {
    for (Index i = 0; i < count; ++i) out[i] += widen(x[i]);
  } else {
    for (Index i = 0; i < count; ++i) out[i] = widen(x[i]);
  }
}

void copy_row(const Tensor& x, const Tensor& out, bool accumulate = false) {
  if (x.type == out.type && !accumulate) {
    std::memcpy(out.data(), x.data(), x.bytes());
  } else if (out.type == DType::i64) {
    // Unsigned, since a bucket's padding may overflow.
    const auto* terms = x.data<std::uint64_t>();
    auto* sums = out.data<std::uint64_t>();
    std::transform(terms, terms + x.columns, sums, sums, std::plus());
  } else if (out.type == DType::bf16) {
    std::transform(x.data<float>(), x.data<float>() + x.columns, out.data<std::uint16_t>(),
                   [](float value) { return float_to_bf16(value); });
  } else if (x.type == DType::f16) {
    std::transform(x.data<std::uint16_t>(), x.data<std::uint16_t>() + x.columns, out.data<float>(),
                   f16_to_float);
  } else if (x.type == DType::bf16) {
    widen_row(x.data<std::uint16_t>(), out.data<float>(), x.columns, accumulate);
  } else {
    widen_row(x.data<float>(), out.data<float>(), x.columns, accumulate);
  }
}

template <class From>
void add_leaves(const From* x, const Tensor& sums, const SumGrid grid) {
  for (Index i = 0; i < sums.columns; ++i) sums.data<std::int64_t>()[i] += grid.steps(widen(x[i]));
}

void add_row(const Tensor& x, const Tensor& sums, const SumGrid& grid) {
  if (!grid) return copy_row(x, sums, /*accumulate=*/true);
  x.type == DType::bf16 ? add_leaves(x.data<std::uint16_t>(), sums, grid)
                        : add_leaves(x.data<float>(), sums, grid);
}

// The products read nf4 themselves, so this need not be fast.
void widen_nf4(const Copy& k, const Region& region) {
  for (Index r = region.rows.begin; r < region.rows.end; ++r) {
    const nf4::Row row(k.x.row<std::uint32_t>(r), k.x.columns);
    for (Index c = region.columns.begin; c < region.columns.end; ++c) {
      reference::set(k.out, r, c, row[c]);
    }
  }
}

void clear_row(const Tensor& row) { std::memset(row.data(), 0, row.bytes()); }

}  // namespace

void move(const Zero& k, const Team& team) {
  split(team, k.out, [&](const Region& region) {
    const Tensor out = k.out.slice(region);
    for (Index r = 0; r < out.rows; ++r) clear_row(out.slice_row(r));
  });
}

void move(const Copy& k, const Team& team) {
  split(team, k.out, [&](const Region& region) {
    if (k.x.type == DType::nf4) return widen_nf4(k, region);
    const Tensor x = k.x.slice(region);
    const Tensor out = k.out.slice(region);
    for (Index r = 0; r < out.rows; ++r) copy_row(x.slice_row(r), out.slice_row(r), k.accumulate);
  });
}

void move(const Embed& k, const Team& team) {
  team.run(team.workers_for(k.out.size() / 2), [&](const Worker& worker) {
    const Range rows = worker.share(k.out.rows);
    for (Index r = rows.begin; r < rows.end; ++r) {
      const Index id = k.ids.data<std::int32_t>()[r] - k.first_id;
      if (Range{0, k.table.rows}.contains(id)) {
        copy_row(k.table.slice_row(id), k.out.slice_row(r));
      } else {
        clear_row(k.out.slice_row(r));
      }
    }
  });
}

// Each id belongs to one worker, which adds its rows in order.
void move(const EmbedBackward& k, const Team& team) {
  if (!k.accumulate) move(Zero{k.table_gradient}, team);
  team.run(team.workers_for(k.out_gradient.size()), [&](const Worker& worker) {
    for (Index r = 0; r < k.out_gradient.rows; ++r) {
      if (k.ids.data<std::int32_t>()[r] == k.padding_id) continue;
      const Index id = k.ids.data<std::int32_t>()[r] - k.first_id;
      if (Range{0, k.table_gradient.rows}.contains(id) && id % worker.count() == worker.index()) {
        add_row(k.out_gradient.slice_row(r), k.table_gradient.slice_row(id), k.grid);
      }
    }
  });
}

// It writes only a few numbers, so the reference is fast enough.
void move(const RoundTotals& k, const Team& /*team*/) { run_reference(k); }

void move(const StoreCache& k, const Team& /*team*/) {
  const Index capacity = k.cache.rows / k.samples;
  const Index per_sample = k.x.rows / k.samples;
  for (Index r = 0; r < k.x.rows; ++r) {
    const Index slot = r / per_sample * capacity + k.positions.data<std::int32_t>()[r];
    copy_row(k.x.slice_row(r), k.cache.slice_row(slot));
  }
}

void move(const BuildMask& k, const Team& /*team*/) {
  for (Index r = 0; r < k.out.rows; ++r) {
    const Range seen = seen_keys(k.visibility, k.out.columns, r, r % k.out.columns);
    float* row = k.out.row<float>(r);
    std::fill_n(row, k.out.columns, -HUGE_VALF);
    std::fill(row + seen.begin, row + seen.end, 0.0F);
  }
}

// The CPU's attention draws its masks as it goes, so this need not be fast.
void move(const DrawDropout& k, const Team& /*team*/) { run_reference(k); }

void move(const DrawWeights& k, const Team& team) {
  split(team, k.out, [&](const Region& region) {
    draw_on_host({k.distribution, k.first_row + region.rows.begin,
                  k.first_column + region.columns.begin, k.out.slice(region)});
  });
}

bool is_move(const Kernel& kernel) {
  return std::visit([]<class K>(const K&) { return Move<K>; }, kernel);
}

void launch_move(const Kernel& kernel, const Team& team) {
  std::visit(
      [&]<class K>(const K& k) {
        if constexpr (Move<K>) move(k, team);
      },
      kernel);
}

}  // namespace plait::cpu
