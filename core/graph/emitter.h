#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <unordered_map>
#include <vector>

#include "core/exact.h"
#include "core/graph/graph.h"
#include "core/graph/stage_code.h"

namespace plait {

// How a kind of device trades memory for speed. None of it changes more than rounding.
struct Tuning {
  Index loss_rows = 512;                  // The most tokens whose logits exist at once.
  bool stores_attention_dropout = false;  // Flash attention draws its mask once, where it is small.
  bool fast_adapters = false;             // LoRA trades memory for fewer passes over activations.
  bool widens_nf4 = false;  // A product of many rows gets a copy of the weight in its own type.
};

// The micro-batch that a graph is turned into kernels for.
struct BatchSpec {
  Mode mode = Mode::training;
  int samples = 1;
  int sequence = 1;  // Tokens per sample.
  DType precision = DType::f32;
  std::uint64_t seed = 0;
  Tuning tuning;
  Dispatch dispatch = Dispatch::gather;
  int cache_capacity = 0;            // Positions per sample, when decoding.
  int global_batch = 1;              // The samples that gradients and losses are summed over.
  std::optional<Range> context_run;  // The positions of each sample that this rank has. None: all.

  Range positions() const { return context_run.value_or(Range{0, sequence}); }
  Index tokens() const { return samples * positions().size(); }
  // The positions that a sample can reach: the KV cache's capacity when decoding.
  int max_positions() const { return is(Mode::decoding) ? cache_capacity : sequence; }
  // In the exact mode.
  exact::SumRange gradient_range() const {
    return exact::parameter_gradients_per_token.times(Index{global_batch} * sequence);
  }
  exact::SumRange loss_range() const {
    return exact::losses_per_token.times(Index{global_batch} * sequence);
  }
  bool is(Mode other) const { return mode == other; }
};

// Whether two operations may be fused into a kernel that rounds only once. The layout decides which
// are adjacent, so the exact mode allows it only in fp32, where fusing changes no bit.
inline bool may_share_roundings(const Graph& graph, const BatchSpec& spec) {
  return graph.summation.may_reorder() || spec.precision == DType::f32;
}

// The positions of each sample that a context rank has.
Range positions_of(const Graph& graph, Index sequence, int context_rank);

// The type and size of an input for one micro-batch.
Tensor shape_of(const Input& input, const BatchSpec& spec);

// One rank's kernels for one stage of a placed graph. In training they include the backward
// pass, found by reverse-mode differentiation. Without a loss, the output is the logits.
StageCode emit_stage(const Graph& graph, int stage, const MeshRank& here, const BatchSpec& spec);

// What an operation emits its kernels with. Inputs and outputs are numbered as in the operation's
// node, and all tensors are this rank's part. The axis is by default the one that splits features.
class Emitter {
 public:
  using Tensors = std::unordered_map<ValueId, Tensor>;

  // Some of the micro-batch's tokens, and the rows that values and their gradients have for them.
  struct Chunk {
    Range rows;
    Tensors values;
    Tensors gradients;
  };

  const BatchSpec& spec() const { return spec_; }
  Range positions_of(int context_rank) const {
    return plait::positions_of(graph_, spec_.sequence, context_rank);
  }
  const Graph& graph() const { return graph_; }
  const Node& node() const { return *node_; }
  const Summation& summation() const { return graph_.summation; }
  bool may_share_roundings() const { return plait::may_share_roundings(graph_, spec_); }
  int rank(Axis axis = tensor_axis) const { return here_.index(axis); }
  int ranks(Axis axis = tensor_axis) const { return here_.size(axis); }

  const ValueInfo& info(int input) const { return graph_.values[node_->inputs[input]]; }
  const ValueInfo& output_info(int index = 0) const { return graph_.values[node_->outputs[index]]; }
  const Parameter& parameter(int input) const { return graph_.parameters[info(input).index]; }
  const Placement& input_placement(int input) const { return info(input).placement[tensor_axis]; }
  const Placement& output_placement() const { return output_info().placement[tensor_axis]; }

  // Null if the node has no such input.
  Tensor input(int index);
  Tensor new_output(int index = 0);
  void set_output(const Tensor& tensor, int index = 0) { tensors_[node_->outputs[index]] = tensor; }

  // Of the spec's precision unless a type is given.
  Tensor temporary(Index rows, Index columns) { return temporary(rows, columns, spec_.precision); }
  Tensor temporary(Index rows, Index columns, DType type);
  Tensor like(const Tensor& tensor) { return temporary(tensor.rows, tensor.columns, tensor.type); }
  Tensor zeros(const Tensor& shape);
  // A copy of x in another type, or x itself if it has that type.
  Tensor cast(const Tensor& x, DType type);
  // factor * x in a new temporary, or x itself if the factor is 1.
  Tensor scaled(const Tensor& x, float factor);
  // For this rank's part of an activation.
  Tensor activation(const ValueInfo& value);
  Index own_columns(const ValueInfo& value) const;
  // Which of the micro-batch's tokens that part has.
  Range token_rows(const ValueInfo& value) const;
  // Tokens that are split among ranks are split between these.
  Leaves token_units() const;

  Tensor feed(const Input& input);
  // Null if the graph does not have it.
  Tensor optional_feed(const Input& input) { return graph_.has(input) ? feed(input) : Tensor{}; }
  Tensor constant(const Constant& constant);
  // What `emit` gave for this key, the first time that any node of the stage asked for it.
  Tensor shared(const std::string& key, const std::function<Tensor()>& emit);
  // Where a kernel adds to one of Graph::metrics, and to a row of int64 for Graph::histograms.
  Tensor metric(int index);
  Tensor histogram(int index);
  // For a kernel that adds a leaf for each token to a metric.
  SumGrid loss_grid() const;
  // State that lasts from one decoding pass to the next, with so many rows for each sample.
  Tensor new_cache(Index rows_per_sample, Index columns, DType type);
  // The mask of the node's dropout `site`; none outside training, or in a teacher.
  kernel::DropoutMask mask(const std::string& site, float probability);
  MaskSeeding seeding() const;

  // Copies `x` for the host to look at.
  void show(const Tensor& x, const ProbedPart& part);

  Step& run(const Kernel& kernel) { return append(kernel); }
  Step& run(int group, const Transfer& transfer);

  // For an operation that is made of `nodes`. The chunk has their inputs, and perhaps the gradients
  // of the operation's outputs. It gains all that they compute.
  void emit_chunk(std::span<const Node> nodes, Chunk& chunk, bool with_backward);
  bool is_in_chunk() const { return chunk_rows_.has_value(); }
  // Those of the present pass so far.
  std::span<Step> steps() { return *steps_; }

  // For the backward pass.
  bool needs_gradient(int input) const;
  // Null if no loss depends on that output.
  Tensor output_gradient(int index) { return gradients_[node_->outputs[index]]; }
  // Where a parameter's gradient is added, by kernels that each reach all of it. Null if the
  // parameter is frozen, or there is no such input.
  Tensor parameter_gradient(int input);
  // For a kernel that adds so many leaves of each sample to an element of that gradient.
  SumGrid gradient_grid(int input, Index leaves_per_sample) const;
  void add_gradient(int input, const Tensor& gradient);
  // Removes what has been added to an input's gradient so far, for a kernel that adds it itself.
  Tensor take_gradient(int input);

 private:
  friend StageCode emit_stage(const Graph&, int stage, const MeshRank&, const BatchSpec&);
  Emitter(const Graph& graph, const MeshRank& here, const BatchSpec& spec);

  using Tape = std::vector<std::pair<const Node*, Backward>>;

  StageCode emit(int stage) &&;
  // Leaves out the nodes that neither the `outputs` nor this mode's metrics depend on.
  Tape emit_forward(std::span<const Node> nodes, const std::vector<ValueId>& outputs);
  void emit_backward(const Tape& tape);
  void enter(const Node& node);
  Step& append(const std::variant<Kernel, Transfer>& work);
  Tensor declare(Buffer::Role role, int index, DType type, Index rows, Index columns);
  Tensor declare_parameter(Buffer::Role role, const ValueInfo& value, DType type);
  Tensor gradient_or_zero(ValueId value);

  const Graph& graph_;
  MeshRank here_;
  BatchSpec spec_;
  StageCode code_;
  std::vector<Step>* steps_ = &code_.forward;
  const Node* node_ = nullptr;
  int block_ = 0;
  int caches_ = 0;
  std::optional<Range> chunk_rows_;
  Tensors tensors_;
  Tensors gradients_;  // The sums so far.
  std::unordered_map<std::string, Tensor> shared_;
};

}  // namespace plait
