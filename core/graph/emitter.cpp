#include "core/graph/emitter.h"

#include <limits>
#include <utility>

#include "core/byte_count.h"
#include "core/random.h"

namespace plait {

using Role = Buffer::Role;

Tensor feed_shape(Feed feed, const BatchSpec& spec) {
  if (feed == Feed::mask_origin) return Tensor::at(nullptr, DType::i32, 1, 2);
  const DType type = feed == Feed::loss_weights ? DType::f32 : DType::i32;
  return Tensor::at(nullptr, type, spec.tokens(), 1);
}

StageCode emit_stage(const Graph& graph, int stage, int tensor_rank, const BatchSpec& spec) {
  // Kernels count tokens in 32 bits.
  if (constexpr Index most = std::numeric_limits<std::int32_t>::max(); spec.tokens() > most) {
    refuse(
        "a micro-batch has {} tokens, and the most is {}. Lower train.micro_batch or data.seq_len.",
        format_count(spec.tokens()), format_count(most));
  }
  return Emitter(graph, tensor_rank, spec).emit(stage);
}

Emitter::Emitter(const Graph& graph, int rank, const BatchSpec& spec)
    : graph_(graph),
      rank_(rank),
      spec_(spec),
      tensors_(graph.values.size()),
      gradients_(graph.values.size()) {}

StageCode Emitter::emit(int stage) && {
  const std::vector<ValueId> inputs = crossing_into(stage);
  const std::vector<ValueId> outputs =
      spec_.is(Mode::decoding) ? std::vector{graph_.result()} : crossing_into(stage + 1);

  for (const ValueId id : inputs) {
    tensors_[id] = activation(graph_.values[id].features, graph_.values[id].placement);
    code_.inputs.push_back(tensors_[id]);
  }
  std::vector<std::pair<const Node*, Backward>> backwards;
  for (const Node& node : graph_.nodes) {
    if (node.stage != stage) continue;
    enter(node);
    backwards.emplace_back(&node, node.op->emit(*this));
  }
  for (const ValueId id : outputs) code_.outputs.push_back(tensors_[id]);
  if (!spec_.is(Mode::training)) return std::move(code_);

  steps_ = &code_.backward;
  for (const ValueId id : outputs) {
    if (!graph_.values[id].needs_gradient) continue;
    gradients_[id] = like(tensors_[id]);
    code_.output_gradients.push_back(gradients_[id]);
  }
  for (; !backwards.empty(); backwards.pop_back()) {
    const auto& [node, backward] = backwards.back();
    enter(*node);
    // The loss starts the backward pass, and needs no gradient to do so.
    const Tensor gradient = gradients_[node->output];
    if (gradient || node->output == graph_.result()) backward(*this, gradient);
  }
  for (const ValueId id : inputs) {
    if (graph_.values[id].needs_gradient) code_.input_gradients.push_back(gradient_or_zero(id));
  }
  return std::move(code_);
}

// The values that stages before `stage` compute and that it or a later one uses.
std::vector<ValueId> Emitter::crossing_into(int stage) const {
  std::vector<bool> pending(graph_.values.size());
  std::vector<ValueId> crossing;
  for (const Node& node : graph_.nodes) {
    if (node.stage < stage) {
      pending[node.output] = true;
      continue;
    }
    for (const ValueId id : node.inputs) {
      if (pending[id]) crossing.push_back(id);
      pending[id] = false;
    }
  }
  return crossing;
}

void Emitter::enter(const Node& node) {
  if (node_ != nullptr && block_of(node.path) != block_of(node_->path)) ++block_;
  node_ = &node;
}

Step& Emitter::append(const std::variant<Kernel, Transfer>& work) {
  steps_->push_back({.work = work, .block = block_, .checkpoint = node_->checkpoint});
  return steps_->back();
}

Tensor Emitter::declare(Role role, int index, DType type, Index rows, Index columns) {
  const BufferId buffer = code_.add({role, index, bytes_for(rows, columns * size_of(type))});
  return {type, buffer, rows, columns, columns};
}

Tensor Emitter::declare_parameter(Role role, const ValueInfo& value, DType type) {
  const Parameter& parameter = graph_.parameters[value.index];
  const Placement& placement = value.placement;
  const auto local = [&](Placement::Kind split, Index whole) {
    return placement.is(split) ? total_size(placement.extents[rank_]) : whole;
  };
  return declare(role, value.index, type, local(Placement::Kind::rows, parameter.rows),
                 local(Placement::Kind::columns, parameter.columns));
}

Tensor Emitter::input(int index) {
  if (index >= std::ssize(node_->inputs)) return {};
  const ValueInfo& value = info(index);
  if (value.source == ValueInfo::Source::feed) return feed(static_cast<Feed>(value.index));
  if (value.source == ValueInfo::Source::node) return tensors_[node_->inputs[index]];
  return declare_parameter(Role::weight, value, spec_.precision);
}

Tensor Emitter::new_output() {
  set_output(activation(graph_.values[node_->output].features, output_placement()));
  return tensors_[node_->output];
}

Tensor Emitter::temporary(Index rows, Index columns, DType type) {
  return declare(Role::temporary, 0, type, rows, columns);
}

Tensor Emitter::activation(Index features, const Placement& placement) {
  const bool split = placement.is(Placement::Kind::columns);
  return temporary(token_rows(placement).size(),
                   split ? total_size(placement.extents[rank_]) : features);
}

Range Emitter::token_rows(const Placement& placement) const {
  if (placement.is(Placement::Kind::tokens)) return deal(spec_.tokens(), ranks(), rank_);
  return {0, spec_.tokens()};
}

Tensor Emitter::feed(Feed feed) {
  const Tensor shape = feed_shape(feed, spec_);
  return declare(Role::feed, static_cast<int>(feed), shape.type, shape.rows, shape.columns);
}

Tensor Emitter::loss_total() { return declare(Role::loss, 0, DType::f64, 1, 1); }

Tensor Emitter::new_cache(Index columns) {
  return declare(Role::cache, caches_++, spec_.precision,
                 Index{spec_.samples} * spec_.cache_capacity, columns);
}

MaskSeeding Emitter::seeding() const {
  return output_placement().is(Placement::Kind::columns) ? node_->seeding : MaskSeeding{};
}

kernel::DropoutMask Emitter::mask(const std::string& site, float probability) {
  if (probability == 0 || !spec_.is(Mode::training)) return {};
  const std::uint64_t key = site_key(spec_.seed, site);
  return {probability, seeding().seed_per_rank ? mix(key, rank_) : key, feed(Feed::mask_origin)};
}

bool Emitter::needs_gradient(int input) const {
  return input < std::ssize(node_->inputs) && info(input).needs_gradient;
}

Tensor Emitter::parameter_gradient(int input) {
  if (!needs_gradient(input)) return {};
  return declare_parameter(Role::gradient, info(input), DType::f32);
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
  if (gradients_[value]) return gradients_[value];
  const Tensor zero = like(tensors_[value]);
  run(kernel::Zero{zero});
  return zero;
}

}  // namespace plait
