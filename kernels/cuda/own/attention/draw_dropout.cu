#include "kernels/cuda/own/attention/softmax_options.h"
#include "kernels/cuda/own/kernels.h"
#include "kernels/cuda/simt/launch.h"

namespace plait::cuda::own {

// A block takes a row of one head's tiles, and its warps take the tiles in turn.
void run(Queue& queue, const kernel::DrawDropout& k) {
  using kernel::SeenTiles;
  constexpr int warps = 4;
  const SoftmaxOptions options = SoftmaxOptions::of(k.layout, k.softmax_options);
  const SeenTiles tiles = k.tiles();
  const int heads = k.layout.heads;
  auto* const out = k.out.data<std::uint8_t>();
  const Grid grid = {k.out.rows * tiles.rows, warps * warp_size};
  launch<warps * warp_size>(queue, grid, [=] PLAIT_LAMBDA() {
    const auto block = static_cast<unsigned>(block_index());
    const int head = block / tiles.rows, row = block % tiles.rows;
    std::uint8_t* const of_head = out + head * tiles.count() * SeenTiles::bytes_each;
    const DropoutGenerator draw = options.dropout.draw();
    for (int column = tiles.first_column(row) + warp_index(); column <= row; column += warps) {
      of_head[tiles.number(row, column) * SeenTiles::bytes_each + lane_index()] =
          options.kept(draw, head / heads, head % heads, row * SeenTiles::side,
                       column * SeenTiles::side, lane_index());
    }
  });
}

}  // namespace plait::cuda::own
