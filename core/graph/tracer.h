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
  ValueId output = 0;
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
  // Records `op` in the module that is running, with an output of `features` per token.
  Value apply(std::shared_ptr<const Op> op, const std::vector<Value>& inputs, Index features);

  // Declares a parameter of the running module; `parameter.name` is relative to it.
  Value declare(Parameter parameter);
  Value find_parameter(const std::string& name, Index rows, Index columns);
  // Names the running module's random numbers.
  std::string claim_random_site();

  Value feed(Feed feed) { return {this, static_cast<ValueId>(feed)}; }
  const ValueInfo& info(Value value) const { return trace_.graph.values[value.id_]; }

  // Refuses the model, at the running module, unless `condition` holds.
  void require(bool condition, std::string_view problem) const;
  void require_activation(Value value) const;

 private:
  friend Trace trace(const Module& model, const Substitution& substitute);
  explicit Tracer(Substitution substitute) : substitute_(std::move(substitute)) {}

  Trace run(const Module& model) &&;
  void claim(const std::string& name);

  Substitution substitute_;
  Trace trace_;
  std::string path_;
  double elements_ = 0;  // Of all parameters.
  std::unordered_set<std::string> claimed_;
  std::unordered_map<std::string, ValueId> parameters_;
};

}  // namespace plait
