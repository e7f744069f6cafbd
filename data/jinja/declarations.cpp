// Jinja decides before it renders which variables are a scope's own: those that the scope sets,
// outside any `if`, before it reads them, and that no outer scope mentions. Until it is set, such a
// variable is undefined in the loops and macros inside, even if the caller gave one of that name.

#include <set>

#include "data/jinja/syntax.h"

namespace plait::jinja {
namespace {

using Names = std::set<std::string>;
using Type = Statement::Type;

void add_names(const Expression& node, Names& names) {
  if (node.type == Expression::Type::variable) names.insert(node.value.text());
  for (const Expression& operand : node.operands) add_names(operand, names);
}

class Scope {
 public:
  Scope(const Scope* outer, Names parameters) : outer_(outer), mentioned_(std::move(parameters)) {}

  // Returns the names that the block and its inner scopes mention.
  Names declare(Block& block) {
    visit(block, /*is_conditional=*/false);
    Names inner;
    for (Statement* statement : with_scopes_) {
      for (Block& body : statement->blocks) {
        inner.merge(Scope(this, parameters_of(*statement, body)).declare(body));
      }
    }
    Block declarations;
    for (const std::string& name : own_) {
      if (!inner.contains(name)) continue;
      const Expression variable{.type = Expression::Type::variable, .value = name};
      declarations.push_back(
          {.type = Type::assign, .expressions = {variable, {.value = Value::missing(name)}}});
    }
    block.insert(block.begin(), declarations.begin(), declarations.end());
    inner.merge(mentioned_);
    return inner;
  }

 private:
  static Names parameters_of(const Statement& statement, const Block& body) {
    Names names(statement.parameters.begin(), statement.parameters.end());
    if (statement.type == Type::loop && &body == statement.blocks.data())
      add_names(statement.expressions[0], names);
    for (std::size_t i = 0; i < statement.parameters.size(); ++i)
      add_names(statement.expressions[i + 1], names);
    return names;
  }

  bool knows(const std::string& name) const {
    return mentioned_.contains(name) || (outer_ && outer_->knows(name));
  }

  void set(const Expression& target, bool is_conditional) {
    Names names;
    add_names(target, names);
    for (const std::string& name : names) {
      if (!is_conditional && target.type != Expression::Type::attribute && !knows(name))
        own_.insert(name);
      mentioned_.insert(name);
    }
  }

  void visit(Block& block, bool is_conditional) {
    for (Statement& statement : block) {
      const std::vector<Expression>& parts = statement.expressions;
      if (statement.type == Type::loop || statement.type == Type::assign) {
        add_names(parts[1], mentioned_);
      } else if (statement.type == Type::capture && parts.size() > 1) {
        set(parts[1], is_conditional);
      } else if (statement.type != Type::macro) {
        for (const Expression& part : parts) add_names(part, mentioned_);
      }
      if (statement.type == Type::assign || statement.type == Type::macro)
        set(parts[0], is_conditional);
      if (statement.type == Type::if_block) {
        for (Block& branch : statement.blocks) visit(branch, /*is_conditional=*/true);
      } else if (!statement.blocks.empty()) {
        with_scopes_.push_back(&statement);
      }
    }
  }

  const Scope* outer_;
  Names mentioned_;
  Names own_;
  std::vector<Statement*> with_scopes_;
};

}  // namespace

void declare_variables(Block& body) { Scope(nullptr, {}).declare(body); }

}  // namespace plait::jinja
