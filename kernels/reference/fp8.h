#pragma once

#include <vector>

#include "kernels/reference/dense.h"

namespace plait::reference {

using kernel::fp8_block;

// Quantizes a region of x whose values share a scale. `place` gives an element's in `out`.
void quantize_block(const Tensor& x, const Region& block, const kernel::Fp8Matrix& out,
                    const auto& place) {
  double largest = 0;
  for (Index r = block.rows.begin; r < block.rows.end; ++r) {
    for (Index c = block.columns.begin; c < block.columns.end; ++c) {
      largest = std::fmax(largest, std::abs(get(x, r, c)));
    }
  }
  double scale = 0x1p-100;
  while (largest / scale > largest_fp8 && scale < 0x1p120) scale *= 2;
  for (Index r = block.rows.begin; r < block.rows.end; ++r) {
    for (Index c = block.columns.begin; c < block.columns.end; ++c) {
      const double value = fp8_to_float(float_to_fp8(get(x, r, c) / scale));
      if (!out.scales) {
        set(out.values, r, c, value * scale);
        continue;
      }
      const auto [row, column] = place(r, c);
      set(out.values, row, column, value);
      out.scale(row, column) = scale;
    }
  }
}

// Quantizes `x` into k's outputs. `k.x` is not read.
void quantize(const auto& k, const Tensor& x) {
  if (k.down.scales) run(kernel::Zero{k.down.values});
  for (Index leaf = 0; leaf < k.leaf_count(); ++leaf) {
    const Range rows = k.rows_of(leaf);
    const Index height = k.across.has_blocks ? fp8_block : 1;
    for (Index r = rows.begin; k.across.values && r < rows.end; r += height) {
      for (Index c = 0; c < x.columns; c += fp8_block) {
        quantize_block(x, {intersect({r, r + height}, rows), {c, c + fp8_block}}, k.across,
                       [](Index row, Index column) { return std::pair(row, column); });
      }
    }
    const Index width = k.down.has_blocks ? fp8_block : 1;
    for (Index c = 0; k.down.values && c < x.columns; c += width) {
      quantize_block(x, {rows, {c, c + width}}, k.down, [&](Index row, Index column) {
        return std::pair(column, leaf * fp8_block + row - rows.begin);
      });
    }
  }
}

inline void run(const kernel::Quantize& k) { quantize(k, k.x); }
inline void run(const kernel::QuantizeRouted& k) { quantize(k, k.x); }

inline void run(const kernel::ActivateQuantize& k) {
  std::vector<std::uint16_t> memory(k.x.rows * k.columns());
  const Tensor out = Tensor::at(memory.data(), DType::bf16, k.x.rows, k.columns());
  run(kernel::Activate{k.function, k.gated, k.x, out});
  quantize(k, out);
}

inline void run(const kernel::ActivateBackwardQuantize& k) {
  std::vector<std::uint16_t> memory(k.x.size());
  const Tensor x_gradient = Tensor::at(memory.data(), DType::bf16, k.x.rows, k.x.columns);
  run(kernel::ActivateBackward{k.function, k.gated, k.out_gradient, k.x, x_gradient});
  quantize(k, x_gradient);
}

inline void run(const kernel::ScaledMatmul& k) {
  const auto value = [](const kernel::Fp8Matrix& x, Index row, Index column) {
    return get(x.values, row, column) * x.scale(row, column);
  };
  const kernel::Fp8Matrix a = k.left();
  const kernel::Fp8Matrix b = k.right();
  fill(k.out, [&](Index r, Index c) {
    return sum_over(k.depth(), [&](Index i) { return value(a, r, i) * value(b, c, i); }) +
           (k.accumulate ? get(k.out, r, c) : 0);
  });
}

}  // namespace plait::reference
