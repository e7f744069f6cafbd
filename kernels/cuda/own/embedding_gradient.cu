// An embedding's gradient, in a fixed order and without atomics.
//
// The tokens are sorted by id and cut into pieces of equal length, which are summed side by side.
// So the 1,500 rows of a frequent token take 32 additions in each of 47 pieces, and 47 more to join
// the pieces, where adding them row by row would keep the whole chip waiting for one warp.

#include "kernels/cuda/own/kernels.h"
#include "kernels/cuda/simt/launch.h"

namespace plait::cuda::own {
namespace {

constexpr Index piece_rows = 32;
constexpr int tile_rows = 512;
// The sort searches every tile for every token, so longer micro-batches are taken in parts.
constexpr Index most_sorted_rows = 16384;

struct alignas(8) Token {
  std::int32_t id;
  std::int32_t row;

  PLAIT_DEVICE bool precedes(Token other) const {
    return id < other.id || (id == other.id && row < other.row);
  }
};

// Sorts each tile of the tokens by id, and equal ids by row. A token's place is the number of those
// that come before it, and a warp counts for eight at once.
const Token* sort_tiles(Queue& queue, const Tensor& unsorted) {
  constexpr int threads = 256;
  const auto* ids = unsorted.data<const std::int32_t>();
  const auto count = static_cast<int>(unsorted.rows);
  auto* const tiles = static_cast<Token*>(queue.reserve(count * sizeof(Token)));
  const Grid grid = {divide_up(vecs_in(count) * warp_size, threads), threads};
  launch<threads>(queue, grid, [=] PLAIT_LAMBDA() {
    const auto first = static_cast<int>(thread_in_grid() / warp_size * vec_size);
    const int begin = first / tile_rows * tile_rows, end = smaller(begin + tile_rows, count);
    int own[vec_size], before[vec_size] = {};
    for_vec([&](int i) { own[i] = ids[smaller(first + i, count - 1)]; });
    for (int row = begin + lane_index(); row < end; row += warp_size) {
      const Token other = {ids[row], row};
      for_vec([&](int i) { before[i] += other.precedes({own[i], first + i}); });
    }
    for_vec([&](int i) {
      const int place = begin + reduce_lanes(before[i], warp_size, Add{});
      if (lane_index() == 0 && first + i < count) tiles[place] = {own[i], first + i};
    });
  });
  return tiles;
}

// Merges the sorted tiles. A token's thread counts those before it by a binary search in every
// tile, in eight at once so that their loads overlap. Its id is then counted from the table's first
// row, and padding is put outside the table.
const Token* sort_by_id(Queue& queue, const Tensor& unsorted, Index first_id, Index padding_id) {
  constexpr int threads = 128;
  const Token* tiles = sort_tiles(queue, unsorted);
  const auto count = static_cast<int>(unsorted.rows);
  auto* const sorted = static_cast<Token*>(queue.reserve(count * sizeof(Token)));
  launch<threads>(queue, {divide_up(count, threads), threads}, [=] PLAIT_LAMBDA() {
    if (thread_in_grid() >= count) return;
    const Token own = tiles[thread_in_grid()];
    int place = 0;
    for (int first = 0; first < count; first += vec_size * tile_rows) {
      int before[vec_size] = {};
      // The steps are 256, 128, ... 1, and 1 again for a tile that is wholly before it.
      for (int left = tile_rows; left > 0; left /= 2) {
        const int step = (left + 1) / 2;
        for_vec([&](int i) {
          const int last = first + i * tile_rows + before[i] + step - 1;
          const bool is_before = tiles[smaller(last, count - 1)].precedes(own);
          before[i] += is_before && last < count ? step : 0;
        });
      }
      for_vec([&](int i) { place += before[i]; });
    }
    const Index id = own.id == padding_id ? -1 : own.id - first_id;
    sorted[place] = {static_cast<std::int32_t>(id), own.row};
  });
  return sorted;
}

// The sorted tokens. A run is the adjacent tokens with one id.
struct Pieces {
  const Token* tokens;
  Index count;

  PLAIT_DEVICE int first_id(Index piece) const { return tokens[piece * piece_rows].id; }
  // Whether its first run began in an earlier piece.
  PLAIT_DEVICE bool continues(Index piece) const {
    return piece > 0 && piece * piece_rows < count &&
           tokens[piece * piece_rows - 1].id == first_id(piece);
  }
};

template <class T>
PLAIT_DEVICE Vec8<float> plus(const Vec8<float>& sum, const Vec8<T>& term) {
  return Vec8<float>::of([&](int i) { return sum[i] + term[i]; });
}

// Ignores an id that another rank holds.
PLAIT_DEVICE void add_to_table(const Matrix<float>& table, Index id, Index column,
                               const Vec8<float>& sum) {
  if (id >= 0 && id < table.rows) table.store(id, column, plus(table.load(id, column), sum));
}

template <class T>
void add_rows(Queue& queue, const kernel::EmbedBackward& k, Range rows) {
  const Pieces pieces = {sort_by_id(queue, k.ids.slice_rows(rows), k.first_id, k.padding_id),
                         rows.size()};
  const auto gradient = Matrix<T>::of(k.out_gradient.slice_rows(rows));
  const auto table = Matrix<float>::of(k.table_gradient);
  const Tensor by_piece = queue.scratch(DType::f32, divide_up(rows.size(), piece_rows),
                                        round_up(table.columns, vec_size));
  const auto carried = Matrix<float>::of(by_piece);

  // Only the piece in which a run begins adds to the table. The others set their sums aside.
  for_each_vec(queue, by_piece, [=] PLAIT_LAMBDA(Index piece, Index column) {
    const Index end = smaller(pieces.count, (piece + 1) * piece_rows);
    bool carries = pieces.continues(piece);
    Vec8<float> sum;
    for (Index place = piece * piece_rows; place < end; ++place) {
      const Token token = pieces.tokens[place];
      sum = plus(sum, gradient.load(token.row, column));
      if (place + 1 < end && pieces.tokens[place + 1].id == token.id) continue;
      carries ? carried.store(piece, column, sum) : add_to_table(table, token.id, column, sum);
      carries = false;
      sum = {};
    }
  });

  // The first piece that continues a run adds all that was set aside for it.
  for_each_vec(queue, by_piece, [=] PLAIT_LAMBDA(Index piece, Index column) {
    const int id = pieces.first_id(piece);
    const auto has_share = [&](Index p) { return pieces.continues(p) && pieces.first_id(p) == id; };
    if (!has_share(piece) || has_share(piece - 1)) return;
    Vec8<float> sum;
    for (Index p = piece; has_share(p); ++p) sum = plus(sum, carried.load(p, column));
    add_to_table(table, id, column, sum);
  });
}

}  // namespace

void run(Queue& queue, const kernel::EmbedBackward& k) {
  if (k.grid) return sum_on_grid(queue, k);
  if (!k.accumulate) run(queue, kernel::Zero{k.table_gradient});
  const Index batches = divide_up(k.ids.rows, most_sorted_rows);
  for (Index batch = 0; batch < batches; ++batch) {
    with_element(k.out_gradient.type,
                 [&]<class T>(T) { add_rows<T>(queue, k, shard_of(k.ids.rows, batches, batch)); });
  }
}

}  // namespace plait::cuda::own
