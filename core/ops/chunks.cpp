#include <algorithm>
#include <set>
#include <span>
#include <utility>

#include <fmt/format.h>

#include "core/graph/emitter.h"
#include "core/ops/rewrites.h"

namespace plait {
namespace {

// Past this many, a chunk's logits are nothing beside the activations, and only add steps.
constexpr Index most_chunks = 1024;

// One rank's kernels for a run of nodes, chunk by chunk.
class ChunkPass {
 public:
  ChunkPass(Emitter& emitter, std::span<const Node> nodes) : emitter_(emitter), nodes_(nodes) {
    // The exact mode sums a matrix's gradient in runs of positions, and a dropout mask is drawn by
    // position. Gathering the counted tokens would mix either.
    for (int index = 0; index < std::ssize(inputs()); ++index) {
      if (emitter.spec().is(Mode::training) && emitter.summation().is_exact &&
          is_parameter(index) && emitter.needs_gradient(index) &&
          !emitter.parameter(index).is_vector()) {
        leaves_ = emitter.summation().token_units(emitter.spec().positions().size());
      }
    }
    const bool needs_positions =
        leaves_.size > 1 || std::ranges::any_of(nodes, &Op::draws_masks, &Node::op);
    if (!needs_positions) order_ = emitter.optional_feed(input::counted_tokens);
    for (int index = 0; index < std::ssize(inputs()); ++index) {
      if (!is_parameter(index)) values_[inputs()[index]] = gather(emitter.input(index));
    }
  }

  void forward() {
    const Emitter::Tensors results = run(/*gradients=*/nullptr);
    for (int index = 0; index < std::ssize(outputs()); ++index) {
      emitter_.set_output(scatter(results.at(outputs()[index])), index);
    }
  }

  void forward_and_backward() {
    Emitter::Tensors gradients;
    for (int index = 0; index < std::ssize(outputs()); ++index) {
      if (const Tensor dy = emitter_.output_gradient(index))
        gradients[outputs()[index]] = gather(dy);
    }
    const Emitter::Tensors results = run(&gradients);
    for (int index = 0; index < std::ssize(inputs()); ++index) {
      const auto dx = results.find(inputs()[index]);
      if (dx != results.end()) emitter_.add_gradient(index, scatter(dx->second));
    }
  }

 private:
  const std::vector<ValueId>& inputs() const { return emitter_.node().inputs; }
  const std::vector<ValueId>& outputs() const { return emitter_.node().outputs; }
  bool is_parameter(int index) const {
    return emitter_.info(index).is(ValueInfo::Source::parameter);
  }

  // Gives the outputs, or with their `gradients` those of the inputs.
  Emitter::Tensors run(const Emitter::Tensors* gradients) {
    const Index tokens = emitter_.spec().tokens();
    const Index chunks = std::min(
        {divide_up(tokens, emitter_.spec().tuning.loss_rows), leaves_.count(tokens), most_chunks});
    Emitter::Tensors results;
    for (Index index = 0; index < chunks; ++index) {
      Emitter::Chunk chunk{leaves_.shard_of(tokens, chunks, index), values_};
      if (gradients != nullptr) chunk.gradients = *gradients;
      std::set<BufferId> by_token;
      for (Emitter::Tensors* tensors : {&chunk.values, &chunk.gradients}) {
        for (auto& [id, x] : *tensors) by_token.insert((x = x.slice_rows(chunk.rows)).buffer);
      }
      const Index first_step = std::ssize(emitter_.steps());
      emitter_.emit_chunk(nodes_, chunk, /*with_backward=*/gradients != nullptr);
      for (const ValueId id : gradients != nullptr ? inputs() : outputs()) {
        const Tensor part = (gradients != nullptr ? chunk.gradients : chunk.values)[id];
        if (!part) continue;
        if (index == 0) results[id] = emitter_.temporary(tokens, part.columns, part.type);
        emitter_.run(kernel::Copy{part, results[id].slice_rows(chunk.rows)}).view = true;
      }
      for (Step& step : emitter_.steps().subspan(first_step)) mark(step, chunk.rows, by_token);
    }
    return results;
  }

  // A kernel that reads a row for each gathered token is cut down to the tokens that a step has.
  // `by_token` gains the temporaries that it writes.
  void mark(Step& step, Range rows, std::set<BufferId>& by_token) const {
    step.runs_at_once = true;
    if (!std::holds_alternative<Kernel>(step.work)) return;
    bool reads_tokens = false;
    for_each_tensor(std::as_const(step), [&](const Tensor& x, Access access) {
      reads_tokens |= access == Access::read && by_token.contains(x.buffer);
    });
    if (!order_ || !reads_tokens) return;
    step.counted = rows;
    for_each_tensor(std::as_const(step), [&](const Tensor& x, Access access) {
      if (access != Access::read) by_token.insert(x.buffer);
    });
  }

  Tensor gather(const Tensor& by_token) const {
    return order_ ? look_up(order_, by_token) : by_token;
  }
  // The reverse, which gives the other tokens zeros.
  Tensor scatter(const Tensor& gathered) const {
    return order_ ? look_up(emitter_.feed(input::counted_numbers), gathered) : gathered;
  }
  Tensor look_up(const Tensor& ids, const Tensor& table) const {
    const Tensor out = emitter_.like(table);
    emitter_.run(kernel::Embed{ids, 0, table, out});
    return out;
  }

  Emitter& emitter_;
  std::span<const Node> nodes_;
  Leaves leaves_;            // Chunks end between them.
  Tensor order_;             // Null unless the counted tokens are gathered.
  Emitter::Tensors values_;  // The inputs that have a row for each token.
};

// Inputs: all that its nodes take from outside. Outputs: what others take from them.
class ChunksOp : public Op {
 public:
  explicit ChunksOp(std::vector<Node> nodes) : nodes_(std::move(nodes)), name_("in_chunks") {
    for (const Node& node : nodes_) name_ += fmt::format(":{}", node.op->name());
  }

  std::string_view name() const override { return name_; }
  Signature place(const std::vector<Placement>& given) const override { return {given, {}}; }

  bool runs_in(Mode mode) const override {
    return std::ranges::any_of(
        nodes_, [=](const Node& node) { return node.outputs.empty() && node.op->runs_in(mode); });
  }

  const std::vector<Node>* parts() const override { return &nodes_; }

  Backward emit(Emitter& emitter) const override {
    if (emitter.node().outputs.empty() && emitter.spec().is(Mode::training)) {
      return [this](Emitter& emitter, Tensor /*none*/) {
        ChunkPass(emitter, nodes_).forward_and_backward();
      };
    }
    ChunkPass pass(emitter, nodes_);
    pass.forward();
    return [pass](Emitter& /*the same*/, Tensor /*dy*/) mutable { pass.forward_and_backward(); };
  }

 private:
  std::vector<Node> nodes_;
  std::string name_;
};

using NodeSet = std::set<Index>;

// The nodes that make the logits of `scorer`, back to a product for each. Empty if they cannot run
// in chunks.
NodeSet head_of(const Graph& graph, Index scorer) {
  const Node& last = graph.nodes[scorer];
  std::set<ValueId> logits(last.inputs.begin(), last.inputs.begin() + logits_scored(*last.op));
  Index products_to_find = std::ssize(logits);
  NodeSet head;
  for (Index index = scorer - 1; index >= 0 && !logits.empty(); --index) {
    const Node& node = graph.nodes[index];
    if (node.outputs.empty() || logits.erase(node.outputs[0]) == 0) continue;
    if (!node.op->runs_in_chunks() || node.stage != last.stage) continue;
    head.insert(index);
    if (node.op->flops_per_token(1) > 0) {
      --products_to_find;
      continue;
    }
    for (const ValueId id : node.inputs) {
      if (!graph.is_parameter(id)) logits.insert(id);
    }
  }
  return products_to_find <= 0 ? head : NodeSet{};
}

std::set<ValueId> outputs_of(const Graph& graph, const NodeSet& indices) {
  std::set<ValueId> outputs;
  for (const Index index : indices) {
    outputs.insert(graph.nodes[index].outputs.begin(), graph.nodes[index].outputs.end());
  }
  return outputs;
}

// The nodes that depend on `first`, in any number of steps, and are not among them.
NodeSet dependents_of(const Graph& graph, const NodeSet& first) {
  std::set<ValueId> values = outputs_of(graph, first);
  NodeSet dependents;
  for (Index index = *first.begin(); index < std::ssize(graph.nodes); ++index) {
    const Node& node = graph.nodes[index];
    if (first.contains(index) ||
        std::ranges::find_first_of(node.inputs, values) == node.inputs.end()) {
      continue;
    }
    dependents.insert(index);
    values.insert(node.outputs.begin(), node.outputs.end());
  }
  return dependents;
}

// Puts one node in the place of the last of these, and what depends on them after it.
void join(Graph& graph, const NodeSet& indices, const std::set<ValueId>& outputs) {
  const auto is_students = [&](Index index) { return !is_of_teacher(graph.nodes[index].path); };
  Node joined = graph.nodes[*std::ranges::find_if(indices, is_students)];
  joined.inputs.clear();
  joined.outputs.assign(outputs.begin(), outputs.end());
  std::vector<Node> parts;
  std::set<ValueId> known = outputs_of(graph, indices);
  for (const Index index : indices) {
    Node& node = parts.emplace_back(graph.nodes[index]);
    node.unit = joined.unit;
    node.checkpoint = joined.checkpoint;
    for (const ValueId id : node.inputs) {
      if (known.insert(id).second) joined.inputs.push_back(id);
      if (std::ranges::count(joined.inputs, id) == 0) ++graph.values[id].uses;
    }
  }
  joined.op = std::make_shared<ChunksOp>(std::move(parts));

  const NodeSet dependents = dependents_of(graph, indices);
  std::vector<Node> before;
  std::vector<Node> after = {std::move(joined)};
  for (Index index = 0; index < std::ssize(graph.nodes); ++index) {
    if (indices.contains(index)) continue;
    const bool is_later = index > *indices.rbegin() || dependents.contains(index);
    (is_later ? after : before).push_back(std::move(graph.nodes[index]));
  }
  std::ranges::move(after, std::back_inserter(before));
  graph.nodes = std::move(before);
}

// Joins `scorer` with its head and with the other scorers of that, unless something else needs the
// logits whole.
bool join_head(Graph& graph, Index scorer) {
  NodeSet scorers = {scorer};
  NodeSet head = head_of(graph, scorer);
  for (Index other = scorer + 1; other < std::ssize(graph.nodes); ++other) {
    NodeSet theirs = head_of(graph, other);
    if (std::ranges::find_first_of(theirs, head) == theirs.end()) continue;
    scorers.insert(other);
    head.merge(theirs);
  }
  if (head.empty()) return false;
  NodeSet all = head;
  all.insert(scorers.begin(), scorers.end());
  const std::set<ValueId> logits = outputs_of(graph, head);
  for (Index index = 0; index < std::ssize(graph.nodes); ++index) {
    const std::vector<ValueId>& inputs = graph.nodes[index].inputs;
    if (!all.contains(index) && std::ranges::find_first_of(inputs, logits) != inputs.end())
      return false;
  }

  // Where the scores go on, token by token, into means alone, those nodes join too.
  NodeSet tail = dependents_of(graph, scorers);
  const bool has_tail =
      !tail.empty() && graph.nodes[*tail.rbegin()].outputs.empty() &&
      std::ranges::all_of(tail, [&](Index index) {
        const Node& node = graph.nodes[index];
        return node.op->runs_in_chunks() && node.stage == graph.nodes[scorer].stage;
      });
  if (has_tail) all.merge(tail);
  join(graph, all, has_tail ? std::set<ValueId>{} : outputs_of(graph, scorers));
  return true;
}

}  // namespace

void run_logits_in_chunks(Graph& placed) {
  for (Index index = 0; index < std::ssize(placed.nodes); ++index) {
    if (join_head(placed, index)) index = -1;
  }
}

}  // namespace plait
