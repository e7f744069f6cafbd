// Runs a parsed template.

#include <algorithm>
#include <deque>

#include "core/error.h"
#include "data/jinja/budget.h"
#include "data/jinja/builtins.h"
#include "data/jinja/print.h"
#include "data/jinja/template.h"

namespace plait::jinja {
namespace {

struct Loop;

// Each turn of a loop has its own variables, and so has each macro call and captured block.
struct Scope {
  Scope* parent = nullptr;
  Index number = 0;  // Values refer to a scope by this, since they may outlive it.
  Loop* loop = nullptr;
  std::vector<std::pair<std::string_view, Value>> variables;

  Value* find(std::string_view name) {
    Budget::spend(std::ssize(variables) / 4);
    for (auto& [known, value] : variables) {
      if (known == name) return &value;
    }
    return nullptr;
  }

  void set(std::string_view name, Value value) {
    Value* slot = find(name);
    (slot ? *slot : variables.emplace_back(name, Value()).second) = std::move(value);
  }
};

// A loop's condition may depend on what its body has done, so items are tested only when needed.
struct Loop {
  const Statement& statement;
  Scope& outside;
  Value source;
  std::size_t tested = 0;
  Items kept;
  Index index = 0;
};

struct Macro {
  const Statement* statement;
  Index scope;
};

enum class Flow { next, break_loop, continue_loop };

// An exception leaves `scopes_` and `depth_` stale, so only `line()` may be called after one.
class Interpreter {
 public:
  explicit Interpreter(const Dict& globals) : globals_(globals) {}

  int line() const { return line_; }

  std::string render(const Block& block, Scope* parent = nullptr) {
    std::string out;
    in_scope(parent, [&](Scope& scope) { return run(block, scope, out); });
    return out;
  }

 private:
  template <class Body>
  std::invoke_result_t<Body, Scope&> in_scope(Scope* parent, const Body& body) {
    Scope scope{.parent = parent, .number = ++scopes_made_};
    scopes_.push_back(&scope);
    auto result = body(scope);
    scopes_.pop_back();
    return result;
  }

  Scope& live_scope(Index number) const {
    const auto found = std::ranges::lower_bound(scopes_, number, {}, &Scope::number);
    if (found == scopes_.end() || (*found)->number != number) {
      refuse("using a macro or a loop outside the block that made it is not supported.");
    }
    return **found;
  }

  void descend(int line) {
    line_ = line;
    Budget::spend(1);
    if (++depth_ > max_depth) refuse("recurses deeper than the limit of {}.", max_depth);
  }

  Flow run(const Block& block, Scope& scope, std::string& out) {
    for (const Statement& statement : block) {
      descend(statement.line);
      const Flow flow = run(statement, scope, out);
      --depth_;
      if (flow != Flow::next) return flow;
    }
    return Flow::next;
  }

  Flow run(const Statement& statement, Scope& scope, std::string& out) {
    using Type = Statement::Type;
    const std::vector<Expression>& parts = statement.expressions;
    switch (statement.type) {
      case Type::print: print(evaluate(parts[0], scope), out); break;
      case Type::if_block:
        for (std::size_t i = 0; i < statement.blocks.size(); ++i) {
          if (i == parts.size() || evaluate(parts[i], scope).is_true()) {
            return run(statement.blocks[i], scope, out);
          }
        }
        break;
      case Type::loop: return run_loop(statement, scope, out);
      case Type::assign: assign(parts[0], evaluate(parts[1], scope), scope); break;
      case Type::capture: {
        captured_ = render(statement.blocks[0], &scope);
        const Value value = evaluate(parts[0], scope);
        parts.size() > 1 ? assign(parts[1], value, scope) : append(out, value.text());
        break;
      }
      case Type::macro:
        Budget::allocate(sizeof(Macro));
        macros_.push_back({&statement, scope.number});
        assign(parts[0], Value::handle(Kind::macro, std::ssize(macros_) - 1), scope);
        break;
      case Type::scope: append(out, render(statement.blocks[0], &scope)); break;
      case Type::break_loop: return Flow::break_loop;
      case Type::continue_loop: return Flow::continue_loop;
    }
    return Flow::next;
  }

  void assign(const Expression& target, const Value& value, Scope& scope) {
    Budget::spend(1);
    if (target.type == Expression::Type::variable) return scope.set(target.value.text(), value);
    if (target.type == Expression::Type::attribute) {
      const Value object = evaluate(target.operands[0], scope);
      if (!object.is(Kind::name_space)) object.refuse_as("a namespace");
      return set_attribute(namespaces_[object.handle()], target.value, value);
    }
    const Value all = value.iterated();
    if (all.items().size() != target.operands.size()) {
      refuse("unpacks {} values into {} names.", all.items().size(), target.operands.size());
    }
    for (std::size_t i = 0; i < target.operands.size(); ++i) {
      assign(target.operands[i], all.items()[i], scope);
    }
  }

  static void set_attribute(Dict& attributes, const Value& name, const Value& value) {
    if (name.text().starts_with('_')) {
      refuse("a namespace's attribute must not start with _, as \"{:.80}\" does.", name.text());
    }
    attributes.set(name, value);
  }

  Flow run_loop(const Statement& statement, Scope& scope, std::string& out) {
    Loop loop{statement, scope, evaluate(statement.expressions[1], scope).iterated()};
    // Jinja runs `else` unless some turn has reached the body's end.
    const bool completed_a_turn = in_scope(&scope, [&](Scope& holder) {
      holder.loop = &loop;
      holder.set("loop", Value::handle(Kind::loop, holder.number));
      bool completed = false;
      for (Flow flow = Flow::next; flow != Flow::break_loop && item_at(loop, loop.index);
           ++loop.index) {
        flow = in_scope(&holder, [&](Scope& turn) {
          assign(statement.expressions[0], *item_at(loop, loop.index), turn);
          return run(statement.blocks[0], turn, out);
        });
        completed |= flow == Flow::next;
      }
      return completed;
    });
    if (completed_a_turn || statement.blocks.size() < 2) return Flow::next;
    return in_scope(&scope, [&](Scope& inner) { return run(statement.blocks[1], inner, out); });
  }

  // The loop's items: at least `count`, if it has as many.
  const Items& fill(Loop& loop, Index count) {
    const std::vector<Expression>& parts = loop.statement.expressions;
    const Items& all = loop.source.items();
    if (parts.size() < 3) return all;
    while (std::ssize(loop.kept) < count && loop.tested < all.size()) {
      const Value& item = all[loop.tested++];
      const bool passes = in_scope(&loop.outside, [&](Scope& scope) {
        assign(parts[0], item, scope);
        return evaluate(parts[2], scope).is_true();
      });
      if (!passes) continue;
      Budget::allocate(sizeof item);
      loop.kept.push_back(item);
    }
    return loop.kept;
  }

  std::optional<Value> item_at(Loop& loop, Index index) {
    const Items& items = fill(loop, index + 1);
    return index >= 0 && index < std::ssize(items) ? std::optional(items[index]) : std::nullopt;
  }

  Value loop_attribute(Loop& loop, const Value& name) {
    const std::string& word = name.text();
    const auto length = [&] { return std::ssize(fill(loop, std::ssize(loop.source.items()))); };
    if (word == "index" || word == "index0") return loop.index + (word == "index");
    if (word == "first") return loop.index == 0;
    if (word == "last") return !item_at(loop, loop.index + 1);
    if (word == "previtem" || word == "nextitem") {
      return item_at(loop, loop.index + (word[0] == 'n' ? 1 : -1)).value_or(Value::missing(name));
    }
    if (word == "length") return length();
    if (word == "revindex" || word == "revindex0")
      return length() - loop.index - word.ends_with('0');
    if (word == "depth" || word == "depth0") return Index{word == "depth"};
    if (word == "cycle" || word == "changed") refuse("\"loop.{}\" is not supported.", word);
    return Value::missing(name);
  }

  Value look_up(const Value& name, Scope& innermost) const {
    const std::string& word = name.text();
    for (Scope* scope = &innermost; scope; scope = scope->parent) {
      if (const Value* value = scope->find(word)) return *value;
    }
    if (const Value* value = globals_.find_text(word)) return *value;
    return find_function(word).value_or(Value::missing(name));
  }

  Value look_inside(const Value& object, const Value& key, bool is_attribute) {
    if (object.is(Kind::loop)) return loop_attribute(*live_scope(object.handle()).loop, key);
    if (!object.is(Kind::name_space)) return (is_attribute ? attribute_of : item_of)(object, key);
    const Value* found = namespaces_[object.handle()].find(key);
    return found ? *found : Value::missing(key);
  }

  Value evaluate(const Expression& node, Scope& scope) {
    const int outer_line = line_;
    descend(node.line);
    Value value = evaluate_by_type(node, scope);
    --depth_;
    line_ = outer_line;
    return value;
  }

  Value evaluate_by_type(const Expression& node, Scope& scope) {
    using Type = Expression::Type;
    const auto operand = [&](std::size_t i) { return evaluate(node.operands[i], scope); };
    switch (node.type) {
      case Type::literal: return node.value;
      case Type::variable: return look_up(node.value, scope);
      case Type::captured: return captured_;
      case Type::list:
      case Type::tuple:
        return Value(arguments_of(node, scope, 0).positional,
                     node.type == Type::list ? Kind::list : Kind::tuple);
      case Type::dict: return dict_of(arguments_of(node, scope, 0).positional);
      default: break;
    }
    // C++ does not order a call's arguments, and Python goes from left to right.
    const Value first = operand(node.type == Type::conditional ? 1 : 0);
    switch (node.type) {
      case Type::attribute: return look_inside(first, node.value, /*is_attribute=*/true);
      case Type::item: return look_inside(first, operand(1), /*is_attribute=*/false);
      case Type::slice: {
        const Items bounds = arguments_of(node, scope).positional;
        return slice_of(first, bounds[0], bounds[1], bounds[2]);
      }
      case Type::call: return call(first, arguments_of(node, scope));
      case Type::filter: return apply_filter(node.value.text(), first, arguments_of(node, scope));
      case Type::test: return apply_test(node.value.text(), first, arguments_of(node, scope));
      case Type::sign:
        if (!first.is_number()) first.refuse_as("a number");
        return compute("*", first, Index{node.value.text() == "-" ? -1 : 1});
      case Type::negation: return !first.is_true();
      case Type::logical_and: return first.is_true() ? operand(1) : first;
      case Type::logical_or: return first.is_true() ? first : operand(1);
      case Type::arithmetic: return compute(node.value.text(), first, operand(1));
      case Type::comparison: return compare_all(first, node, scope);
      default: return operand(first.is_true() ? 0 : 2);
    }
  }

  bool compare_all(Value left, const Expression& node, Scope& scope) {
    for (std::size_t i = 0; i < node.words.size(); ++i) {
      Value right = evaluate(node.operands[i + 1], scope);
      if (!compare(node.words[i], left, right)) return false;
      left = std::move(right);
    }
    return true;
  }

  Arguments arguments_of(const Expression& node, Scope& scope, std::size_t first = 1) {
    Arguments arguments;
    const std::size_t first_named = node.operands.size() - node.words.size();
    Budget::allocate(node.operands.size() - first, sizeof(Value));
    for (std::size_t i = first; i < node.operands.size(); ++i) {
      Value value = evaluate(node.operands[i], scope);
      if (i < first_named) {
        arguments.positional.push_back(std::move(value));
      } else if (node.words[i - first_named] == "**") {
        Budget::allocate(value.length(), 2 * sizeof value);
        for (const auto& [name, item] : value.dict().entries())
          arguments.named.emplace_back(name.text(), item);
        arguments.unpacked.push_back(std::move(value));
      } else {
        arguments.named.emplace_back(node.words[i - first_named], std::move(value));
      }
    }
    return arguments;
  }

  Value call(const Value& callee, const Arguments& arguments) {
    if (callee.is(Kind::macro)) return call_macro(macros_[callee.handle()], arguments);
    if (callee.is(Kind::method)) {
      return call_method(callee.items()[0], callee.items()[1].text(), arguments);
    }
    if (!callee.is(Kind::function)) callee.refuse_as("something to call");
    Value result = call_function(callee, arguments);
    if (!makes_namespace(callee)) return result;
    Dict& attributes = namespaces_.emplace_back();
    for (const auto& [name, value] : result.dict().entries())
      set_attribute(attributes, name, value);
    return Value::handle(Kind::name_space, std::ssize(namespaces_) - 1);
  }

  Value call_macro(Macro macro, const Arguments& arguments) {
    const Statement& statement = *macro.statement;
    const std::vector<std::string_view> names(statement.parameters.begin(),
                                              statement.parameters.end());
    std::vector<std::optional<Value>> values(names.size());
    arguments.bind_to(names, values);
    return in_scope(&live_scope(macro.scope), [&](Scope& scope) {
      for (std::size_t i = 0; i < names.size(); ++i)
        scope.set(names[i], values[i].value_or(Value()));
      for (std::size_t i = 0; i < names.size(); ++i) {
        if (!values[i]) scope.set(names[i], evaluate(statement.expressions[i + 1], scope));
      }
      std::string out;
      run(statement.blocks[0], scope, out);
      return out;
    });
  }

  const Dict& globals_;
  std::vector<Scope*> scopes_;
  Index scopes_made_ = 0;
  // They are kept here, and not in the values, so that one which holds itself is freed too.
  std::deque<Dict> namespaces_;
  std::vector<Macro> macros_;
  Value captured_;
  int depth_ = 0;
  int line_ = 1;
};

}  // namespace

std::string Template::render(const Dict& variables) const {
  const Budget budget;
  Interpreter interpreter(variables);
  try {
    return interpreter.render(body_);
  } catch (const InputError& error) {
    refuse("{}:{}: {}", name_, interpreter.line(), error.what());
  }
}

}  // namespace plait::jinja
