#pragma once

#include <functional>
#include <memory>
#include <string>
#include <unordered_map>
#include <unordered_set>
#include <vector>

#include "core/graph/graph.h"
#include "plait/objective.h"

namespace plait {

struct ModuleCall {
  std::string path;
  Range nodes;
  std::vector<ValueId> inputs;
  std::vector<ValueId> outputs;
  bool replaceable = true;  // It is a Module, with one input and one output.
};

struct Trace {
  Graph graph;
  std::vector<ModuleCall> calls;  // In the order in which they start.
};

// Gives the module to run at `path` in place of the model's own.
using Substitution = std::function<Module(const std::string& path, const Module& original)>;

// Runs a model once on symbolic values, and then its objective if it has one, and records what they
// do.
Trace trace(const Module& model, const Objective* objective = nullptr,
            const Substitution& substitute = {});

// What layers record themselves with.
class Tracer {
 public:
  static Tracer& of(const Scope& scope) { return *scope.tracer_; }
  static Tracer& of(Value value) { return *value.tracer_; }

  Value call(const std::string& path, const Module& module, Value input);
  std::vector<Value> call_multi(const std::string& path, const MultiModule& module,
                                std::vector<Value> inputs);

  // Records `op` in the module that is running, with an output of `features` per token.
  Value apply(std::shared_ptr<const Op> op, const std::vector<Value>& inputs, Index features);
  Value apply(std::shared_ptr<const Op> op, const std::vector<Value>& inputs,
              const ValueType& type);
  // The same with any number of outputs.
  std::vector<Value> apply_multi(std::shared_ptr<const Op> op, const std::vector<Value>& inputs,
                                 const std::vector<Index>& features);
  // Gives the outputs of an earlier node that is the same, if there is one.
  std::vector<Value> apply_once(std::shared_ptr<const Op> op, const std::vector<Value>& inputs,
                                const std::vector<ValueType>& types);
  // The value that enters the last product before `output`, and the nodes from there on again, for
  // another input.
  Value head_input(Value output);
  Value apply_head(Value output, Value input);

  // Declares a parameter of the running module; `parameter.name` is relative to it.
  Value declare(Parameter parameter, bool placed_by_use = false);
  Value find_parameter(const std::string& name, Index rows, Index columns);
  // Names the running module's random numbers.
  std::string claim_random_site();
  // Notes that the running module takes only ids below `count`.
  void limit_ids(Value ids, Index count);

  Graph& graph() { return trace_.graph; }
  Value input(const Input& input);
  // Stands for the teacher's logits, which have the shape of the model's `output`.
  Value teacher_logits(Value output);
  // Adds it to Graph::referenced, and returns the input that has its value under the reference.
  Value reference_of(Value by_record);
  std::vector<RouterOutput>& routers() { return routers_; }
  bool is_in_objective() const { return objective_ != nullptr; }
  const Objective& objective() const { return *objective_; }
  const ValueInfo& info(Value value) const { return trace_.graph.values[value.id_]; }

  // Refuses the model, at the running module, unless `condition` holds.
  void require(bool condition, std::string_view problem) const;
  // Refuses ids and a router's gates, which only an Embedding and Experts take.
  ValueType type_of_numbers(Value value) const;
  // What layers take: a row for each token, in the run's precision.
  void require_activation(Value value) const;

 private:
  friend Trace trace(const Module&, const Objective*, const Substitution&);
  explicit Tracer(Substitution substitute) : substitute_(std::move(substitute)) {}

  Trace run(const Module& model, const Objective* objective) &&;
  std::vector<Value> record_call(ModuleCall call,
                                 const std::function<std::vector<Value>(const Scope&)>& body);
  std::vector<Node> head_nodes(Value output) const;
  void claim(const std::string& name);

  Substitution substitute_;
  Trace trace_;
  std::string path_;
  const Objective* objective_ = nullptr;  // Set once the model has been traced.
  std::vector<ValueId> inputs_;           // By index in Graph::inputs.
  std::vector<RouterOutput> routers_;
  double elements_ = 0;  // Of all parameters.
  std::unordered_set<std::string> claimed_;
  std::unordered_map<std::string, ValueId> parameters_;
};

}  // namespace plait
