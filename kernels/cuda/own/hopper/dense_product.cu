// Dense products on wgmma. The two blocks of a cluster have 256 rows, and share what they read of
// b.

#include <utility>
#include <vector>

#include "kernels/cuda/own/hopper/product.h"
#include "kernels/cuda/own/kernels.h"

namespace plait::cuda::own::hopper {
namespace {

constexpr int most_parts = 8;

template <class Form>
struct DenseTiles {
  static constexpr int cluster_blocks = 2;

  TileOrder order;
  int rows;
  unsigned batches;
  Index out_stride;
  unsigned part_count;
  DepthCursor parts[most_parts];  // Of the depth.

  PLAIT_PORTABLE unsigned count() const { return order.count() * batches * part_count; }

  template <class Visit>
  PLAIT_DEVICE void for_each(Visit visit) const {
    const auto block = static_cast<unsigned>(block_index());
    const auto clusters = static_cast<unsigned>(block_count()) / cluster_blocks;
    PLAIT_ROLLED
    for (unsigned index = block / cluster_blocks; index < count(); index += clusters) {
      const unsigned matrix = index / order.count();
      const auto batch = static_cast<int>(matrix % batches);
      order.at(index % order.count(), [&](int down, int across) {
        const auto half = static_cast<int>(block % cluster_blocks);
        visit(ProductTile<DepthCursor>{(cluster_blocks * down + half) * block_rows,
                                       across * tile_columns<Form>, rows, batch, batch,
                                       batch * out_stride, parts[matrix / batches]});
      });
    }
  }
};

// A weight's gradient is deep, and may have too few tiles to fill the chip, or to fill its last
// wave. Integers add up in any order, so several clusters can each take some of a tile's leaves.
std::vector<Range> parts_of_depth(const MatmulBatch& k, Index tiles, Index clusters) {
  const Index depth = k.depth();
  if (k.out.type != DType::i64 || k.count > 1) return {{0, depth}};
  std::vector<Index> starts;
  for (Index term = 0; term < depth; term = k.leaves.end_of(term)) starts.push_back(term);
  const Index leaves = std::ssize(starts);
  starts.push_back(depth);

  // An estimate: adding a tile to the output atomically costs as much as this much more depth.
  constexpr Index adding = 1024;
  const auto time = [&](Index count) {
    return divide_up(tiles * count, clusters) * (starts[divide_up(leaves, count)] + adding);
  };
  Index best = 1;
  for (Index count = 2; count <= std::min<Index>(most_parts, leaves); ++count) {
    if (time(count) < time(best)) best = count;
  }
  std::vector<Range> parts(best);
  for (Index part = 0; part < best; ++part) {
    const Range own = shard_of(leaves, best, part);
    parts[part] = {starts[own.begin], starts[own.end]};
  }
  return parts;
}

template <class Form>
void multiply(const Target& target, MatmulBatch k) {
  using Tiles = DenseTiles<Form>;
  Tiles tiles = {tile_order<Form>(k.out.rows, k.out.columns, Tiles::cluster_blocks),
                 static_cast<int>(k.out.rows), static_cast<unsigned>(k.count), k.out_stride, 0};
  const Index clusters = target.multiprocessors / Tiles::cluster_blocks;
  for (const Range part : parts_of_depth(k, tiles.order.count(), clusters)) {
    tiles.parts[tiles.part_count++] = DepthCursor::of(k, part);
  }
  if (tiles.part_count > 1 && !std::exchange(k.accumulate, true)) {
    own::run(target.queue, kernel::Zero{k.out});
  }
  launch_product<Form>(target, map_of(target.queue, k.a, k.count, k.a_stride),
                       map_of(target.queue, k.b, k.count, k.b_stride), k, tiles, tiles.count());
}

}  // namespace

bool suits(const MatmulBatch& k) {
  const auto is_stride = [](Index stride) { return stride > 0 && stride % vec_size == 0; };
  return suits_product(k) && (k.count == 1 || (is_stride(k.a_stride) && is_stride(k.b_stride) &&
                                               is_stride(k.out_stride)));
}

void run(const Target& target, const MatmulBatch& k) {
  with_product_form(k, [&]<class Form>(Form) { multiply<Form>(target, k); });
}

}  // namespace plait::cuda::own::hopper
