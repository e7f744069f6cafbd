// The vocabulary-parallel softmax. Each tensor rank has logits of [tokens, its share of the
// vocabulary], and they all-gather only statistics of [tokens, 3].

#include <algorithm>
#include <optional>
#include <set>

#include "core/error.h"
#include "core/graph/emitter.h"
#include "core/graph/tracer.h"
#include "core/ops/arithmetic.h"
#include "core/ops/mean.h"
#include "core/ops/rewrites.h"
#include "core/ops/sums.h"

namespace plait {
namespace {

Placement placement_of_logits(const Placement& given) {
  return given.is(Placement::Kind::columns) && given.unbroken() ? given : Placement::replicated();
}

// The kernel's inputs for the node's input `logits`, with what the other ranks know of the
// denominators. The node's last two inputs are the targets and the loss weights.
kernel::Loss softmax_of(Emitter& emitter, int logits = 0) {
  const int inputs = std::ssize(emitter.node().inputs);
  kernel::Loss k{.logits = emitter.input(logits),
                 .targets = emitter.input(inputs - 2),
                 .weights = emitter.input(inputs - 1),
                 .grid = emitter.loss_grid()};
  if (constexpr Index most = (1 << 23) - 1; k.grid && emitter.info(logits).type.features > most) {
    refuse("train.exact takes a vocabulary of at most {} ids.", most);
  }
  const Placement& vocabulary = emitter.input_placement(logits);
  if (vocabulary.extents.empty() || emitter.ranks() == 1) return k;

  const Index rows = k.logits.rows;
  const Tensor own = emitter.temporary(rows, 3, DType::f32);
  const Tensor all = emitter.temporary(emitter.ranks() * rows, 3, DType::f32);
  k.first_id = vocabulary.extents[emitter.rank()][0].begin;
  k.statistics = all.reshaped(emitter.ranks(), own.size());
  emitter.run(kernel::LossStatistics{k.logits, k.targets, k.first_id, own});
  emitter.run(tensor_axis, Transfer{Transfer::Kind::all_gather, own, all});
  if (!k.grid) return k;

  // On a grid the exponentials need the largest logit of all, so they take a second exchange.
  const Tensor sums = emitter.temporary(rows, 1, DType::i64);
  k.denominators = emitter.like(sums);
  emitter.run(kernel::ExponentialSums{k.logits, k.statistics, sums, kernel::exponential_grid()});
  emitter.run(tensor_axis, Transfer{Transfer::Kind::all_reduce, sums, k.denominators});
  return k;
}

// Where nothing else reads a chunk's logits, their gradient takes their place.
Tensor new_logits_gradient(Emitter& emitter) {
  const Tensor logits = emitter.input(0);
  return emitter.is_in_chunk() && emitter.info(0).uses == 1 ? logits : emitter.like(logits);
}

void run_with_gradient(Emitter& emitter, kernel::Loss k) {
  k.gradient = new_logits_gradient(emitter);
  emitter.run(k);
  emitter.add_gradient(0, k.gradient);
}

// Inputs: the logits, the targets, and the loss weights. Outputs: log p, and log Z.
class LogProbabilitiesOp : public Op {
 public:
  std::string_view name() const override { return "log_probabilities"; }

  Signature place(const std::vector<Placement>& given) const override {
    const Placement whole = Placement::replicated();
    return {{placement_of_logits(given[0]), whole, whole}, {whole, whole}};
  }

  Backward emit(Emitter& emitter) const override {
    const kernel::Loss softmax = softmax_of(emitter);
    kernel::Loss forward = softmax;
    forward.log_p = emitter.new_output(0);
    forward.log_z = emitter.new_output(1);
    emitter.run(forward);

    return [softmax](Emitter& emitter, Tensor dy) {
      kernel::Loss backward = softmax;
      backward.log_p_gradient = dy;
      backward.log_z_gradient = emitter.output_gradient(1);
      run_with_gradient(emitter, backward);
    };
  }
};

// Inputs: the logits, the teacher's, the targets, and the loss weights. The targets change nothing.
class DivergenceOp : public Op {
 public:
  std::string_view name() const override { return "kl_divergence"; }

  Signature place(const std::vector<Placement>& given) const override {
    const Placement whole = Placement::replicated();
    const Placement logits = placement_of_logits(given[0]);
    return {{logits, logits, whole, whole}, {whole}, /*regroups_features=*/true};
  }

  Backward emit(Emitter& emitter) const override {
    const auto log_z_of = [&](int logits) {
      kernel::Loss k = softmax_of(emitter, logits);
      k.log_z = emitter.like(k.weights);
      emitter.run(k);
      return k.log_z;
    };
    const kernel::Divergence inputs{emitter.input(0), emitter.input(1), log_z_of(0), log_z_of(1),
                                    emitter.input(3)};
    const SplitSum sum(emitter, exact::activations, emitter.info(0).type.features, DType::f32);
    kernel::Divergence forward = inputs;
    forward.out = sum.new_sums(inputs.logits.rows, 1);
    forward.grid = sum.grid();
    emitter.run(forward);
    const bool is_split = !emitter.input_placement(0).extents.empty();
    emitter.set_output(is_split ? sum.all_reduce(tensor_axis, forward.out)
                                : sum.rounded(forward.out));

    return [inputs](Emitter& emitter, Tensor dy) {
      kernel::Divergence backward = inputs;
      backward.out_gradient = dy;
      backward.gradient = new_logits_gradient(emitter);
      emitter.run(backward);
      emitter.add_gradient(0, backward.gradient);
    };
  }
};

// A value, times a factor, as a term of the loss.
struct Term {
  float factor = 1;
  std::shared_ptr<const MeanOp> mean;
};

// The same inputs, and no output.
class CrossEntropyOp : public LogProbabilitiesOp {
 public:
  CrossEntropyOp(Term loss, Term z_loss) : loss_(std::move(loss)), z_loss_(std::move(z_loss)) {}

  std::string_view name() const override { return "cross_entropy"; }
  bool runs_in(Mode mode) const override { return loss_.mean->runs_in(mode); }

  Backward emit(Emitter& emitter) const override {
    if (!emitter.spec().is(Mode::training)) emitter.run(scoring(emitter));

    return [this](Emitter& emitter, Tensor /*none*/) {
      kernel::Loss k = scoring(emitter);
      if (!z_loss_.mean) return run_with_gradient(emitter, k);
      k.z_loss = z_loss_.factor;
      k.log_z = emitter.like(k.weights);
      run_with_gradient(emitter, k);
      const Tensor terms = emitter.like(k.log_z);
      emitter.run(kernel::Multiply{k.log_z, k.log_z, k.z_loss, terms});
      emitter.run(
          kernel::WeightedSum{terms, k.weights, emitter.metric(z_loss_.mean->index()), {}, k.grid});
    };
  }

 private:
  kernel::Loss scoring(Emitter& emitter) const {
    kernel::Loss k = softmax_of(emitter);
    k.total = emitter.metric(loss_.mean->index());
    return k;
  }

  Term loss_;
  Term z_loss_;
};

// Follows the outputs of one node to the terms that they become.
class TermFinder {
 public:
  TermFinder(const Graph& graph, const std::vector<int>& uses) : graph_(graph), uses_(uses) {}

  // Those that the terms have been found through.
  std::set<const Node*> nodes;

  Term of(ValueId id) {
    const Node* user = sole_user(id, 1);
    if (user == nullptr) return {};
    if (const std::optional<float> factor = scale_factor(*user->op)) {
      Term term = of(user->outputs[0]);
      term.factor *= *factor;
      return term;
    }
    auto mean = std::dynamic_pointer_cast<const MeanOp>(user->op);
    if (!mean || !mean->metric().is_trained || mean->metric().weights != input::loss_weights) {
      return {};
    }
    return {1, std::move(mean)};
  }

  Term of_square(ValueId id) {
    const Node* user = sole_user(id, 2);
    return user != nullptr && user->op->name() == "multiply" ? of(user->outputs[0]) : Term{};
  }

 private:
  // The node that takes the value so many times, if no other takes it.
  const Node* sole_user(ValueId id, int times) {
    if (uses_[id] != times) return nullptr;
    const auto user = std::ranges::find_if(graph_.nodes, [&](const Node& node) {
      return std::ranges::count(node.inputs, id) == times;
    });
    return user == graph_.nodes.end() ? nullptr : *nodes.insert(&*user).first;
  }

  const Graph& graph_;
  const std::vector<int>& uses_;
};

std::vector<Value> score(Value logits, Value targets) {
  Tracer& tracer = Tracer::of(logits);
  tracer.require(tracer.type_of_numbers(logits).rows == RowSpace::tokens &&
                     tracer.info(targets).type.element == DType::i32,
                 "log_probabilities takes logits with a row for each token, and ids");
  const ValueType number{1, DType::f32};
  return tracer.apply_once(std::make_shared<LogProbabilitiesOp>(),
                           {logits, targets, tracer.input(input::loss_weights)}, {number, number});
}

}  // namespace

Value log_probabilities(Value logits, Value targets) {
  const Value log_p = score(logits, targets)[0];
  Tracer::of(logits).limit_ids(targets, logits.features());
  return log_p;
}

Value log_sum_exp(Value logits) {
  return score(logits, Tracer::of(logits).input(input::targets))[1];
}

Value kl_divergence(Value teacher_logits, Value logits) {
  Tracer& tracer = Tracer::of(logits);
  const ValueType student = tracer.type_of_numbers(logits);
  const ValueType teacher = tracer.type_of_numbers(teacher_logits);
  tracer.require(student.rows == RowSpace::tokens && teacher.rows == RowSpace::tokens &&
                     student.features == teacher.features && student.element == teacher.element,
                 "kl_divergence takes logits of one size and type, with a row for each token");
  return tracer.apply(
      std::make_shared<DivergenceOp>(),
      {logits, teacher_logits, tracer.input(input::targets), tracer.input(input::loss_weights)},
      ValueType{1, DType::f32});
}

int logits_scored(const Op& op) {
  if (dynamic_cast<const DivergenceOp*>(&op) != nullptr) return 2;
  return dynamic_cast<const LogProbabilitiesOp*>(&op) != nullptr ? 1 : 0;
}

void fuse_cross_entropy(Graph& placed) {
  const std::vector<int> uses = count_uses(placed);
  std::set<const Node*> fused;
  for (Node& node : placed.nodes) {
    if (logits_scored(*node.op) != 1 || uses[node.inputs[0]] > 1) continue;
    TermFinder finder(placed, uses);
    const Term loss = finder.of(node.outputs[0]);
    const Term z_loss = finder.of_square(node.outputs[1]);
    const bool knows_z =
        z_loss.mean ? !z_loss.mean->metric().is_validated() : uses[node.outputs[1]] == 0;
    if (!loss.mean || loss.factor != -1 || !knows_z) continue;
    node.op = std::make_shared<CrossEntropyOp>(loss, z_loss);
    node.outputs.clear();
    fused.merge(finder.nodes);
  }
  std::erase_if(placed.nodes, [&](const Node& node) { return fused.contains(&node); });
}

}  // namespace plait
