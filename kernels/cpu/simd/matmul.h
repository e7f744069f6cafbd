#pragma once

// Each worker takes one block of the output. It packs a piece of b that fits its L2 cache, and
// sweeps it with strips of a that stay in L1, so that the output is written along its rows. a is
// read where it lies, unless it is transposed. A worker that is done takes strips from the others,
// and reads what they have packed.

#include "kernels/cpu/simd/activations.h"
#include "kernels/cpu/simd/grid_tiles.h"
#include "kernels/cpu/simd/tiles.h"

namespace plait::cpu {
namespace {

constexpr Index depth_block = 512;
static_assert(depth_block >= kernel::Matmul::largest_leaf);
constexpr Index column_block = 128;
constexpr Index row_block = 256 * tile_rows;
constexpr Index rows_per_piece = 4 * tile_rows;
constexpr Index few_rows = 16;

// A product with whatever may be fused to it. All but the product may be null.
struct FusedMatmul {
  kernel::Matmul matmul;
  kernel::Activate activate;
  kernel::ActivateBackward activate_backward;
  kernel::ColumnSum bias;
  // For an expert's weight gradient in the exact mode, whose leaves differ in length: the routed
  // row at which each starts. The product's depth starts at the row `first_term`.
  std::span<const std::int32_t> leaf_starts;
  Index first_term = 0;

  Index end_of_leaf(Index term) const {
    if (leaf_starts.empty()) return matmul.leaves.end_of(term);
    return *std::upper_bound(leaf_starts.begin(), leaf_starts.end(), first_term + term) -
           first_term;
  }
};

// The size that cuts `count` into the fewest pieces of at most `limit`, and about equal ones.
inline Index piece_size(Index count, Index limit, Index unit) {
  return round_up(divide_up(count, divide_up(count, limit)), unit);
}

// What the product starts from: the output, the bias, or nothing.
inline Matrix addend_of(const kernel::Matmul& k, Index row, Index column) {
  if (k.accumulate) return matrix_of(k.out).from(row, column);
  return {k.bias ? k.bias.data<float>() + column : nullptr, 0};
}

// Lays out `columns` of b as panels one tile wide, each contiguous in the order it is read. A
// 16-bit panel is widened into `staging` before it is transposed.
template <class Weight>
void pack_b(MatrixOf<Weight> b, bool transposed, Range depths, Range columns, float* packed,
            Matrix staging) {
  const auto panel = [&](Index c) { return Matrix{packed + c * depths.size(), tile_columns}; };
  const auto width = [&](Index c) { return std::min(tile_columns, columns.size() - c); };
  if (transposed) {
    for (Index c = 0; c < columns.size(); c += tile_columns) {
      const MatrixOf<Weight> rows = b.from(columns.begin + c, depths.begin);
      if constexpr (std::is_same_v<Weight, float>) {
        transpose_padded(rows, panel(c), width(c), depths.size());
      } else {
        copy_padded(rows, staging, width(c), depths.size());
        transpose_padded(staging, panel(c), width(c), depths.size());
      }
    }
    return;
  }
  constexpr Index together = 8;
  for (Index d = 0; d < depths.size(); d += together) {
    for (Index c = 0; c < columns.size(); c += tile_columns) {
      copy_padded(b.from(depths.begin + d, columns.begin + c), panel(c).from(d, 0),
                  std::min(together, depths.size() - d), width(c));
    }
  }
}

// A bias's gradient in some `rows` of the output, summed from a transposed a while that is being
// read anyway. Of the blocks in those rows, the first does it.
class BiasSums {
 public:
  BiasSums(const kernel::ColumnSum& k, const Region& block, Worker& worker)
      : k_(k),
        rows_(block.rows),
        sums_(k.out && block.columns.begin == 0 ? take_zeros(worker, rows_.size()) : nullptr) {}

  void add(Range depths) const {
    for (Index d = depths.begin; sums_ != nullptr && d < depths.end; ++d) {
      add_row(k_.x.row<float>(d) + rows_.begin, sums_, rows_.size());
    }
  }

  void store() const {
    if (sums_ == nullptr) return;
    sum_into(sums_, k_.out.data<float>() + rows_.begin, rows_.size(), k_.accumulate);
  }

 private:
  const kernel::ColumnSum& k_;
  Range rows_;
  float* sums_;
};

// Lays out `rows` of a transposed a as strips one tile high.
void pack_a(Matrix a, Range rows, Range depths, float* packed, const BiasSums& bias) {
  constexpr Index together = 8;
  for (Index first = 0; first < depths.size(); first += together) {
    const Index last = std::min(first + together, depths.size());
    bias.add(Range{first, last}.shifted(depths.begin));
    for (Index r = 0; r < rows.size(); r += tile_rows) {
      const Index height = std::min<Index>(tile_rows, rows.size() - r);
      for (Index d = first; d < last; ++d) {
        const float* from = a.row(depths.begin + d) + rows.begin + r;
        float* to = packed + r * depths.size() + d * tile_rows;
        if (height == tile_rows) {
          std::memcpy(to, from, tile_rows * sizeof(float));
        } else {
          for (Index i = 0; i < height; ++i) to[i] = from[i];
        }
      }
    }
  }
}

// A tile whose last vector would reach past the end of the output's rows.
[[gnu::noinline]] void multiply_edge(Product p, Index rows, Index columns) {
  float tile[tile_rows * tile_columns];
  const Matrix out = std::exchange(p.out, {tile, tile_columns});
  const Matrix addend = std::exchange(p.addend, {});
  tile_function(rows, columns)(p, 0, 0);
  for (Index r = 0; r < rows; ++r) {
    for_vectors(columns, [&](auto part) {
      const Floats sum = load(p.out.row(r) + part.first);
      part.write(out.row(r), addend.data == nullptr ? sum : sum + part.read(addend.row(r)));
    });
  }
}

// One strip of a times all the panels of a packed b. Meanwhile the next one's start is fetched.
inline void multiply_strip(Product p, Index rows, Index columns, Matrix next_a) {
  const TileFunction whole_tile = tile_function(rows, tile_columns);
  for (Index c = 0; c < columns; c += tile_columns) {
    PLAIT_UNROLLED
    for (int r = 0; r < tile_rows; ++r) {
      for (Index line = 0; line < tile_columns; line += cache_line) {
        __builtin_prefetch(next_a.row(r) + c + line, 0, 2);
        __builtin_prefetch(p.out.row(r) + line + cache_line - 1, 1, 2);
      }
    }
    if (columns - c >= tile_columns) {
      whole_tile(p, 0, 0);
    } else {
      multiply_edge(p, rows, columns - c);
    }
    p.b.data += p.depth * tile_columns;
    p.out.data += tile_columns;
    if (p.addend.data != nullptr) p.addend.data += tile_columns;
  }
}

// The activation, or its gradient, follows while the product is still in cache.
void activate_block(const FusedMatmul& k, const Region& block) {
  for (Index r = block.rows.begin; r < block.rows.end; ++r) {
    if (k.activate.x) activate_row(k.activate, r, block.columns);
    if (k.activate_backward.x) activate_row_backward(k.activate_backward, r, block.columns);
  }
}

// The depths that are packed and multiplied together. On a grid they are whole leaves.
class DepthBlock {
 public:
  DepthBlock(const FusedMatmul& fused, Index first) : depths_{first, first} {
    const kernel::Matmul& k = fused.matmul;
    const Index total = k.depth();
    if (!k.grid) depths_.end = std::min(total, first + piece_size(total, depth_block, cache_line));
    while (k.grid && depths_.end < total) {
      const Index end = std::min(total, fused.end_of_leaf(depths_.end));
      if (end - first > depth_block) break;
      leaves_[count_++] = end - std::exchange(depths_.end, end);
    }
  }

  Range depths() const { return depths_; }
  std::span<const int> leaves() const { return {leaves_, count_}; }

 private:
  Range depths_;
  std::size_t count_ = 0;
  int leaves_[depth_block];
};

// The terms in `depths` of one block of the output. b is packed, and so is a transposed a.
struct PackedProduct {
  const FusedMatmul& fused;
  Region block;
  Range depths;
  std::span<const int> leaves;
  float* packed_a;
  float* packed_b;

  void add_strip(Index r) const {
    const kernel::Matmul& k = fused.matmul;
    const Index depth = depths.size();
    const Index height = std::min<Index>(tile_rows, block.rows.end - r);
    const Matrix a = k.transpose_a ? Matrix{packed_a + (r - block.rows.begin) * depth, depth}
                                   : matrix_of(k.a).from(r, depths.begin);
    const Factor factor = k.transpose_a ? Factor{a.data, 1, tile_rows} : as_factor(a);
    const Index width = block.columns.size();
    const bool adds = k.accumulate || depths.begin > 0;
    if (k.grid) {
      const auto sums = matrix_of<std::int64_t>(k.out).from(r, block.columns.begin);
      return multiply_strip_on_grid({factor, packed_b, leaves, sums, VectorGrid(k.grid)}, depth,
                                    height, width, adds, a.from(tile_rows, 0));
    }
    const Matrix out = matrix_of(k.out).from(r, block.columns.begin);
    const bool is_last = depths.end == k.depth();
    // The bias comes last, as it would in a kernel of its own.
    const Matrix bias = k.bias && is_last ? addend_of(k, r, block.columns.begin) : Matrix{};
    multiply_strip({factor, {packed_b, tile_columns}, depth, out, adds ? out : bias}, height, width,
                   a.from(tile_rows, 0));
    for (Index i = 0; adds && bias.data != nullptr && i < height; ++i)
      add_row(bias.data, out.row(i), width);
    if (is_last) activate_block(fused, {{r, r + height}, block.columns});
  }

  void add(const Worker& worker) const {
    worker.run_stealable(divide_up(block.rows.size(), rows_per_piece),
                         [this](Index piece, const Worker&) {
                           const Index first = block.rows.begin + piece * rows_per_piece;
                           const Index end = std::min(first + rows_per_piece, block.rows.end);
                           for (Index r = first; r < end; r += tile_rows) add_strip(r);
                         });
  }
};

void multiply_packed(const FusedMatmul& fused, const Region& block, Worker worker) {
  const kernel::Matmul& k = fused.matmul;
  float* packed_b = worker.take(depth_block * column_block);
  float* packed_a = worker.take(depth_block * row_block);
  const Matrix staging = take_matrix(worker, tile_columns, depth_block + cache_line);
  const Index height = piece_size(block.rows.size(), row_block, tile_rows);
  const Index width = piece_size(block.columns.size(), column_block, tile_columns);
  for (Index r = block.rows.begin; r < block.rows.end; r += height) {
    const Range rows = intersect({r, r + height}, block.rows);
    Worker scratch = worker;
    const BiasSums bias(fused.bias, {rows, block.columns}, scratch);
    for (Index d = 0; d < k.depth();) {
      const DepthBlock terms(fused, d);
      const Range depths = terms.depths();
      d = depths.end;
      if (k.transpose_a) pack_a(matrix_of(k.a), rows, depths, packed_a, bias);
      for (Index c = block.columns.begin; c < block.columns.end; c += width) {
        const Range columns = intersect({c, c + width}, block.columns);
        with_weights(k.b,
                     [&](auto b) { pack_b(b, k.transpose_b, depths, columns, packed_b, staging); });
        PackedProduct{fused, {rows, columns}, depths, terms.leaves(), packed_a, packed_b}.add(
            worker);
      }
    }
    bias.store();
  }
}

// The product that gives one block of the output, but for its bias.
inline kernel::Matmul block_product(kernel::Matmul k, const Region& block) {
  k.a = k.transpose_a ? k.a.slice_columns(block.rows) : k.a.slice_rows(block.rows);
  k.b = k.transpose_b ? k.b.slice_rows(block.columns) : k.b.slice_columns(block.columns);
  k.bias = {};
  k.out = k.out.slice(block);
  return k;
}

// The int64 sums of one piece after another stay in scratch, from which they are rounded.
void multiply_and_round(const kernel::Matmul& k, const Region& block, Worker worker) {
  const float* scratch = worker.take(2 * row_block * column_block);
  const Index height = piece_size(block.rows.size(), row_block, tile_rows);
  const Index width = piece_size(block.columns.size(), column_block, tile_columns);
  for (Index r = block.rows.begin; r < block.rows.end; r += height) {
    for (Index c = block.columns.begin; c < block.columns.end; c += width) {
      kernel::Matmul piece = block_product(
          k, {intersect({r, r + height}, block.rows), intersect({c, c + width}, block.columns)});
      const Tensor out = piece.out;
      piece.out = Tensor::at(scratch, DType::i64, out.rows, out.columns);
      multiply_packed({piece}, {{0, out.rows}, {0, out.columns}}, worker);
      for (Index row = 0; row < out.rows; ++row) {
        round_sums({piece.out, k.grid.steps_per_unit, out}, row);
      }
    }
  }
}

void multiply_with_library(const FusedMatmul& fused, const Region& block, LibraryProduct library,
                           Worker worker) {
  const kernel::Matmul& k = fused.matmul;
  const BiasSums bias(fused.bias, block, worker);
  bias.add({0, k.depth()});
  bias.store();
  kernel::Matmul product = block_product(k, block);
  for (Index r = 0; k.bias && r < product.out.rows; ++r) {
    std::copy_n(k.bias.data<float>() + block.columns.begin, product.out.columns,
                product.out.row<float>(r));
  }
  product.accumulate = k.accumulate || k.bias;
  library(product);
}

void multiply_block(const FusedMatmul& fused, const Region& block, const Context& context,
                    const Worker& worker) {
  constexpr Index worth_a_call = Index{1} << 19;
  const kernel::Matmul& k = fused.matmul;
  const Range rows = block.rows;
  const Range columns = block.columns;
  if (block.empty()) return;
  if (k.grid && k.out.type != DType::i64) return multiply_and_round(k, block, worker);
  // Only the packed product sums in an order that depends on the depth alone.
  if (context.exact || k.grid) return multiply_packed(fused, block, worker);
  if (k.transpose_b && k.out.rows <= few_rows) {
    with_weights(k.b, [&]<class Weight>(MatrixOf<Weight> b) {
      multiply_by_dots<Weight>({matrix_of(k.a).from(rows.begin, 0), b.from(columns.begin, 0),
                                k.depth(), matrix_of(k.out).from(rows.begin, columns.begin),
                                addend_of(k, rows.begin, columns.begin)},
                               rows.size(), columns.size());
    });
  } else if (context.library != nullptr && k.b.type == DType::f32 &&
             block.size() * k.depth() >= worth_a_call) {
    multiply_with_library(fused, block, context.library, worker);
  } else {
    return multiply_packed(fused, block, worker);
  }
  activate_block(fused, block);
}

// The worker's block, in the grid whose largest block costs the least to pack and multiply.
Region block_of(const kernel::Matmul& k, const Worker& worker) {
  constexpr Index packing = 24;  // In multiplications, for each element.
  int best = 1;
  Index least = std::numeric_limits<Index>::max();
  for (int down = 1; down <= worker.count(); ++down) {
    const Index rows = round_up(divide_up(k.out.rows, down), tile_rows);
    const Index columns = round_up(divide_up(k.out.columns, worker.count() / down), tile_columns);
    const Index cost = rows * columns + packing * (columns + (k.transpose_a ? rows : 0));
    if (cost < least) best = down;
    least = std::min(least, cost);
  }
  const int across = worker.count() / best;
  if (worker.index() >= best * across) return {};
  return {aligned_shard_of(k.out.rows, tile_rows, best, worker.index() / across),
          aligned_shard_of(k.out.columns, tile_columns, across, worker.index() % across)};
}

inline Index cycles_for(const kernel::Matmul& k) {
  return k.out.size() * k.depth() / 16 + k.b.size() / 2;
}

void multiply(const FusedMatmul& fused, const Context& context) {
  const kernel::Matmul& k = fused.matmul;
  context.team.run(context.team.workers_for(cycles_for(k)), [&](const Worker& worker) {
    multiply_block(fused, block_of(k, worker), context, worker);
  });
}

void run(const kernel::Matmul& k, const Context& context) { multiply({k}, context); }

// Workers take whole products as long as there is one for each, and then share the rest.
void run(const kernel::BatchedMatmul& k, const Context& context) {
  const int workers = context.team.workers_for(k.batches * cycles_for(k.nth(0)));
  context.team.run(workers, [&](const Worker& worker) {
    const Index unshared = k.batches - k.batches % worker.count();
    for (Index batch = 0; batch < k.batches; ++batch) {
      if (batch < unshared && batch % worker.count() != worker.index()) continue;
      const kernel::Matmul own = k.nth(batch);
      const Region block = batch < unshared ? Region{{0, own.out.rows}, {0, own.out.columns}}
                                            : block_of(own, worker);
      multiply_block({own}, block, context, worker);
      const Range diagonal = k.diagonal == 0 ? Range{} : intersect(block.rows, block.columns);
      for (Index i = diagonal.begin; i < diagonal.end; ++i) own.out.row<float>(i)[i] += k.diagonal;
    }
  });
}

void run(const kernel::MatmulActivate& k, const Context& context) {
  multiply({.matmul = k.matmul, .activate = k.activate}, context);
}

void run(const kernel::MatmulActivateBackward& k, const Context& context) {
  multiply({.matmul = k.matmul, .activate_backward = k.activate}, context);
}

void run(const kernel::MatmulColumnSum& k, const Context& context) {
  multiply({.matmul = k.matmul, .bias = k.bias}, context);
}

}  // namespace
}  // namespace plait::cpu
