#pragma once

// bf16 products on Intel's AMX, which has eight registers of 16 x 16 words. Four hold a square of
// 32 x 32 sums, two the pairs of terms of its rows, and two those of its columns.

#include "kernels/cpu/simd/packing.h"

namespace plait::cpu {
namespace {

#ifdef __x86_64__

constexpr Index amx_side = 16;

// In assembly, so that no compiler needs to know the instructions.
class AmxTiles {
 public:
  AmxTiles() {
    struct alignas(64) {
      std::uint8_t palette[16] = {1};
      std::uint16_t row_bytes[16] = {64, 64, 64, 64, 64, 64, 64, 64};
      std::uint8_t rows[16] = {16, 16, 16, 16, 16, 16, 16, 16};
    } const shapes;
    asm volatile("ldtilecfg (%0)" : : "r"(&shapes) : "memory");
  }
  AmxTiles(const AmxTiles&) = delete;
  AmxTiles& operator=(const AmxTiles&) = delete;
  ~AmxTiles() { asm volatile("tilerelease"); }

  // sums += a [left, right], over a multiple of 16 steps.
  static void add_square(Matrix a, Matrix left, Matrix right, Index steps, Matrix sums) {
    load<0>(sums);
    load<1>(sums.from(0, amx_side));
    load<2>(sums.from(amx_side, 0));
    load<3>(sums.from(amx_side, amx_side));
    for (Index step = 0; step < steps; step += amx_side) {
      load<4>(a.from(0, step));
      load<6>(left.from(step, 0));
      add_product<0, 4, 6>();
      load<7>(right.from(step, 0));
      add_product<1, 4, 7>();
      load<5>(a.from(amx_side, step));
      add_product<2, 5, 6>();
      add_product<3, 5, 7>();
    }
    store<0>(sums);
    store<1>(sums.from(0, amx_side));
    store<2>(sums.from(amx_side, 0));
    store<3>(sums.from(amx_side, amx_side));
  }

 private:
  template <int Tile>
  static void load(Matrix x) {
    asm volatile("tileloadd (%0,%1,1), %%tmm%c2"
                 :
                 : "r"(x.data), "r"(4 * x.stride), "i"(Tile)
                 : "memory");
  }
  template <int Tile>
  static void store(Matrix x) {
    asm volatile("tilestored %%tmm%c2, (%0,%1,1)"
                 :
                 : "r"(x.data), "r"(4 * x.stride), "i"(Tile)
                 : "memory");
  }
  template <int Sums, int A, int B>
  static void add_product() {
    asm volatile("tdpbf16ps %%tmm%c2, %%tmm%c1, %%tmm%c0" : : "i"(Sums), "i"(A), "i"(B));
  }
};

// With its parts of a and b, a piece of the output fills most of a core's 2 MB of L2.
constexpr Index amx_rows = 384;
constexpr Index amx_columns = 512;
constexpr Index amx_steps = 256;

// Gives each of the `rows` its pairs side by side, and zeros up to whole tiles.
void pack_a_for_amx(const FusedMatmul& k, Range rows, Range depths, Matrix packed, Worker worker) {
  const Index steps = steps_in(depths.size(), Terms::bf16_pairs);
  if (k.matmul.transpose_a) {
    const Matrix lines = take_matrix(worker, steps, amx_rows + cache_line);
    copy_terms_down(k.a({depths, rows}, worker), lines, Terms::bf16_pairs);
    transpose(lines, packed, steps, rows.size());
  } else {
    copy_terms_across(k.a({rows, depths}, worker), packed, Terms::bf16_pairs);
  }
  for (Index r = 0; r < rows.size(); ++r) {
    std::fill(packed.row(r) + steps, packed.row(r) + round_up(steps, amx_side), 0.0F);
  }
}

// The 32 x 32 squares reach past the piece's edges. There they multiply stale scratch, and those
// sums are never read.
void multiply_piece_on_amx(const FusedMatmul& fused, const Region& piece, Worker worker) {
  const kernel::Matmul& k = fused.matmul;
  const Tensor out = k.out.slice(piece);
  const Matrix a = take_matrix(worker, amx_rows, amx_steps + cache_line);
  float* b = worker.take(amx_steps * amx_columns);
  const Matrix sums = take_matrix(worker, amx_rows, amx_columns + cache_line);
  k.accumulate ? copy_padded(out, sums)
               : void(std::fill_n(sums.data, out.rows * sums.stride, 0.0F));
  const BiasSums bias_gradient(fused.bias, piece, worker);
  for (Index d = 0; d < k.depth(); d += 2 * amx_steps) {
    const Range depths = {d, std::min(k.depth(), d + 2 * amx_steps)};
    const Index steps = round_up(steps_in(depths.size(), Terms::bf16_pairs), amx_side);
    bias_gradient.add(depths);
    pack_a_for_amx(fused, piece.rows, depths, a, worker);
    pack_b(fused, depths, piece.columns, Terms::bf16_pairs, b, worker, amx_side);
    const auto b_from = [&](Index c) {
      return Matrix{b + c / tile_columns * tile_columns * steps + c % tile_columns, tile_columns};
    };
    for (Index r = 0; r < out.rows; r += 2 * amx_side) {
      for (Index c = 0; c < out.columns; c += 2 * amx_side) {
        AmxTiles::add_square(a.from(r, 0), b_from(c), b_from(c + amx_side), steps, sums.from(r, c));
      }
    }
  }
  bias_gradient.store();
  const Matrix bias = bias_of(k, piece.columns, worker);
  for (Index r = 0; r < out.rows; ++r) {
    if (k.bias) add_row(bias.data, sums.row(r), out.columns);
    if (out.type == DType::f32) std::copy_n(sums.row(r), out.columns, out.row<float>(r));
  }
  finish_block(fused, piece, floats_for(out, sums), worker);
}

// b's panels must be whole tiles wide, as they are from AVX2 on.
void multiply_on_amx(const FusedMatmul& fused, const Region& block, const Worker& worker) {
  const AmxTiles tiles;
  const Index height = piece_size(block.rows.size(), amx_rows, 2 * amx_side);
  const Index width = piece_size(block.columns.size(), amx_columns, 4 * amx_side);
  for (Index r = block.rows.begin; r < block.rows.end; r += height) {
    for (Index c = block.columns.begin; c < block.columns.end; c += width) {
      multiply_piece_on_amx(fused, intersect(Region{{r, r + height}, {c, c + width}}, block),
                            worker);
    }
  }
}

#else

void multiply_on_amx(const FusedMatmul&, const Region&, const Worker&) { std::abort(); }

#endif

}  // namespace
}  // namespace plait::cpu
