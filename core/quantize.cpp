#include "core/quantize.h"

#include <algorithm>
#include <cmath>

#include "core/error.h"
#include "core/nf4.h"

namespace plait {
namespace {

using nf4::run_size;

// Whole runs of a stored matrix.
struct Runs {
  Index first = 0;  // The place in the matrix of the first code.
  std::vector<std::uint8_t> codes;
  std::vector<float> scales;
};

// The loops have no branches, so that the compiler vectorizes them.
float quantize_run(const float* weights, std::uint8_t* codes) {
  std::int32_t largest = 0;  // Magnitudes are ordered as their bits are, with NaN on top.
  for (int i = 0; i < run_size; ++i) {
    largest = std::max(largest, std::bit_cast<std::int32_t>(weights[i]) & 0x7fffffff);
  }
  const auto scale = std::bit_cast<float>(largest);
  const float divisor = scale > 0 ? scale : 1;
  for (int i = 0; i < run_size; ++i) {
    const float x = weights[i] / divisor;
    int code = 0;
#pragma GCC unroll 15
    for (int level = 1; level < 16; ++level) {
      code += static_cast<int>(x > (nf4::levels[level - 1] + nf4::levels[level]) / 2);
    }
    codes[i] = code;
  }
  return scale;
}

// One of the matrices of a StoredOrder, with only some of its columns.
struct StoredMatrix {
  const ParameterReader& read;
  const Parameter& parameter;
  const std::vector<Range>& rows;
  Range columns;

  // Those that have some of these rows of its own. Zeros fill up its last run.
  Runs runs_of(Range wanted) const {
    const Index width = columns.size();
    const Range places = {wanted.begin * width / run_size * run_size,
                          round_up(wanted.end * width, run_size)};
    const Range needed = {places.begin / width, divide_up(places.end, width)};
    std::vector<float> values(needed.size() * width);
    Range own;
    for (const Range run : rows) {
      own = {own.end, own.end + run.size()};
      const Range common = intersect(own, needed);
      if (common.empty()) continue;
      read(parameter, {common.shifted(run.begin - own.begin), columns},
           std::span(values).subspan((common.begin - needed.begin) * width, common.size() * width));
    }
    Runs runs{places.begin, std::vector<std::uint8_t>(places.size())};
    for (Index at = 0; at < places.size(); at += run_size) {
      runs.scales.push_back(quantize_run(&values[places.begin % width + at], &runs.codes[at]));
    }
    return runs;
  }
};

// `place` is that of the row's first weight in the matrix.
void write_row(const Runs& runs, Index place, Index columns, std::uint32_t* words) {
  const Index first = place - runs.first;
  for (Index column = 0; column < columns; column += nf4::codes_per_word) {
    std::uint32_t word = 0;
    for (Index i = std::min(columns - column, nf4::codes_per_word) - 1; i >= 0; --i) {
      word = word << 4 | runs.codes[first + column + i];
    }
    words[column / nf4::codes_per_word] = word;
  }
  std::uint32_t* scale = words + nf4::code_words(columns);
  for (Index run = first / run_size; run < divide_up(first + columns, run_size); ++run) {
    *scale++ = std::bit_cast<std::uint32_t>(runs.scales[run]);
  }
  words[nf4::row_words(columns) - 1] = place % run_size;
}

}  // namespace

std::vector<std::uint32_t> quantize_to_nf4(const ParameterReader& read, const Parameter& parameter,
                                           const Region& region) {
  // Where each row starts a run, the columns of other runs do not matter.
  const Range columns = parameter.columns % run_size == 0
                            ? Range{region.columns.begin / run_size * run_size,
                                    round_up(region.columns.end, run_size)}
                            : Range{0, parameter.columns};
  const Index stride = nf4::row_words(region.columns.size());
  std::vector<std::uint32_t> words(region.rows.size() * stride);
  Index written = 0;
  for (const std::vector<Range>& rows : parameter.stored_order) {
    Index stored_end = 0;
    for (const Range run : rows) {
      stored_end += run.size();
      const Range wanted = intersect(run, region.rows);
      if (wanted.empty()) continue;
      const Range stored = wanted.shifted(stored_end - run.end);
      const Runs runs = StoredMatrix{read, parameter, rows, columns}.runs_of(stored);
      for (Index row = 0; row < wanted.size(); ++row, ++written) {
        write_row(runs,
                  (stored.begin + row) * columns.size() + region.columns.begin - columns.begin,
                  region.columns.size(), &words[(wanted.begin - region.rows.begin + row) * stride]);
      }
    }
  }
  if (written != region.rows.size()) fail("{} has no stored order.", parameter.name);
  return words;
}

}  // namespace plait
