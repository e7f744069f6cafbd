#pragma once

#include <functional>
#include <memory>
#include <string>
#include <unordered_map>
#include <unordered_set>
#include <vector>

#include "core/graph/graph.h"
#include "plait/model.h"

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

// Runs a model once on symbolic values, and records what it does.
Trace trace(const Module& model, const Substitution& substitute = {});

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

  // Declares a parameter of the running module; `parameter.name` is relative to it.
  Value declare(Parameter parameter);
  Value find_parameter(const std::string& name, Index rows, Index columns);
  // Names the running module's random numbers.
  std::string claim_random_site();
  // Notes that the running module takes only ids below `count`.
  void limit_ids(Value ids, Index count);

  Graph& graph() { return trace_.graph; }
  Value positions() { return {this, positions_}; }
  const ValueInfo& info(Value value) const { return trace_.graph.values[value.id_]; }

  // Refuses the model, at the running module, unless `condition` holds.
  void require(bool condition, std::string_view problem) const;
  void require_activation(Value value) const;

 private:
  friend Trace trace(const Module& model, const Substitution& substitute);
  explicit Tracer(Substitution substitute) : substitute_(std::move(substitute)) {}

  Trace run(const Module& model) &&;
  std::vector<Value> record_call(ModuleCall call,
                                 const std::function<std::vector<Value>(const Scope&)>& body);
  ValueId add_input(const Input& input);
  void claim(const std::string& name);

  Substitution substitute_;
  Trace trace_;
  std::string path_;
  ValueId positions_ = 0;
  double elements_ = 0;  // Of all parameters.
  std::unordered_set<std::string> claimed_;
  std::unordered_map<std::string, ValueId> parameters_;
};

}  // namespace plait
