#include "core/graph/tracer.h"

#include "core/error.h"

namespace plait {
namespace {

std::string join(const std::string& parent, std::string_view child) {
  return parent.empty() ? std::string(child) : fmt::format("{}.{}", parent, child);
}

}  // namespace

std::int64_t Value::features() const { return tracer_->info(*this).features; }

Value Scope::call(std::string_view name, const Module& module, Value input) const {
  return tracer_->call(join(path_, name), module, input);
}

Value Scope::positions() const { return tracer_->feed(Feed::positions); }

Trace trace(const Module& model, const Substitution& substitute) {
  return Tracer(substitute).run(model);
}

std::vector<Parameter> parameters_of(const Module& model) { return trace(model).graph.parameters; }

Trace Tracer::run(const Module& model) && {
  for (const Feed feed : {Feed::tokens, Feed::positions}) {
    trace_.graph.add({ValueInfo::Source::feed, static_cast<int>(feed), /*features=*/1});
  }
  const Value logits = model(Scope(this, ""), feed(Feed::tokens));
  require(!trace_.graph.nodes.empty() && logits.id_ == trace_.graph.result(),
          "the last value that it computes must be the logits that it returns");
  return std::move(trace_);
}

Value Tracer::call(const std::string& path, const Module& module, Value input) {
  claim(fmt::format("the module '{}'", path));
  const std::size_t call = trace_.calls.size();
  trace_.calls.push_back({.path = path, .nodes = {.begin = std::ssize(trace_.graph.nodes)}});

  std::string caller = std::exchange(path_, path);
  const Scope scope(this, path);
  const Value output = substitute_ ? substitute_(path, module)(scope, input) : module(scope, input);
  path_ = std::move(caller);

  trace_.calls[call].nodes.end = std::ssize(trace_.graph.nodes);
  trace_.calls[call].output = output.id_;
  return output;
}

Value Tracer::apply(std::shared_ptr<const Op> op, const std::vector<Value>& inputs,
                    Index features) {
  Node node{.op = std::move(op), .path = path_};
  bool needs_gradient = false;
  for (const Value input : inputs) {
    node.inputs.push_back(input.id_);
    needs_gradient = needs_gradient || info(input).needs_gradient;
  }
  node.output = trace_.graph.add({.features = features, .needs_gradient = needs_gradient});
  trace_.graph.nodes.push_back(std::move(node));
  return {this, trace_.graph.result()};
}

Value Tracer::declare(Parameter parameter) {
  require(parameter.rows > 0 && parameter.columns > 0, "its sizes must be at least 1");
  // So that no count of their bytes overflows.
  elements_ += static_cast<double>(parameter.rows) * parameter.columns;
  require(elements_ <= 1e16, "the model has more than 10^16 parameters by here. Make it smaller");
  parameter.name = join(path_, parameter.name);
  claim(fmt::format("the parameter '{}'", parameter.name));
  if (parameter.parts.empty()) {
    parameter.parts = {{"", {0, parameter.is_vector ? parameter.columns : parameter.rows}}};
  }
  Graph& graph = trace_.graph;
  const ValueId id = graph.add({.source = ValueInfo::Source::parameter,
                                .index = static_cast<int>(graph.parameters.size()),
                                .features = parameter.columns,
                                .needs_gradient = !parameter.frozen});
  parameters_.emplace(parameter.name, id);
  graph.parameters.push_back(std::move(parameter));
  return {this, id};
}

Value Tracer::find_parameter(const std::string& name, Index rows, Index columns) {
  const auto found = parameters_.find(name);
  require(found != parameters_.end(),
          fmt::format("it is tied to '{}', but no earlier parameter has that name", name));
  const Value value(this, found->second);
  const Parameter& parameter = trace_.graph.parameters[info(value).index];
  require(!parameter.is_vector && parameter.rows == rows && parameter.columns == columns,
          fmt::format("it needs a weight of {} x {}, but is tied to '{}', which is {} x {}", rows,
                      columns, name, parameter.rows, parameter.columns));
  return value;
}

std::string Tracer::claim_random_site() {
  claim(fmt::format("the dropout mask of '{}'", path_));
  return path_;
}

void Tracer::require(bool condition, std::string_view problem) const {
  if (!condition) refuse("{}: {}.", path_.empty() ? "the model" : path_, problem);
}

void Tracer::require_activation(Value value) const {
  require(info(value).source == ValueInfo::Source::node,
          "it is given ids, which only an Embedding takes");
}

void Tracer::claim(const std::string& name) {
  require(claimed_.insert(name).second,
          fmt::format("{} is defined twice. Give each layer a name of its own", name));
}

}  // namespace plait
