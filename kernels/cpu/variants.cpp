#include "kernels/cpu/variants.h"

#include "kernels/cpu/moves.h"

namespace plait::cpu {

Index scratch_floats(const Kernel& kernel) {
  using namespace kernel;
  // Room for the three buffers of `multiply_packed`, and the sums of `multiply_and_round`.
  constexpr Index packed_blocks = Index{5} << 18;
  const auto for_attention = [](const HeadLayout& layout, Index matrices) {
    constexpr Index rows_for_queries = 768;
    return (matrices * layout.keys + rows_for_queries) * round_up(layout.larger_size(), 16);
  };
  if (const auto* k = std::get_if<FlashAttention>(&kernel)) {
    return packed_blocks / 8 + for_attention(k->layout, 2);
  }
  if (const auto* k = std::get_if<FlashAttentionBackward>(&kernel)) {
    return packed_blocks / 8 + for_attention(k->forward.layout, 6);
  }
  // The optimizer's rows are whole buckets, but it needs no scratch. Nor do moves.
  if (is_move(kernel) || std::holds_alternative<AdamW>(kernel) ||
      std::holds_alternative<SquareSum>(kernel) ||
      std::holds_alternative<NesterovMomentum>(kernel) || std::holds_alternative<Descend>(kernel)) {
    return packed_blocks;
  }
  Index widest = 0;
  for_each_tensor(kernel, [&](const Tensor& x, Access) { widest = std::max(widest, x.columns); });
  const bool sums_columns = std::holds_alternative<ColumnSum>(kernel) ||
                            std::holds_alternative<NormalizeBackward>(kernel) ||
                            std::holds_alternative<SumNormalizeBackward>(kernel);
  return std::max(packed_blocks, (sums_columns ? 10 : 4) * widest + 1024);
}

}  // namespace plait::cpu
