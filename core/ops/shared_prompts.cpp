// A pair whose answers share their prompt lies in a sample as [prompt, chosen, rejected], so every
// product sees the prompt once. Only an operation that mixes tokens needs it twice. That runs in
// two passes, each over ordinary documents, so that no kernel has to know:
//
//   rows      P P P c c c c r r
//   first    [P P P c c c c]. .      A dot is a document of one token, whose result is dropped.
//   second    . . . .[P P P r r]     The prompt's rows are copied to just before the answer.

#include <span>
#include <utility>

#include "core/graph/emitter.h"
#include "core/ops/rewrites.h"

namespace plait {
namespace {

Tensor gather(Emitter& emitter, const Input& rows, const Tensor& x) {
  const Tensor out = emitter.like(x);
  emitter.run(kernel::Embed{emitter.feed(rows), 0, x, out}).repeatable = true;
  return out;
}

// No row is taken twice, so the backward pass is the inverse gather.
class ToSecondPassOp : public Op {
 public:
  std::string_view name() const override { return "[to second pass]"; }
  Signature place(const std::vector<Placement>& given) const override { return {given, given}; }

  Backward emit(Emitter& emitter) const override {
    emitter.set_output(gather(emitter, input::to_second_pass, emitter.input(0)));
    return [](Emitter& emitter, Tensor dy) {
      emitter.add_gradient(0, gather(emitter, input::from_second_pass, dy));
    };
  }
};

// Takes the rejected answers' rows from its second input, and all others from its first.
class JoinPassesOp : public Op {
 public:
  std::string_view name() const override { return "[join passes]"; }
  Signature place(const std::vector<Placement>& given) const override {
    return {given, {given[0]}};
  }

  Backward emit(Emitter& emitter) const override {
    const Tensor first = gather(emitter, input::chosen_rows, emitter.input(0));
    const Tensor second = gather(emitter, input::rejected_rows, emitter.input(1));
    const Tensor out = emitter.like(first);
    emitter.run(kernel::Sum{.x = first, .residual = second, .out = out}).repeatable = true;
    emitter.set_output(out);
    return [](Emitter& emitter, Tensor dy) {
      emitter.add_gradient(0, gather(emitter, input::chosen_rows, dy));
      emitter.add_gradient(1, gather(emitter, input::rejected_rows, dy));
    };
  }
};

}  // namespace

void share_prompts(Graph& placed) {
  for (const Input& input : {input::documents, input::second_documents, input::to_second_pass,
                             input::from_second_pass, input::chosen_rows, input::rejected_rows}) {
    placed.declare(input);
  }
  for (const Node& node : std::exchange(placed.nodes, {})) {
    const HeadShapes* shapes = node.op->mixes_tokens();
    if (shapes == nullptr) {
      placed.nodes.push_back(node);
      continue;
    }
    // Appends a node like this one, whose output is a new value like `result`.
    const auto append = [&](std::shared_ptr<const Op> op, std::vector<ValueId> inputs,
                            ValueId result) {
      Node& added = placed.nodes.emplace_back(node);
      added.op = std::move(op);
      added.inputs = std::move(inputs);
      return added.outputs[0] = placed.add(placed.values[result]);
    };
    const ValueId first = append(node.op, node.inputs, node.outputs[0]);
    std::vector<ValueId> moved = node.inputs;
    for (ValueId& id : std::span(moved).first(shapes->inputs.size())) {
      id = append(std::make_shared<ToSecondPassOp>(), {id}, id);
    }
    const ValueId second = append(node.op, moved, node.outputs[0]);
    placed.nodes.back().documents = input::second_documents;
    append(std::make_shared<JoinPassesOp>(), {first, second}, node.outputs[0]);
    placed.nodes.back().outputs = node.outputs;
  }
}

}  // namespace plait
