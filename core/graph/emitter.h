#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "core/graph/graph.h"
#include "core/graph/stage_code.h"

namespace plait {

enum class Mode { training, evaluation, decoding };

// The micro-batch that a graph is turned into kernels for.
struct BatchSpec {
  Mode mode = Mode::training;
  int samples = 1;
  int sequence = 1;  // Tokens per sample.
  DType precision = DType::f32;
  std::uint64_t seed = 0;
  Index loss_rows = 512;                  // The most tokens whose logits exist at once.
  int cache_capacity = 0;                 // Positions per sample, when decoding.
  bool stores_attention_dropout = false;  // Flash attention draws its mask once, where it is small.

  Index tokens() const { return Index{samples} * sequence; }
  bool is(Mode other) const { return mode == other; }
};

// The type and size of what one micro-batch is fed.
Tensor feed_shape(Feed feed, const BatchSpec& spec);

// One tensor rank's kernels for one stage of a placed graph. In training they include the backward
// pass, found by reverse-mode differentiation. When decoding, the output is the logits.
StageCode emit_stage(const Graph& graph, int stage, int tensor_rank, const BatchSpec& spec);

// What an operation emits its kernels with. Inputs are numbered as in the operation's node, and all
// tensors are this rank's part.
class Emitter {
 public:
  const BatchSpec& spec() const { return spec_; }
  int rank() const { return rank_; }
  int ranks() const { return graph_.tensor_ranks; }

  const Node& node() const { return *node_; }
  const ValueInfo& info(int input) const { return graph_.values[node_->inputs[input]]; }
  const Placement& output_placement() const { return graph_.values[node_->output].placement; }

  // Left out if the node has no such input.
  Tensor input(int index);
  Tensor new_output();
  void set_output(const Tensor& tensor) { tensors_[node_->output] = tensor; }

  // Of the spec's precision unless a type is given.
  Tensor temporary(Index rows, Index columns) { return temporary(rows, columns, spec_.precision); }
  Tensor temporary(Index rows, Index columns, DType type);
  Tensor like(const Tensor& tensor) { return temporary(tensor.rows, tensor.columns, tensor.type); }
  // For this rank's part of an activation.
  Tensor activation(Index features, const Placement& placement);
  Range token_rows(const Placement& placement) const;

  Tensor feed(Feed feed);
  Tensor loss_total();
  // State that lasts from one decoding pass to the next, with a row per sample and position.
  Tensor new_cache(Index columns);
  // The mask of the node's dropout `site`; none outside training.
  kernel::DropoutMask mask(const std::string& site, float probability);
  MaskSeeding seeding() const;

  Step& run(const Kernel& kernel) { return append(kernel); }
  Step& run(const Transfer& transfer) { return append(transfer); }

  // For the backward pass.
  bool needs_gradient(int input) const;
  // Where a parameter's gradient is added, by kernels that each reach all of it. Left out if the
  // parameter is frozen, or there is no such input.
  Tensor parameter_gradient(int input);
  void add_gradient(int input, const Tensor& gradient);
  // Removes what has been added to an input's gradient so far, for a kernel that adds it itself.
  Tensor take_gradient(int input);

 private:
  friend StageCode emit_stage(const Graph&, int stage, int tensor_rank, const BatchSpec&);
  Emitter(const Graph& graph, int rank, const BatchSpec& spec);

  StageCode emit(int stage) &&;
  void enter(const Node& node);
  Step& append(const std::variant<Kernel, Transfer>& work);
  Tensor declare(Buffer::Role role, int index, DType type, Index rows, Index columns);
  Tensor declare_parameter(Buffer::Role role, const ValueInfo& value, DType type);
  Tensor gradient_or_zero(ValueId value);
  std::vector<ValueId> crossing_into(int stage) const;

  const Graph& graph_;
  int rank_;
  BatchSpec spec_;
  StageCode code_;
  std::vector<Step>* steps_ = &code_.forward;
  const Node* node_ = nullptr;
  int block_ = 0;
  int caches_ = 0;
  std::vector<Tensor> tensors_;    // By value.
  std::vector<Tensor> gradients_;  // By value: the sum so far.
};

}  // namespace plait
