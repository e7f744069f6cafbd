#include "core/kernel.h"

#include <initializer_list>

namespace plait {
namespace {

using namespace kernel;

// Hands each kernel's operands, with how they are accessed, to one callback.
class OperandWalker {
 public:
  explicit OperandWalker(const std::function<void(Tensor&, Access)>& visit) : visit_(visit) {}

  void operator()(Fused auto& k) const { for_each_part(k, *this); }
  void operator()(Zero& k) const { writes({&k.out}); }
  void operator()(Copy& k) const { reads({&k.x}).sums({&k.out}, k.accumulate); }
  void operator()(Matmul& k) const { reads({&k.a, &k.b, &k.bias}).sums({&k.out}, k.accumulate); }
  void operator()(ColumnSum& k) const { reads({&k.x}).sums({&k.out}, k.accumulate); }
  void operator()(Sum& k) const {
    reads({&k.x, &k.bias, &k.dropout.origin, &k.residual}).writes({&k.out});
  }
  void operator()(Normalize& k) const {
    reads({&k.x, &k.weight, &k.bias}).writes({&k.out, &k.statistics});
  }
  void operator()(NormalizeBackward& k) const {
    reads({&k.out_gradient, &k.x, &k.weight, &k.statistics, &k.residual_gradient});
    writes({&k.x_gradient}).sums({&k.weight_gradient, &k.bias_gradient}, k.accumulate);
  }
  void operator()(Activate& k) const { reads({&k.x}).writes({&k.out}); }
  void operator()(ActivateBackward& k) const {
    reads({&k.out_gradient, &k.x}).writes({&k.x_gradient});
  }
  void operator()(Rotate& k) const { reads({&k.x, &k.positions}).writes({&k.out}); }
  void operator()(Embed& k) const { reads({&k.ids, &k.table}).writes({&k.out}); }
  void operator()(EmbedBackward& k) const {
    reads({&k.ids, &k.out_gradient}).sums({&k.table_gradient}, k.accumulate);
  }
  void operator()(DrawDropout& k) const { reads(k.softmax_options).writes({&k.out}); }
  void operator()(FlashAttention& k) const {
    reads(k.softmax_options).reads({&k.q, &k.k, &k.v}).writes({&k.out, &k.log_sum_exp});
  }
  void operator()(FlashAttentionBackward& k) const {
    FlashAttention& f = k.forward;
    reads(f.softmax_options).reads({&f.q, &f.k, &f.v, &f.out, &f.log_sum_exp, &k.out_gradient});
    writes({&k.q_gradient, &k.k_gradient, &k.v_gradient});
  }
  void operator()(HeadProduct& k) const {
    using enum HeadProduct::Into;
    if (k.into == scores) reads({&k.per_query, &k.per_key}).writes({&k.scores});
    if (k.into == per_query) reads({&k.scores, &k.per_key}).writes({&k.per_query});
    if (k.into == per_key) reads({&k.scores, &k.per_query}).writes({&k.per_key});
  }
  void operator()(Softmax& k) const {
    reads(k.softmax_options).reads({&k.scores}).writes({&k.probabilities, &k.dropped});
  }
  void operator()(SoftmaxBackward& k) const {
    reads(k.softmax_options)
        .reads({&k.probabilities, &k.dropped_gradient})
        .writes({&k.score_gradient});
  }
  void operator()(BuildMask& k) const { reads({&k.visibility.positions}).writes({&k.out}); }
  void operator()(StoreCache& k) const { reads({&k.x, &k.positions}).updates({&k.cache}); }
  void operator()(LossStatistics& k) const {
    reads({&k.logits, &k.targets}).writes({&k.statistics});
  }
  void operator()(Loss& k) const {
    reads({&k.logits, &k.targets, &k.statistics, &k.weights});
    updates({&k.total}).writes({&k.gradient});
  }
  void operator()(SquareSum& k) const { reads({&k.x}).updates({&k.total}); }
  void operator()(AdamW& k) const {
    reads({&k.rates, &k.squared_norm, &k.gradient});
    updates({&k.weight, &k.first_moment, &k.second_moment, &k.rounded_weight});
  }

 private:
  using Operands = std::initializer_list<Tensor*>;

  const OperandWalker& walk(Operands operands, Access access) const {
    for (Tensor* operand : operands) {
      if (*operand) visit_(*operand, access);
    }
    return *this;
  }
  const OperandWalker& reads(Operands operands) const { return walk(operands, Access::read); }
  const OperandWalker& writes(Operands operands) const { return walk(operands, Access::write); }
  const OperandWalker& updates(Operands operands) const { return walk(operands, Access::update); }
  const OperandWalker& sums(Operands operands, bool accumulate) const {
    return accumulate ? updates(operands) : writes(operands);
  }
  const OperandWalker& reads(SoftmaxOptions& w) const {
    return reads({&w.visibility.positions, &w.explicit_mask, &w.dropout.origin, &w.drawn_dropout});
  }

  const std::function<void(Tensor&, Access)>& visit_;
};

double product_flops(const Matmul& k) {
  return 2.0 * k.out.size() * (k.transpose_a ? k.a.rows : k.a.columns);
}

double product_flops(const HeadLayout& layout) {
  return 2.0 * layout.samples * layout.heads * layout.queries * layout.keys * layout.head_size;
}

// One product over the scores that flash attention visits.
double product_flops(const FlashAttention& k) {
  const Visibility& visibility = k.softmax_options.visibility;
  if (k.softmax_options.explicit_mask || visibility.positions) return product_flops(k.layout);
  const double keys = k.layout.keys;
  const double window = visibility.window == 0 ? keys : std::min<double>(visibility.window, keys);
  const double seen = window * (window + 1) / 2 + (keys - window) * window;
  return product_flops(k.layout) * seen / (keys * keys);
}

template <class K>
void stop_accumulating_in(K& k) {
  if constexpr (Fused<K>) for_each_part(k, [](auto& part) { stop_accumulating_in(part); });
  if constexpr (requires { k.accumulate; }) k.accumulate = false;
}

}  // namespace

void for_each_tensor(Kernel& kernel, const std::function<void(Tensor&, Access)>& visit) {
  std::visit(OperandWalker(visit), kernel);
}

void for_each_tensor(const Kernel& kernel,
                     const std::function<void(const Tensor&, Access)>& visit) {
  for_each_tensor(const_cast<Kernel&>(kernel),
                  [&](Tensor& tensor, Access access) { visit(tensor, access); });
}

void stop_accumulating(Kernel& kernel) {
  std::visit([](auto& k) { stop_accumulating_in(k); }, kernel);
}

std::string_view name_of(const Kernel& kernel) {
  constexpr std::string_view names[] = {"zero",
                                        "copy",
                                        "matmul",
                                        "column_sum",
                                        "matmul_column_sum",
                                        "sum",
                                        "normalize",
                                        "sum_normalize",
                                        "normalize_backward",
                                        "sum_normalize_backward",
                                        "activate",
                                        "matmul_activate",
                                        "activate_backward",
                                        "matmul_activate_backward",
                                        "rotate",
                                        "embed",
                                        "embed_backward",
                                        "draw_dropout",
                                        "flash_attention",
                                        "flash_attention_backward",
                                        "head_product",
                                        "softmax",
                                        "softmax_backward",
                                        "build_mask",
                                        "store_cache",
                                        "loss_statistics",
                                        "loss",
                                        "square_sum",
                                        "adamw"};
  static_assert(std::size(names) == std::variant_size_v<Kernel>);
  return names[kernel.index()];
}

const Matmul* matmul_in(const Kernel& kernel) {
  const auto find = [&]<class K>(const K& k) -> const Matmul* {
    if constexpr (requires { k.matmul; }) return &k.matmul;
    return std::get_if<Matmul>(&kernel);
  };
  return std::visit(find, kernel);
}

double executed_flops(const Kernel& kernel) {
  if (const Matmul* k = matmul_in(kernel)) return product_flops(*k);
  if (const auto* k = std::get_if<HeadProduct>(&kernel)) return product_flops(k->layout);
  if (const auto* k = std::get_if<FlashAttention>(&kernel)) return 2 * product_flops(*k);
  if (const auto* k = std::get_if<FlashAttentionBackward>(&kernel)) {
    return 5 * product_flops(k->forward);
  }
  return 0;
}

}  // namespace plait
