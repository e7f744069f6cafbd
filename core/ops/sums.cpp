#include "core/ops/sums.h"

#include <algorithm>

namespace plait {

kernel::Matmul weight_gradient(Emitter& emitter, int weight, const Tensor& dy, const Tensor& x,
                               Index first_token) {
  const Index sequence = emitter.spec().sequence;
  return {.a = dy,
          .transpose_a = true,
          .b = x,
          .out = emitter.parameter_gradient(weight),
          .accumulate = true,
          .grid = emitter.gradient_grid(weight, emitter.token_leaves(sequence).count(sequence)),
          .leaves = emitter.token_leaves(emitter.spec().positions().size(), first_token)};
}

kernel::ColumnSum vector_gradient(Emitter& emitter, int vector, const Tensor& dy) {
  return {.x = dy,
          .out = emitter.parameter_gradient(vector),
          .grid = emitter.gradient_grid(vector, emitter.spec().sequence)};
}

Tensor rounded(Emitter& emitter, const Tensor& sums, exact::SumRange range,
               std::optional<DType> type) {
  const Tensor out =
      emitter.temporary(sums.rows, sums.columns, type.value_or(emitter.spec().precision));
  emitter.run(kernel::RoundSums{sums, range.steps_per_unit(), out});
  return out;
}

FeatureSum::FeatureSum(Emitter& emitter, int weight, Over over, Index whole_terms)
    : emitter_(emitter),
      leaf_(over == Over::inputs ? emitter.info(weight).column_leaf
                                 : emitter.info(weight).row_leaf),
      has_whole_terms_(whole_terms > 0),
      runs_are_shards_(!emitter.input_placement(weight).extents.empty()),
      range_(over == Over::inputs ? exact::activations : exact::activation_gradients) {
  if (!is_on_grid()) return;
  const Parameter& parameter = emitter.parameter(weight);
  if (over == Over::inputs) {
    runs_ = {{0, parameter.columns}};
  } else {
    for (const ParameterPart& part : parameter.parts) runs_.push_back(part.features);
  }
  Index leaves = whole_terms;
  for (const Range run : runs_) leaves += divide_up(run.size(), leaf_);
  grid_ = range_.grid(leaves);
  if (runs_are_shards_) runs_ = emitter.input_placement(weight).extents[emitter.rank()];
}

Tensor FeatureSum::new_sums(Index rows, Index columns) const {
  return emitter_.temporary(rows, columns, is_on_grid() ? DType::i64 : emitter_.spec().precision);
}

Tensor FeatureSum::new_sums_or_result(Index rows, Index columns) const {
  const bool is_whole = !is_split() && runs_.size() == 1 && !has_whole_terms_;
  return is_whole ? emitter_.temporary(rows, columns) : new_sums(rows, columns);
}

std::vector<kernel::Matmul> FeatureSum::kernels(kernel::Matmul product, Range features) const {
  if (!is_on_grid()) return {product};
  product.grid = grid_;
  product.leaves = {.size = leaf_};
  std::vector<Index> sizes;
  for (const Range run : runs_) {
    if (const Range common = intersect(run, features); !common.empty()) {
      sizes.push_back(common.size());
    }
  }
  // Each run starts a leaf. One kernel can see to that if the runs are whole leaves, or alike.
  if (std::ranges::all_of(sizes, [&](Index size) { return size % leaf_ == 0; })) return {product};
  if (std::ranges::count(sizes, sizes[0]) == std::ssize(sizes)) {
    product.leaves.period = sizes[0];
    return {product};
  }
  std::vector<kernel::Matmul> by_run;
  Range local;
  for (const Index size : sizes) {
    local = {local.end, local.end + size};
    kernel::Matmul& k = by_run.emplace_back(product);
    k.a = k.a.slice_columns(local);
    k.b = k.transpose_b ? k.b.slice_columns(local) : k.b.slice_rows(local);
    k.accumulate = k.accumulate || local.begin > 0;
  }
  return by_run;
}

void FeatureSum::run(const kernel::Matmul& product, Range features) const {
  for (const kernel::Matmul& k : kernels(product, features)) emitter_.run(k);
}

void FeatureSum::add_whole(const Tensor& term, const Tensor& sums) const {
  emitter_.run(kernel::AddLeaves{term, sums, grid_});
}

Tensor FeatureSum::result(const Tensor& sums) const {
  return sums.type == DType::i64 && !is_split() ? rounded(emitter_, sums, range_) : sums;
}

Tensor FeatureSum::term(const Tensor& sums) const {
  if (!is_on_grid() || !is_split()) return result(sums);
  const Tensor reduced = emitter_.like(sums);
  emitter_.run(tensor_axis, {Transfer::Kind::all_reduce, sums, reduced});
  const Tensor whole = rounded(emitter_, reduced, range_);
  if (emitter_.rank() == 0) return whole;
  // The zeros depend on the reduction, so that all ranks agree on when to run it again.
  const Tensor zeros = emitter_.like(whole);
  emitter_.run(kernel::Multiply{.x = whole, .factor = 0, .out = zeros});
  return zeros;
}

}  // namespace plait
