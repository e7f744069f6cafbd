#pragma once

// NF4 (Dettmers et al., 2023): each run of 64 weights has a scale, its largest magnitude, and each
// weight a code of 4 bits for the nearest of 16 levels.
//
// The runs go through the whole matrix row after row, so one can start anywhere in a rank's part of
// a row. Each row therefore describes itself, in 32-bit words:
//
//   its codes, 8 to a word from the lowest bits | the fp32 scales of its runs | its offset
//
// where the offset is the place of the row's first weight in its run.

#include <array>
#include <bit>
#include <cstdint>

#include "core/portable.h"
#include "core/range.h"

namespace plait::nf4 {

constexpr Index run_size = 64;
constexpr Index codes_per_word = 8;

// Quantiles of the normal distribution, with the bits that bitsandbytes gives them.
constexpr std::array<float, 16> levels = {-1.0F,        -0.6961928F,  -0.52507305F,  -0.3949175F,
                                          -0.28444138F, -0.18477343F, -0.091050036F, 0.0F,
                                          0.0795803F,   0.1609302F,   0.2461123F,    0.33791524F,
                                          0.44070983F,  0.562617F,    0.72295684F,   1.0F};

constexpr Index code_words(Index columns) { return divide_up(columns, codes_per_word); }
constexpr Index row_words(Index columns) {
  return code_words(columns) + divide_up(columns + run_size - 1, run_size) + 1;
}

class Row {
 public:
  PLAIT_PORTABLE Row(const std::uint32_t* words, Index columns)
      : codes_(words),
        scales_(words + code_words(columns)),
        offset_(words[row_words(columns) - 1]) {}

  // That of `column` in the lowest bits, and above it the rest of its word.
  PLAIT_PORTABLE std::uint32_t codes_from(Index column) const {
    return codes_[column / codes_per_word] >> (column % codes_per_word * 4);
  }
  PLAIT_PORTABLE float scale(Index column) const {
    return std::bit_cast<float>(scales_[(offset_ + column) / run_size]);
  }
  // The first column of the next run.
  PLAIT_PORTABLE Index end_of_run(Index column) const {
    return column + run_size - (offset_ + column) % run_size;
  }

  float operator[](Index column) const { return levels[codes_from(column) & 15U] * scale(column); }

 private:
  const std::uint32_t* codes_;
  const std::uint32_t* scales_;
  Index offset_;
};

}  // namespace plait::nf4
