// The gated delta rule. A block takes one key head of one sample, and keeps its matrices in global
// memory, where its multiprocessor's cache serves them.

#include "kernels/cuda/own/fragment.h"
#include "kernels/cuda/own/kernels.h"
#include "kernels/cuda/simt/launch.h"
#include "kernels/delta_rule_steps.h"

namespace plait::cuda::own {
namespace {

using delta_rule_steps::Form;

constexpr int block_threads = 256;
constexpr int block_warps = block_threads / warp_size;
constexpr int tile_columns = 32;  // A warp computes a strip of so many at a time.

// An operand of a product, with a row for each row or column of the result. It is 0 beyond its end.
struct Factor {
  const float* data;
  int row_stride, depth_stride;
  int rows, depth;

  PLAIT_DEVICE float at(int row, int term) const {
    return row < rows && term < depth ? data[row * row_stride + term * depth_stride] : 0;
  }
};

// Two terms in bf16, and what that rounding has lost.
struct SplitPair {
  std::uint32_t high, low;

  PLAIT_DEVICE static SplitPair of(const Factor& x, int row, int term) {
    const float first = x.at(row, term), second = x.at(row, term + 1);
    const std::uint32_t high = pack_bf16(first, second);
    return {high, pack_bf16(first - bits_as<float>(high << 16),
                            second - bits_as<float>(high & 0xffff0000U))};
  }
};

using Tile = Fragment<1, tile_columns>;

// The state is carried through every chunk, so its operands keep 16 bits, in three products.
PLAIT_DEVICE void add_on_tensor_cores(Tile& tile, const Factor& a, const Factor& b, int row,
                                      int column) {
  PLAIT_ROLLED
  for (int first = 0; first < a.depth; first += 16) {
    const int term = first + 2 * place_in_quad();
    Words high, low;
    PLAIT_UNROLL
    for (int i = 0; i < 4; ++i) {
      const SplitPair pair = SplitPair::of(a, row + row_of_line(i % 2), term + i / 2 * 8);
      high.at[i] = pair.high;
      low.at[i] = pair.low;
    }
    PLAIT_UNROLL
    for (int across = 0; across < tile_columns / 8; ++across) {
      if (column + 8 * across >= b.rows) break;
      const int own = column + 8 * across + quad_index();
      const SplitPair b0 = SplitPair::of(b, own, term), b1 = SplitPair::of(b, own, term + 8);
      mma(tile.at[0][across], low, b0.high, b1.high);
      mma(tile.at[0][across], high, b0.low, b1.low);
      mma(tile.at[0][across], high, b0.high, b1.high);
    }
  }
}

PLAIT_DEVICE void add_in_fp32(Tile& tile, const Factor& a, const Factor& b, int row, int column) {
  PLAIT_ROLLED
  for (int term = 0; term < a.depth; ++term) {
    tile.for_each([&](float& sum, Slot slot) {
      sum =
          fmaf(a.at(row + row_of_line(slot.line()), term), b.at(column + slot.column(), term), sum);
    });
  }
}

// A Block for kernels/delta_rule_steps.h. T is the type of the activations.
template <class T>
class ThreadBlock {
 public:
  struct Matrix {
    float* data;
    int stride;

    PLAIT_PORTABLE float* row(int r) const { return data + r * stride; }
    PLAIT_PORTABLE Matrix from(int r, int c) const { return {row(r) + c, stride}; }
  };

  struct Column {
    int first;

    PLAIT_PORTABLE float read(const float* row) const { return row[first]; }
    PLAIT_PORTABLE void write(float* row, float x) const { row[first] = x; }
  };

  PLAIT_DEVICE explicit ThreadBlock(float* workspace) : next_(workspace) {}

  PLAIT_DEVICE Matrix take(int rows, int columns) {
    const Matrix taken = {next_, (columns + 7) / 8 * 8};
    next_ += rows * taken.stride;
    return taken;
  }

  PLAIT_DEVICE static void load(const Tensor& x, const Region& region, Matrix out) {
    for_parts(region.rows.size(), region.columns.size(), [&](int r, Column c) {
      c.write(out.row(r), x.type == DType::f32 ? element<float>(x, region, r, c)
                                               : widen(element<T>(x, region, r, c)));
    });
  }
  PLAIT_DEVICE static void store(Matrix x, const Tensor& out, const Region& region) {
    for_parts(region.rows.size(), region.columns.size(), [&](int r, Column c) {
      if (out.type == DType::f32) {
        element<float>(out, region, r, c) = c.read(x.row(r));
      } else {
        element<T>(out, region, r, c) = narrow<T>(c.read(x.row(r)));
      }
    });
  }

  template <class Visit>
  PLAIT_DEVICE static void for_each(int count, Visit visit) {
    PLAIT_ROLLED
    for (int index = thread_index(); index < count; index += block_threads) visit(index);
    sync_block();
  }
  template <class Visit>
  PLAIT_DEVICE static void for_parts(int rows, int columns, Visit visit) {
    for_each(rows * columns, [&](int index) { visit(index / columns, Column{index % columns}); });
  }
  template <class Term, class Use>
  PLAIT_DEVICE static void sum_rows(int rows, int columns, Term term, Use use) {
    PLAIT_ROLLED
    for (int r = warp_index(); r < rows; r += block_warps) {
      float sum = 0;
      for (int c = lane_index(); c < columns; c += warp_size) sum += term(r, Column{c});
      sum = reduce_lanes(sum, warp_size, Add{});
      if (lane_index() == 0) use(r, sum);
    }
    sync_block();
  }

  PLAIT_DEVICE static void multiply(Form form, Matrix a, Matrix b, Matrix out, int rows,
                                    int columns, int depth, bool accumulate) {
    const Factor left = form == Form::at_b ? Factor{a.data, 1, a.stride, rows, depth}
                                           : Factor{a.data, a.stride, 1, rows, depth};
    const Factor right = form == Form::a_bt ? Factor{b.data, b.stride, 1, columns, depth}
                                            : Factor{b.data, 1, b.stride, columns, depth};
    const int across = (columns + tile_columns - 1) / tile_columns;
    PLAIT_ROLLED
    for (int index = warp_index(); index / across * strip_rows < rows; index += block_warps) {
      const int row = index / across * strip_rows, column = index % across * tile_columns;
      Tile tile;
      if constexpr (std::is_same_v<T, Bf16>) {
        add_on_tensor_cores(tile, left, right, row, column);
      } else {
        add_in_fp32(tile, left, right, row, column);
      }
      tile.for_each([&](float sum, Slot slot) {
        const int r = row + row_of_line(slot.line()), c = column + slot.column();
        if (r < rows && c < columns) out.row(r)[c] = accumulate ? out.row(r)[c] + sum : sum;
      });
    }
    sync_block();
  }

 private:
  template <class Stored>
  PLAIT_DEVICE static Stored& element(const Tensor& x, const Region& region, int r, Column c) {
    return x.row<Stored>(region.rows.begin + r)[region.columns.begin + c.first];
  }

  float* next_;
};

template <template <class> class Pass, class T, class K>
struct RunPass {
  K kernel;
  Index units;
  float* workspaces;
  Index workspace;

  PLAIT_DEVICE void operator()() const {
    for (Index unit = block_index(); unit < units; unit += block_count()) {
      ThreadBlock<T> block(workspaces + block_index() * workspace);
      Pass<ThreadBlock<T>>(block, kernel, unit).run();
    }
  }
};

template <template <class> class Pass, class K>
void run_pass(Queue& queue, const K& k, const kernel::DeltaRule& rule) {
  const Index units = rule.sequences.samples * rule.key_heads;
  const Index blocks = std::min<Index>(units, 2 * queue.chip().multiprocessors);
  const Tensor workspaces = queue.scratch(DType::f32, blocks, rule.workspace());
  with_element(rule.x.v.type, [&]<class T>(T) {
    launch<block_threads, 1>(
        queue, {blocks, block_threads},
        RunPass<Pass, T, K>{k, units, workspaces.data<float>(), workspaces.columns});
  });
}

}  // namespace

void run(Queue& queue, const kernel::DeltaRule& k) {
  run_pass<delta_rule_steps::Forward>(queue, k, k);
}

void run(Queue& queue, const kernel::DeltaRuleBackward& k) {
  run_pass<delta_rule_steps::Backward>(queue, k, k.forward);
}

}  // namespace plait::cuda::own
