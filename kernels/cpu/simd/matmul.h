#pragma once

// Each worker takes one block of the output. It packs a piece of b that fits its L2 cache, and
// sweeps it with strips of a that stay in L1, so that the output is written along its rows. a is
// read where it lies, unless it is transposed. A worker that is done takes strips from the others,
// and reads what they have packed.
//
// bf16 operands go to the chip's bf16 units in pairs, or else are widened as they are packed. A
// bf16 output is summed in fp32, in scratch, and rounded once.

#include "kernels/cpu/simd/amx.h"
#include "kernels/cpu/simd/grid_tiles.h"
#include "kernels/cpu/simd/packing.h"

namespace plait::cpu {
namespace {

constexpr Index depth_block = 512;  // In steps.
static_assert(depth_block >= kernel::Matmul::largest_leaf);
constexpr Index column_block = 128;
constexpr Index row_block = 256 * tile_rows;
constexpr Index rows_per_piece = 4 * tile_rows;
constexpr Index few_rows = 16;

// A tile whose last vector would reach past the end of the output's rows.
[[gnu::noinline]] void multiply_edge(Product p, Index rows, Index columns, Terms terms) {
  float tile[tile_rows * tile_columns];
  const Matrix out = std::exchange(p.out, {tile, tile_columns});
  const Matrix addend = std::exchange(p.addend, {});
  tile_function(rows, columns, terms)(p, 0, 0);
  for (Index r = 0; r < rows; ++r) {
    for_vectors(columns, [&](auto part) {
      const Floats sum = load(p.out.row(r) + part.first);
      part.write(out.row(r), addend.data == nullptr ? sum : sum + part.read(addend.row(r)));
    });
  }
}

// One strip of a times all the panels of a packed b. Meanwhile the next one's start is fetched.
inline void multiply_strip(Product p, Index rows, Index columns, Terms terms, Matrix next_a) {
  const TileFunction whole_tile = tile_function(rows, tile_columns, terms);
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
      multiply_edge(p, rows, columns - c, terms);
    }
    p.b.data += p.depth * tile_columns;
    p.out.data += tile_columns;
    if (p.addend.data != nullptr) p.addend.data += tile_columns;
  }
}

constexpr Index depth_limit(Terms terms) {
  return terms == Terms::floats ? depth_block : 2 * depth_block;
}

// The depths that are packed and multiplied together. On a grid they are whole leaves.
class DepthBlock {
 public:
  DepthBlock(const FusedMatmul& fused, Index first, Terms terms) : depths_{first, first} {
    const kernel::Matmul& k = fused.matmul;
    const Index total = k.depth();
    if (!k.grid)
      depths_.end = std::min(total, first + piece_size(total, depth_limit(terms), cache_line));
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
  Terms terms;
  float* packed_a;
  float* packed_b;
  Matrix sums;  // Of a bf16 block whose depth is taken in parts. Otherwise null.

  void add_strip(Index r, Worker worker) const {
    const kernel::Matmul& k = fused.matmul;
    const Index steps = steps_in(depths.size(), terms);
    const Region strip = {intersect({r, r + tile_rows}, block.rows), block.columns};
    const Index height = strip.rows.size();
    const Index width = block.columns.size();
    Matrix a = {packed_a + (r - block.rows.begin) * steps, steps};
    Matrix next_a = a.from(tile_rows, 0);
    if (!k.transpose_a) {
      const Tensor rows = fused.a({strip.rows, depths}, worker);
      a = terms_across(rows, terms, take_matrix(worker, tile_rows, depth_block + cache_line));
      next_a = Matrix{rows.data<float>(), rows.stride * size_of(rows.type) / 4}.from(tile_rows, 0);
    }
    const Factor factor = k.transpose_a ? Factor{a.data, 1, tile_rows} : as_factor(a);
    const bool adds = k.accumulate || depths.begin > 0;
    const Tensor out = k.out.slice(strip);
    if (k.grid) {
      return multiply_strip_on_grid(
          {factor, packed_b, leaves, matrix_of<std::int64_t>(out), VectorGrid(k.grid)}, steps,
          height, width, adds, next_a);
    }
    const Matrix staging = sums.data != nullptr ? sums.from(r - block.rows.begin, 0)
                                                : take_matrix(worker, tile_rows, column_block);
    const Matrix own =
        k.accumulate && depths.begin == 0 ? as_floats(out, staging) : floats_for(out, staging);
    const bool is_last = depths.end == k.depth();
    // The bias comes last, as it would in a kernel of its own.
    const Matrix bias = is_last ? bias_of(k, block.columns, worker) : Matrix{};
    multiply_strip({factor, {packed_b, tile_columns}, steps, own, adds ? own : bias}, height, width,
                   terms, next_a);
    for (Index i = 0; adds && bias.data != nullptr && i < height; ++i)
      add_row(bias.data, own.row(i), width);
    if (is_last) finish_block(fused, strip, own, worker);
  }

  void add(const Worker& worker) const {
    worker.run_stealable(divide_up(block.rows.size(), rows_per_piece),
                         [this](Index piece, const Worker& runner) {
                           const Index first = block.rows.begin + piece * rows_per_piece;
                           const Index end = std::min(first + rows_per_piece, block.rows.end);
                           for (Index r = first; r < end; r += tile_rows) add_strip(r, runner);
                         });
  }
};

void multiply_packed(const FusedMatmul& fused, const Region& block, Terms terms, Worker worker) {
  const kernel::Matmul& k = fused.matmul;
  const Index height = piece_size(block.rows.size(), row_block, tile_rows);
  const Index width = piece_size(block.columns.size(), column_block, tile_columns);
  // The scratch has room for one piece's sums, so each piece goes through the whole depth in turn.
  const bool keeps_sums = k.out.type == DType::bf16 && k.depth() > depth_limit(terms);
  if (keeps_sums && block.columns.size() > column_block) {
    for (Index c = block.columns.begin; c < block.columns.end; c += width) {
      multiply_packed(fused, {block.rows, intersect({c, c + width}, block.columns)}, terms, worker);
    }
    return;
  }
  float* packed_b = worker.take(depth_block * column_block);
  float* packed_a = worker.take(depth_block * row_block);
  const Matrix lines = take_matrix(worker, 8, row_block + cache_line);
  const Matrix sums = keeps_sums ? take_matrix(worker, row_block, column_block) : Matrix{};
  for (Index r = block.rows.begin; r < block.rows.end; r += height) {
    const Range rows = intersect({r, r + height}, block.rows);
    Worker scratch = worker;
    const BiasSums bias(fused.bias, {rows, block.columns}, scratch);
    for (Index d = 0; d < k.depth();) {
      const DepthBlock part(fused, d, terms);
      const Range depths = part.depths();
      d = depths.end;
      if (k.transpose_a) pack_a(k.a, rows, depths, terms, packed_a, bias, lines);
      for (Index c = block.columns.begin; c < block.columns.end; c += width) {
        const Range columns = intersect({c, c + width}, block.columns);
        pack_b(fused, depths, columns, terms, packed_b, scratch);
        PackedProduct{fused, {rows, columns}, depths,   part.leaves(),
                      terms, packed_a,        packed_b, sums}
            .add(scratch);
      }
    }
    bias.store();
  }
}

// For the few rows of decoding.
void multiply_few_rows(const FusedMatmul& fused, const Region& block, Worker worker) {
  constexpr Index width = 3 * 1024;
  const kernel::Matmul& k = fused.matmul;
  const Tensor rows = k.a.slice_rows(block.rows);
  const Index stride = k.a.type == DType::f32 ? 0 : round_up(k.depth(), lanes);
  const Matrix a = as_floats(rows, take_matrix(worker, rows.rows, stride));
  const Matrix staging = take_matrix(worker, rows.rows, width);
  for (Index c = block.columns.begin; c < block.columns.end; c += width) {
    const Region piece = {block.rows, intersect({c, c + width}, block.columns)};
    const Tensor out = k.out.slice(piece);
    Worker scratch = worker;
    const Matrix addend =
        k.accumulate ? as_floats(out, staging) : bias_of(k, piece.columns, scratch);
    // nf4 is widened a few rows at a time, which stay in the cache.
    const Index together = k.b.type == DType::nf4 ? 3 : width;
    for (Index first = 0; first < out.columns; first += together) {
      Worker inner = scratch;
      const Range rows_of_b = intersect(Range{first, first + together}.shifted(c), piece.columns);
      with_elements(
          fused.b({rows_of_b, {0, k.depth()}}, inner), [&]<class Weight>(MatrixOf<Weight> b) {
            multiply_by_dots<Weight>({a, b, k.depth(), floats_for(out, staging).from(0, first),
                                      addend.data == nullptr ? addend : addend.from(0, first)},
                                     out.rows, rows_of_b.size());
          });
    }
    finish_block(fused, piece, floats_for(out, staging), scratch);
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
      const Region region = {intersect({r, r + height}, block.rows),
                             intersect({c, c + width}, block.columns)};
      const Tensor sums =
          Tensor::at(scratch, DType::i64, region.rows.size(), region.columns.size());
      // An output of which only that region exists.
      kernel::Matmul piece = k;
      piece.out = sums;
      piece.out.address -= sums.slice(region).address - sums.address;
      multiply_packed({piece}, region, Terms::floats, worker);
      for (Index row = 0; row < sums.rows; ++row) {
        round_sums({sums, k.grid.steps_per_unit, k.out.slice(region)}, row, worker);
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
  finish_block(fused, block, matrix_of(product.out), worker);
}

void multiply_block(const FusedMatmul& fused, const Region& block, const Context& context,
                    const Worker& worker) {
  constexpr Index worth_a_call = Index{1} << 19;
  const kernel::Matmul& k = fused.matmul;
  if (block.empty()) return;
  if (k.grid && k.out.type != DType::i64) return multiply_and_round(k, block, worker);
  // Only the packed product sums in an order that depends on the depth alone.
  if (context.exact || k.grid) return multiply_packed(fused, block, Terms::floats, worker);
  if (k.transpose_b && k.out.rows <= few_rows && !fused.a_scales) {
    return multiply_few_rows(fused, block, worker);
  }
  const auto are_in = [&](DType type) { return k.a.type == type && k.b.type == type; };
  if (context.library != nullptr && are_in(DType::f32) && k.out.type == DType::f32 &&
      block.size() * k.depth() >= worth_a_call) {
    return multiply_with_library(fused, block, context.library, worker);
  }
  const bool is_bf16 = fused.a_type() == DType::bf16 && fused.b_type() == DType::bf16;
  if (is_bf16 && context.bf16_units == Bf16Units::amx) return multiply_on_amx(fused, block, worker);
  const bool in_pairs = is_bf16 && context.bf16_units == Bf16Units::pairs;
  multiply_packed(fused, block, in_pairs ? Terms::bf16_pairs : Terms::floats, worker);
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

void run(const kernel::ScaledMatmul& k, const Context& context) {
  multiply({.matmul = k, .a_scales = k.a_scales, .b_scales = k.b_scales}, context);
}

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
      multiply_block({.matmul = own, .diagonal = k.diagonal}, block, context, worker);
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
