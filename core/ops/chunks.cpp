#include <algorithm>
#include <set>
#include <span>
#include <utility>

#include <fmt/core.h>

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
      if (emitter.spec().is(Mode::training) && is_parameter(index) &&
          emitter.needs_gradient(index) && !emitter.parameter(index).is_vector()) {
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
    if (!std::holds_alternative<Kernel>(step.work)) return;
    step.runs_at_once = true;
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

// Inputs: all that its nodes take from outside. Outputs: the last node's.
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

  double flops_per_token(Index sequence) const override {
    double flops = 0;
    for (const Node& node : nodes_) flops += node.op->flops_per_token(sequence);
    return flops;
  }

  Backward emit(Emitter& emitter) const override {
    if (nodes_.back().outputs.empty() && emitter.spec().is(Mode::training)) {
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

// The nodes that make the logits of the node `scorer`, and nothing else. Empty without a product.
std::set<Index> head_of(const Graph& graph, Index scorer) {
  std::vector<int> uses = count_uses(graph);  // By the nodes that are not in the head so far.
  std::set<ValueId> logits = {graph.nodes[scorer].inputs[0]};
  --uses[*logits.begin()];
  std::set<Index> head;
  bool has_product = false;
  for (Index index = scorer - 1; index >= 0; --index) {
    const Node& node = graph.nodes[index];
    if (!node.op->runs_in_chunks() || node.stage != graph.nodes[scorer].stage ||
        node.outputs.empty() || !logits.contains(node.outputs[0]) || uses[node.outputs[0]] > 0) {
      continue;
    }
    head.insert(index);
    const bool is_product = node.op->flops_per_token(1) > 0;
    has_product |= is_product;
    for (const ValueId id : node.inputs) {
      --uses[id];
      if (!is_product) logits.insert(id);
    }
  }
  return has_product ? head : std::set<Index>{};
}

// The nodes that the outputs of `scorer` go on to, if all can run in chunks and end in means.
std::set<Index> tail_of(const Graph& graph, Index scorer) {
  const std::vector<ValueId>& outputs = graph.nodes[scorer].outputs;
  std::set<ValueId> scores(outputs.begin(), outputs.end());
  std::set<Index> tail;
  for (Index index = scorer + 1; index < std::ssize(graph.nodes); ++index) {
    const Node& node = graph.nodes[index];
    if (std::ranges::find_first_of(node.inputs, scores) == node.inputs.end()) continue;
    if (!node.op->runs_in_chunks() || node.stage != graph.nodes[scorer].stage) return {};
    tail.insert(index);
    scores.insert(node.outputs.begin(), node.outputs.end());
  }
  return !tail.empty() && graph.nodes[*tail.rbegin()].outputs.empty() ? tail : std::set<Index>{};
}

// Puts one node in the place of the last of these.
void join(Graph& graph, const std::set<Index>& indices) {
  Node joined = graph.nodes[*indices.begin()];
  joined.inputs.clear();
  joined.outputs = graph.nodes[*indices.rbegin()].outputs;
  std::vector<Node> nodes;
  std::set<ValueId> known;
  for (const Index index : indices) {
    Node& node = nodes.emplace_back(graph.nodes[index]);
    node.unit = joined.unit;
    node.checkpoint = joined.checkpoint;
    for (const ValueId id : node.inputs) {
      if (known.insert(id).second) joined.inputs.push_back(id);
    }
    known.insert(node.outputs.begin(), node.outputs.end());
    graph.nodes[index].op = nullptr;
  }
  joined.op = std::make_shared<ChunksOp>(std::move(nodes));
  graph.nodes[*indices.rbegin()] = std::move(joined);
  std::erase_if(graph.nodes, [](const Node& node) { return !node.op; });
}

}  // namespace

void run_logits_in_chunks(Graph& placed) {
  for (Index index = 0; index < std::ssize(placed.nodes); ++index) {
    if (!scores_logits(*placed.nodes[index].op)) continue;
    std::set<Index> nodes = head_of(placed, index);
    if (nodes.empty()) continue;
    const Index first = *nodes.begin();
    nodes.insert(index);
    nodes.merge(tail_of(placed, index));
    join(placed, nodes);
    index = first - 1;
  }
}

}  // namespace plait
