#include "core/ops/sums.h"

#include <algorithm>

namespace plait {
namespace {

using Over = FeatureSum::Over;

Index leaf_of(const Emitter& emitter, int weight, Over over) {
  return over == Over::inputs ? emitter.info(weight).column_leaf : emitter.info(weight).row_leaf;
}

// Each run of the unsplit weight's features starts a leaf.
Extents runs_of(const Parameter& weight, Over over) {
  if (over == Over::inputs) return {{0, weight.columns}};
  Extents runs;
  for (const ParameterPart& part : weight.parts) runs.push_back(part.features);
  return runs;
}

Index count_leaves(const Emitter& emitter, int weight, Over over, Index whole_terms) {
  const Index leaf = leaf_of(emitter, weight, over);
  if (leaf == 0) return 0;
  Index leaves = whole_terms;
  for (const Range run : runs_of(emitter.parameter(weight), over)) {
    leaves += divide_up(run.size(), leaf);
  }
  return leaves;
}

}  // namespace

kernel::Matmul weight_gradient(Emitter& emitter, int weight, const Tensor& dy, const Tensor& x) {
  const Index first_token = emitter.token_rows(emitter.info(0)).begin;
  const Index sequence = emitter.spec().sequence;
  return {
      .a = dy,
      .transpose_a = true,
      .b = x,
      .out = emitter.parameter_gradient(weight),
      .accumulate = true,
      .grid =
          emitter.gradient_grid(weight, emitter.summation().token_leaves(sequence).count(sequence)),
      .leaves = emitter.summation().token_leaves(emitter.spec().positions().size(), first_token)};
}

kernel::ColumnSum vector_gradient(Emitter& emitter, int vector, const Tensor& dy) {
  return {.x = dy,
          .out = emitter.parameter_gradient(vector),
          .grid = emitter.gradient_grid(vector, emitter.spec().sequence)};
}

SplitSum::SplitSum(Emitter& emitter, exact::SumRange range, Index leaves, std::optional<DType> type)
    : emitter_(emitter),
      range_(range),
      type_(type.value_or(emitter.spec().precision)),
      grid_(emitter.summation().grid(range, leaves)) {}

Tensor SplitSum::new_sums(Index rows, Index columns) const {
  return emitter_.temporary(rows, columns, grid_ ? DType::i64 : type_);
}

Tensor SplitSum::rounded(const Tensor& sums) const {
  if (sums.type != DType::i64) return sums;
  const Tensor out = emitter_.temporary(sums.rows, sums.columns, type_);
  emitter_.run(kernel::RoundSums{sums, range_.steps_per_unit(), out});
  return out;
}

Tensor SplitSum::all_reduce(Axis axis, const Tensor& sums) const {
  if (emitter_.ranks(axis) == 1) return rounded(sums);
  const Tensor reduced = emitter_.like(sums);
  emitter_.run(axis, {Transfer::Kind::all_reduce, sums, reduced});
  return rounded(reduced);
}

FeatureSum::FeatureSum(Emitter& emitter, int weight, Over over, Index whole_terms)
    : SplitSum(emitter, over == Over::inputs ? exact::activations : exact::activation_gradients,
               count_leaves(emitter, weight, over, whole_terms)),
      leaf_(leaf_of(emitter, weight, over)),
      runs_are_shards_(!emitter.input_placement(weight).extents.empty()) {
  if (!grid()) return;
  runs_ = runs_are_shards_ ? emitter.input_placement(weight).extents[emitter.rank()]
                           : runs_of(emitter.parameter(weight), over);
}

void FeatureSum::run(kernel::Matmul product, Range features) const {
  std::vector<Index> sizes;
  for (const Range run : runs_) {
    if (const Range common = intersect(run, features); !common.empty()) {
      sizes.push_back(common.size());
    }
  }
  product.grid = grid();
  if (grid()) product.leaves = {.size = leaf_};
  // Each run starts a leaf. One kernel can see to that if the runs are whole leaves, or alike.
  const bool are_whole = std::ranges::all_of(sizes, [&](Index size) { return size % leaf_ == 0; });
  if (are_whole || std::ranges::count(sizes, sizes[0]) == std::ssize(sizes)) {
    if (!are_whole) product.leaves.period = sizes[0];
    emitter_.run(product);
    return;
  }
  Range local;
  for (const Index size : sizes) {
    local = {local.end, local.end + size};
    kernel::Matmul k = product;
    k.a = k.a.slice_columns(local);
    k.b = k.transpose_b ? k.b.slice_columns(local) : k.b.slice_rows(local);
    k.accumulate = k.accumulate || local.begin > 0;
    emitter_.run(k);
  }
}

void FeatureSum::add_whole(const Tensor& term, const Tensor& sums) const {
  emitter_.run(kernel::AddLeaves{term, sums, grid()});
}

Tensor FeatureSum::result(const Tensor& sums) const { return is_split() ? sums : rounded(sums); }

Tensor FeatureSum::term(const Tensor& sums) const {
  if (!grid() || !is_split()) return result(sums);
  const Tensor whole = all_reduce(tensor_axis, sums);
  if (emitter_.rank() == 0) return whole;
  // The zeros depend on the reduction, so that all ranks agree on when to run it again.
  return emitter_.scaled(whole, 0);
}

}  // namespace plait
