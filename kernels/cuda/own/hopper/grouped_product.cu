// All the experts' products in one launch, on wgmma. The blocks read the experts' sizes on the GPU,
// so the host never waits to learn them.

#include "kernels/cuda/own/hopper/product.h"

namespace plait::cuda::own::hopper {
namespace {

// Routed rows times their experts' weights. An expert's last tile reads on into the next one's
// rows, and stores none of them.
template <class Form>
struct RoutedRowTiles {
  static constexpr int cluster_blocks = 1;

  ExpertRows routed;
  unsigned across;  // In tiles.
  DepthCursor start;

  template <class Visit>
  PLAIT_DEVICE void for_each(Visit visit) const {
    // Of this block's next tile, from the expert's first.
    auto index = static_cast<unsigned>(block_index());
    int begin = routed.start_of(0);
    PLAIT_ROLLED
    for (int expert = 0; expert < routed.experts; ++expert) {
      const int end = routed.start_of(expert + 1);
      const unsigned count = (end - begin + block_rows - 1) / block_rows * across;
      PLAIT_ROLLED
      for (; index < count; index += static_cast<unsigned>(block_count())) {
        visit(ProductTile<DepthCursor>{begin + static_cast<int>(index / across) * block_rows,
                                       static_cast<int>(index % across) * tile_columns<Form>, end,
                                       0, expert, 0, start});
      }
      index -= count;
      begin = end;
    }
  }
};

// The gradients of the experts' weights: each is a sum over that expert's rows.
template <class Form>
struct WeightGradientTiles {
  static constexpr int cluster_blocks = 1;

  ExpertRows routed;
  TileOrder order;
  int rows;          // Of one expert's gradient.
  Index out_stride;  // From one to the next.
  bool accumulate;

  template <class Visit>
  PLAIT_DEVICE void for_each(Visit visit) const {
    PLAIT_ROLLED
    for (auto index = static_cast<unsigned>(block_index()); index < order.count() * routed.experts;
         index += static_cast<unsigned>(block_count())) {
      const auto expert = static_cast<int>(index / order.count());
      const RoutedCursor start = routed.cursor(expert, Form::on_grid);
      if (start.begin == start.depth && accumulate) continue;
      order.at(index % order.count(), [&](int down, int across) {
        visit(ProductTile<RoutedCursor>{down * block_rows, across * tile_columns<Form>, rows, 0, 0,
                                        expert * out_stride, start});
      });
    }
  }
};

template <class Form>
void multiply(const Target& target, const kernel::GroupedMatmul& k) {
  const int experts = k.routing.experts;
  const TensorMap a = map_of(target.queue, k.a);
  if constexpr (Form::transpose_a) {
    const Index rows = k.a.columns;
    const WeightGradientTiles<Form> tiles = {
        ExpertRows::of(k), tile_order<Form>(rows, k.out.columns, 1), static_cast<int>(rows),
        rows * k.out.stride, k.accumulate};
    launch_product<Form>(target, a, map_of(target.queue, k.b), k, tiles,
                         Index{experts} * tiles.order.count());
  } else {
    const Tensor weights = k.b.first_rows(k.b.rows / experts);
    const TileOrder order = tile_order<Form>(k.out.rows, k.out.columns, 1);
    launch_product<Form>(target, a,
                         map_of(target.queue, weights, experts, weights.rows * weights.stride), k,
                         RoutedRowTiles<Form>{ExpertRows::of(k), order.across, DepthCursor::of(k)},
                         (Index{order.down} + experts) * order.across);
  }
}

}  // namespace

bool suits(const kernel::GroupedMatmul& k) { return suits_product(k); }

void run(const Target& target, const kernel::GroupedMatmul& k) {
  with_product_form(k, [&]<class Form>(Form) { multiply<Form>(target, k); });
}

}  // namespace plait::cuda::own::hopper
