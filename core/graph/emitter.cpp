#include "core/graph/emitter.h"

#include <algorithm>
#include <limits>
#include <ranges>
#include <unordered_set>
#include <utility>

#include "core/error.h"
#include "core/random.h"
#include "core/units.h"

namespace plait {

using Role = Buffer::Role;

namespace {

Index rows_of(RowSpace space, const BatchSpec& spec) {
  switch (space) {
    case RowSpace::tokens: return spec.tokens();
    case RowSpace::whole_samples:
    case RowSpace::records: return Index{spec.samples} * spec.sequence;
    case RowSpace::samples: return spec.samples;
    default: return 1;
  }
}

}  // namespace

Tensor shape_of(const Input& input, const BatchSpec& spec) {
  const ValueType& type = input.type;
  return Tensor::at(nullptr, type.element.value_or(spec.precision), rows_of(type.rows, spec),
                    type.features);
}

Range positions_of(const Graph& graph, Index sequence, int context_rank) {
  return graph.summation.token_units(sequence).shard_of(sequence, graph.mesh.sizes[context_axis],
                                                        context_rank);
}

StageCode emit_stage(const Graph& graph, int stage, const MeshRank& here, const BatchSpec& spec) {
  // Kernels count tokens in 32 bits.
  const Index tokens = Index{spec.samples} * spec.sequence;
  if (constexpr Index most = std::numeric_limits<std::int32_t>::max(); tokens > most) {
    refuse(
        "a micro-batch has {} tokens, and the most is {}. Lower train.micro_batch or data.seq_len.",
        format_count(tokens), format_count(most));
  }
  return Emitter(graph, here, spec).emit(stage);
}

Emitter::Emitter(const Graph& graph, const MeshRank& here, const BatchSpec& spec)
    : graph_(graph), here_(here), spec_(spec) {}

StageCode Emitter::emit(int stage) && {
  const std::vector<ValueId>& inputs = graph_.stages[stage].received;
  std::vector<ValueId> outputs;
  if (stage + 1 < std::ssize(graph_.stages)) outputs = graph_.stages[stage + 1].received;
  if (spec_.is(Mode::decoding) || spec_.is(Mode::logits)) outputs = {graph_.logits};

  for (const ValueId id : inputs) {
    tensors_[id] = activation(graph_.values[id]);
    code_.inputs.push_back(tensors_[id]);
  }
  const Range nodes = graph_.stages[stage].nodes;
  const Tape tape =
      emit_forward(std::span(graph_.nodes).subspan(nodes.begin, nodes.size()), outputs);
  for (const ValueId id : outputs) code_.outputs.push_back(tensors_[id]);
  if (!spec_.is(Mode::training)) return std::move(code_);

  steps_ = &code_.backward;
  for (const ValueId id : outputs) {
    if (!graph_.values[id].needs_gradient) continue;
    gradients_[id] = like(tensors_[id]);
    code_.output_gradients.push_back(gradients_[id]);
  }
  emit_backward(tape);
  for (const ValueId id : inputs) {
    if (graph_.values[id].needs_gradient) code_.input_gradients.push_back(gradient_or_zero(id));
  }
  return std::move(code_);
}

Emitter::Tape Emitter::emit_forward(std::span<const Node> nodes,
                                    const std::vector<ValueId>& outputs) {
  std::unordered_set<ValueId> needed(outputs.begin(), outputs.end());
  Tape tape;
  for (const Node& node : std::views::reverse(nodes)) {
    const auto is_needed = [&](ValueId id) { return needed.contains(id); };
    if (node.outputs.empty() ? node.op->runs_in(spec_.mode)
                             : std::ranges::any_of(node.outputs, is_needed)) {
      needed.insert(node.inputs.begin(), node.inputs.end());
      tape.emplace_back(&node, nullptr);
    }
  }
  std::ranges::reverse(tape);
  for (auto& [node, backward] : tape) {
    enter(*node);
    backward = node->op->emit(*this);
  }
  return tape;
}

void Emitter::emit_backward(const Tape& tape) {
  const auto has_gradient = [&](ValueId id) { return static_cast<bool>(gradients_[id]); };
  for (const auto& [node, backward] : std::views::reverse(tape)) {
    enter(*node);
    if (node->outputs.empty()) {
      backward(*this, {});
    } else if (std::ranges::any_of(node->outputs, has_gradient)) {
      backward(*this, output_gradient(0));
    }
  }
}

void Emitter::emit_chunk(std::span<const Node> nodes, Chunk& chunk, bool with_backward) {
  const Node& outer = *node_;
  const auto swap = [&] {
    tensors_.swap(chunk.values);
    gradients_.swap(chunk.gradients);
  };
  swap();
  chunk_rows_ = chunk.rows;
  const Tape tape = emit_forward(nodes, outer.outputs);
  if (with_backward) emit_backward(tape);
  chunk_rows_.reset();
  swap();
  enter(outer);
}

void Emitter::enter(const Node& node) {
  if (node_ != nullptr && node.unit != node_->unit) ++block_;
  node_ = &node;
}

Step& Emitter::append(const std::variant<Kernel, Transfer>& work) {
  steps_->push_back({.work = work, .block = block_, .checkpoint = node_->checkpoint});
  return steps_->back();
}

Step& Emitter::run(int group, const Transfer& transfer) {
  Step& step = append(transfer);
  step.group = group;
  return step;
}

Tensor Emitter::declare(Role role, int index, DType type, Index rows, Index columns) {
  return code_.declare(role, index, type, rows, columns);
}

Index Emitter::own_columns(const ValueInfo& value) const {
  const Placement& placement = value.placement[tensor_axis];
  return placement.is(Placement::Kind::columns) ? total_size(placement.extents[rank()])
                                                : value.type.features;
}

Tensor Emitter::declare_parameter(Role role, const ValueInfo& value, DType type) {
  const bool by_rows = value.placement[tensor_axis].is(Placement::Kind::rows);
  Index rows = 0;
  for (const Region& region : regions_of(graph_, value, here_)) {
    rows = region.rows.size() + (by_rows ? rows : 0);
  }
  return declare(role, value.index, type, rows, own_columns(value));
}

Tensor Emitter::input(int index) {
  if (index >= std::ssize(node_->inputs)) return {};
  const ValueInfo& value = info(index);
  if (value.is(ValueInfo::Source::input) && !is_in_chunk()) return feed(graph_.inputs[value.index]);
  if (!value.is(ValueInfo::Source::parameter)) return tensors_[node_->inputs[index]];
  return declare_parameter(Role::weight, value,
                           graph_.parameters[value.index].storage.format.value_or(spec_.precision));
}

Tensor Emitter::new_output(int index) {
  return tensors_[node_->outputs[index]] = activation(output_info(index));
}

Tensor Emitter::temporary(Index rows, Index columns, DType type) {
  return declare(Role::temporary, 0, type, rows, columns);
}

Tensor Emitter::zeros(const Tensor& shape) {
  const Tensor out = like(shape);
  run(kernel::Zero{out});
  return out;
}

Tensor Emitter::cast(const Tensor& x, DType type) {
  if (x.type == type) return x;
  const Tensor out = temporary(x.rows, x.columns, type);
  run(kernel::Copy{x, out});
  return out;
}

Tensor Emitter::scaled(const Tensor& x, float factor) {
  if (factor == 1) return x;
  const Tensor out = like(x);
  run(kernel::Multiply{.x = x, .factor = factor, .out = out});
  return out;
}

Tensor Emitter::activation(const ValueInfo& value) {
  return temporary(token_rows(value).size(), own_columns(value),
                   value.type.element.value_or(spec_.precision));
}

Range Emitter::token_rows(const ValueInfo& value) const {
  Range rows = chunk_rows_.value_or(Range{0, rows_of(value.type.rows, spec_)});
  for (const Axis axis : all_axes) {
    if (!value.placement[axis].is(Placement::Kind::tokens)) continue;
    rows = token_units().shard_of(rows.size(), ranks(axis), rank(axis)).shifted(rows.begin);
  }
  return rows;
}

Leaves Emitter::token_units() const {
  return graph_.splits_tokens_by_leaf ? summation().token_units(spec_.positions().size())
                                      : Leaves{};
}

Tensor Emitter::feed(const Input& input) {
  const int index = graph_.index_of(input);
  const Tensor shape = shape_of(graph_.inputs[index], spec_);
  return declare(Role::input, index, shape.type, shape.rows, shape.columns);
}

Tensor Emitter::constant(const Constant& constant) {
  std::vector<Constant>& known = code_.constants;
  const int index = std::ranges::find(known, constant) - known.begin();
  if (index == std::ssize(known)) known.push_back(constant);
  return declare(Role::constant, index, constant.type, 1, std::ssize(constant.values));
}

Tensor Emitter::shared(const std::string& key, const std::function<Tensor()>& emit) {
  Tensor& known = shared_[key];
  if (!known) known = emit();
  return known;
}

Tensor Emitter::metric(int index) {
  return declare(Role::metric, index, summation().accumulator(DType::f64), 1, 1);
}

Tensor Emitter::histogram(int index) {
  return declare(Role::histogram, index, DType::i64, 1, graph_.histograms[index].bins);
}

SumGrid Emitter::loss_grid() const {
  return summation().grid(spec_.loss_range(),
                          Index{graph_.means} * spec_.global_batch * spec_.sequence);
}

void Emitter::show(const Tensor& x, const ProbedPart& part) {
  const Tensor copy = like(x);
  run(kernel::Copy{x, copy});
  code_.probed[copy.buffer] = part;
}

Tensor Emitter::new_cache(Index rows_per_sample, Index columns, DType type) {
  return declare(Role::cache, caches_++, type, spec_.samples * rows_per_sample, columns);
}

MaskSeeding Emitter::seeding() const {
  return output_placement().is(Placement::Kind::columns) ? node_->seeding : MaskSeeding{};
}

kernel::DropoutMask Emitter::mask(const std::string& site, float probability) {
  if (probability == 0 || !spec_.is(Mode::training) || is_of_teacher(node_->path)) return {};
  const std::uint64_t key = site_key(spec_.seed, site);
  return {probability, seeding().seed_per_rank ? mix(key, rank()) : key,
          feed(input::dropout_origin)};
}

bool Emitter::needs_gradient(int input) const {
  return input < std::ssize(node_->inputs) && info(input).needs_gradient;
}

Tensor Emitter::parameter_gradient(int input) {
  if (!needs_gradient(input)) return {};
  return declare_parameter(Role::gradient, info(input), gradient_type(graph_));
}

SumGrid Emitter::gradient_grid(int input, Index leaves_per_sample) const {
  return summation().grid(spec_.gradient_range(),
                          leaves_per_sample * spec_.global_batch * info(input).uses);
}

void Emitter::add_gradient(int input, const Tensor& gradient) {
  if (!needs_gradient(input)) return;
  Tensor sum = gradient;
  if (const Tensor earlier = take_gradient(input)) {
    sum = like(gradient);
    run(kernel::Sum{.x = gradient, .residual = earlier, .out = sum});
  }
  gradients_[node_->inputs[input]] = sum;
}

Tensor Emitter::take_gradient(int input) {
  return std::exchange(gradients_[node_->inputs[input]], {});
}

Tensor Emitter::gradient_or_zero(ValueId value) {
  return gradients_[value] ? gradients_[value] : zeros(tensors_[value]);
}

}  // namespace plait
