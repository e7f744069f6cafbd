#include "core/graph/tracer.h"

#include <algorithm>
#include <ranges>
#include <utility>

#include "core/error.h"

namespace plait {
namespace {

std::string join(const std::string& parent, std::string_view child) {
  return parent.empty() ? std::string(child) : fmt::format("{}.{}", parent, child);
}

}  // namespace

std::int64_t Value::features() const { return tracer_->info(*this).type.features; }

Value Scope::call(std::string_view name, const Module& module, Value input) const {
  return tracer_->call(join(path_, name), module, input);
}

std::vector<Value> Scope::call_multi(std::string_view name, const MultiModule& module,
                                     std::vector<Value> inputs) const {
  return tracer_->call_multi(join(path_, name), module, std::move(inputs));
}

Value Scope::call(std::string_view name, const Vector& vector) const {
  const auto module = [&](const Scope& scope, const std::vector<Value>& /*none*/) {
    return std::vector{vector(scope)};
  };
  return call_multi(name, module, {})[0];
}

Value Scope::positions() const { return tracer_->input(input::positions); }

Trace trace(const Module& model, const Objective* objective, const Substitution& substitute) {
  return Tracer(substitute).run(model, objective);
}

std::vector<Parameter> parameters_of(const Module& model) { return trace(model).graph.parameters; }

Trace Tracer::run(const Module& model, const Objective* objective) && {
  const Value tokens = input(input::tokens);
  input(input::positions);
  const Value logits = model(Scope(this, ""), tokens);
  require(info(logits).is(ValueInfo::Source::node), "it returns ids, but must return logits");
  require_activation(logits);
  trace_.graph.logits = logits.id_;
  if (objective != nullptr) {
    objective_ = objective;
    path_ = "objective";
    claim("the module 'objective'");
    objective->trace(Scope(this, path_), Prediction(logits));
    require(std::ranges::count(trace_.graph.metrics, "loss", &Metric::name) > 0,
            fmt::format("{} adds no term named 'loss'", objective->name));
  }
  mark_gradients(trace_.graph);
  return std::move(trace_);
}

Value Tracer::input(const Input& input) {
  const int index = trace_.graph.declare(input);
  inputs_.resize(trace_.graph.inputs.size(), -1);
  if (inputs_[index] < 0) {
    inputs_[index] = trace_.graph.add({ValueInfo::Source::input, index, input.type});
  }
  return {this, inputs_[index]};
}

Value Tracer::teacher_logits(Value output) {
  Graph& graph = trace_.graph;
  if (!graph.teacher_logits) {
    claim("the module 'objective.teacher'");
    graph.teacher_logits = graph.add({.type = info(output).type});
  }
  return {this, *graph.teacher_logits};
}

Value Tracer::reference_of(Value by_record) {
  Input numbered = input::reference;
  numbered.number = std::ssize(trace_.graph.referenced);
  trace_.graph.referenced.push_back(by_record.id_);
  return input(numbered);
}

Value Tracer::call(const std::string& path, const Module& module, Value input) {
  return record_call({.path = path, .inputs = {input.id_}}, [&](const Scope& scope) {
    return std::vector{substitute_ ? substitute_(path, module)(scope, input)
                                   : module(scope, input)};
  })[0];
}

std::vector<Value> Tracer::call_multi(const std::string& path, const MultiModule& module,
                                      std::vector<Value> inputs) {
  ModuleCall call{.path = path, .replaceable = false};
  for (const Value input : inputs) call.inputs.push_back(input.id_);
  return record_call(std::move(call),
                     [&](const Scope& scope) { return module(scope, std::move(inputs)); });
}

std::vector<Value> Tracer::record_call(
    ModuleCall call, const std::function<std::vector<Value>(const Scope&)>& body) {
  claim(fmt::format("the module '{}'", call.path));
  const std::size_t index = trace_.calls.size();
  trace_.calls.emplace_back();

  call.nodes.begin = std::ssize(trace_.graph.nodes);
  std::string caller = std::exchange(path_, call.path);
  std::vector<Value> outputs = body(Scope(this, call.path));
  path_ = std::move(caller);
  call.nodes.end = std::ssize(trace_.graph.nodes);

  for (const Value output : outputs) call.outputs.push_back(output.id_);
  trace_.calls[index] = std::move(call);
  return outputs;
}

Value Tracer::apply(std::shared_ptr<const Op> op, const std::vector<Value>& inputs,
                    Index features) {
  return apply_multi(std::move(op), inputs, {features})[0];
}

Value Tracer::apply(std::shared_ptr<const Op> op, const std::vector<Value>& inputs,
                    const ValueType& type) {
  const Value output = apply(std::move(op), inputs, type.features);
  trace_.graph.values[output.id_].type = type;
  return output;
}

std::vector<Value> Tracer::apply_multi(std::shared_ptr<const Op> op,
                                       const std::vector<Value>& inputs,
                                       const std::vector<Index>& features) {
  Node node{.op = std::move(op), .path = path_, .in_objective = is_in_objective()};
  for (const Value input : inputs) node.inputs.push_back(input.id_);
  std::vector<Value> outputs;
  for (const Index count : features) {
    node.outputs.push_back(trace_.graph.add({.type = {count}}));
    outputs.push_back({this, node.outputs.back()});
  }
  trace_.graph.nodes.push_back(std::move(node));
  return outputs;
}

std::vector<Value> Tracer::apply_once(std::shared_ptr<const Op> op,
                                      const std::vector<Value>& inputs,
                                      const std::vector<ValueType>& types) {
  std::vector<Node>& nodes = trace_.graph.nodes;
  auto node = std::ranges::find_if(nodes, [&](const Node& earlier) {
    return std::ranges::equal(earlier.inputs, inputs, {}, {}, &Value::id_) &&
           earlier.op->formula() == op->formula();
  });
  if (node == nodes.end()) {
    apply_multi(std::move(op), inputs, std::vector<Index>(types.size()));
    node = nodes.end() - 1;
  }
  std::vector<Value> outputs;
  for (const ValueId id : node->outputs) {
    trace_.graph.values[id].type = types[outputs.size()];
    outputs.push_back({this, id});
  }
  return outputs;
}

std::vector<Node> Tracer::head_nodes(Value output) const {
  const auto is_parameter = [&](ValueId id) { return trace_.graph.is_parameter(id); };
  std::vector<Node> head;
  ValueId wanted = output.id_;
  for (const Node& node : std::views::reverse(trace_.graph.nodes)) {
    if (std::ranges::count(node.outputs, wanted) == 0) continue;
    if (!node.op->runs_in_chunks() ||
        !std::all_of(node.inputs.begin() + 1, node.inputs.end(), is_parameter)) {
      break;
    }
    head.insert(head.begin(), node);
    if (node.op->flops_per_token(1) > 0) return head;
    wanted = node.inputs[0];
  }
  refuse(
      "{}: it asks for the model's head, but the model does not end in a Linear, with only "
      "factors and activations after it.",
      path_);
}

Value Tracer::head_input(Value output) { return {this, head_nodes(output)[0].inputs[0]}; }

Value Tracer::apply_head(Value output, Value input) {
  require_activation(input);
  require(input.features() == head_input(output).features(),
          fmt::format("it gives the head {} features, where the model gives it {}",
                      input.features(), head_input(output).features()));
  Graph& graph = trace_.graph;
  for (Node& node : head_nodes(output)) {
    node.inputs[0] = input.id_;
    node.outputs[0] = input.id_ = graph.add({.type = graph.values[node.outputs[0]].type});
    node.in_objective = true;
    graph.nodes.push_back(std::move(node));
  }
  return input;
}

Value Tracer::declare(Parameter parameter, bool placed_by_use) {
  require(parameter.rows > 0 && parameter.columns > 0, "its sizes must be at least 1");
  // So that no count of their bytes overflows.
  elements_ += static_cast<double>(parameter.rows) * parameter.columns;
  require(elements_ <= 1e16, "the model has more than 10^16 parameters by here. Make it smaller");
  parameter.name = join(path_, parameter.name);
  claim(fmt::format("the parameter '{}'", parameter.name));
  if (parameter.parts.empty()) {
    parameter.parts = {{"", {0, parameter.output_features()}}};
  }
  const ValueId id = trace_.graph.add_parameter(parameter, placed_by_use);
  parameters_.emplace(parameter.name, id);
  return {this, id};
}

Value Tracer::find_parameter(const std::string& name, Index rows, Index columns) {
  const auto found = parameters_.find(name);
  require(found != parameters_.end(),
          fmt::format("it is tied to '{}', but no earlier parameter has that name", name));
  const Value value(this, found->second);
  const Parameter& parameter = trace_.graph.parameters[info(value).index];
  require(!parameter.is_vector() && parameter.rows == rows && parameter.columns == columns,
          fmt::format("it needs a weight of {} x {}, but is tied to '{}', which is {} x {}", rows,
                      columns, name, parameter.rows, parameter.columns));
  return value;
}

std::string Tracer::claim_random_site() {
  claim(fmt::format("the dropout mask of '{}'", path_));
  trace_.graph.declare(input::dropout_origin);
  return path_;
}

void Tracer::limit_ids(Value ids, Index count) {
  GraphInput& input = trace_.graph.inputs[info(ids).index];
  if (input.most_ids > 0 && input.most_ids <= count) return;
  input.smallest_table = path_;
  input.most_ids = count;
}

void Tracer::require(bool condition, std::string_view problem) const {
  if (!condition) refuse("{}: {}.", path_.empty() ? "the model" : path_, problem);
}

ValueType Tracer::type_of_numbers(Value value) const {
  const ValueType& type = info(value).type;
  require(type.element != DType::i32, "it is given ids, which only an Embedding takes");
  require(type.chosen == 0, "it is given a Router's gates, which only Experts take");
  return type;
}

void Tracer::require_activation(Value value) const {
  require(!type_of_numbers(value).element,
          "it is given scores, masks or sums in fp32, which only arithmetic and activations take");
}

void Tracer::claim(const std::string& name) {
  require(claimed_.insert(name).second,
          fmt::format("{} is defined twice. Give each layer a name of its own", name));
}

}  // namespace plait
