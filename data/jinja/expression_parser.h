#pragma once

#include <algorithm>
#include <charconv>

#include "data/jinja/syntax.h"
#include "data/jinja/token_cursor.h"

namespace plait::jinja {

// Recursive descent, with Jinja's precedence.
class ExpressionParser : public TokenCursor {
 protected:
  using TokenCursor::TokenCursor;
  using enum Expression::Type;

  template <class... Operands>
  Expression make(Expression::Type type, Value value = {}, Operands... operands) const {
    Expression node{.type = type, .line = peek().line, .value = std::move(value)};
    (add(node, std::move(operands)), ...);
    return node;
  }

  void add(Expression& node, Expression operand) const {
    check_nesting(node.height = std::max(node.height, operand.height + 1));
    node.operands.push_back(std::move(operand));
  }

  // Several with commas between them make a tuple.
  Expression read_tuple(bool allows_if = true) {
    Expression first = read_expression(allows_if);
    if (!at({","})) return first;
    Expression node = make(tuple, {}, std::move(first));
    while (accept(",") && !at({")", "}}", "%}"})) add(node, read_expression(allows_if));
    return node;
  }

  Expression read_expression(bool allows_if = true) {
    return nested([&] {
      Expression node = read_or();
      while (allows_if && accept("if")) {
        node = make(conditional, {}, std::move(node), read_or());
        add(node, accept("else") ? read_expression() : make(literal));
      }
      return node;
    });
  }

  Expression read_filter(Expression input) {
    Expression node = make(filter, take_name(), std::move(input));
    if (accept("(")) read_arguments(node);
    return node;
  }

 private:
  template <class Read>
  Expression read_chain(Expression::Type type, Words operators, const Read& read) {
    Expression node = read();
    while (at(operators)) {
      node = make(type, take(), std::move(node));
      add(node, read());
    }
    return node;
  }

  Expression read_or() {
    return read_chain(logical_or, {"or"},
                      [&] { return read_chain(logical_and, {"and"}, [&] { return read_not(); }); });
  }

  Expression read_not() {
    if (!accept("not")) return read_comparison();
    return make(negation, {}, nested([&] { return read_not(); }));
  }

  Expression read_comparison() {
    const auto goes_on = [&] {
      return at({"==", "!=", "<", "<=", ">", ">=", "in"}) || (at({"not"}) && at({"in"}, 1));
    };
    Expression first = read_arithmetic(0);
    if (!goes_on()) return first;
    Expression node = make(comparison, {}, std::move(first));
    while (goes_on()) {
      node.words.push_back(accept("not") ? "not " + take() : take());
      add(node, read_arithmetic(0));
    }
    return node;
  }

  Expression read_arithmetic(std::size_t level) {
    static const Words levels[] = {{"+", "-"}, {"~"}, {"*", "/", "//", "%"}, {"**"}};
    if (level == std::size(levels)) return read_filters(read_signed());
    return read_chain(arithmetic, levels[level], [&] { return read_arithmetic(level + 1); });
  }

  Expression read_signed() {
    if (!at({"-", "+"})) return read_postfixes(read_primary());
    Expression node = make(sign, take());
    add(node, nested([&] { return read_signed(); }));
    return node;
  }

  Expression read_filters(Expression node) {
    while (at({"|", "is"})) {
      node = take() == "|" ? read_filter(std::move(node)) : read_test(std::move(node));
    }
    return node;
  }

  Expression read_test(Expression input) {
    const bool is_negated = accept("not");
    Expression node = make(test, take_name(), std::move(input));
    if (accept("(")) {
      read_arguments(node);
    } else if (at({"[", "{"}) || (!at(Token::Type::symbol) && !at({"else", "or", "and"}))) {
      add(node, read_postfixes(read_primary()));
    }
    if (is_negated) return make(negation, {}, std::move(node));
    return node;
  }

  void read_arguments(Expression& node) {
    read_list(")", [&] {
      if (at({"*"})) stop("unpacking arguments with * is not supported");
      if (at({"**"})) {
        node.words.push_back(take());
      } else if (at(Token::Type::name) && at({"="}, 1)) {
        node.words.push_back(take());
        take();
      } else if (!node.words.empty()) {
        stop_for("a named argument");
      }
      check_nesting(std::ssize(node.words));
      add(node, read_expression());
    });
  }

  Expression read_postfixes(Expression node) {
    while (true) {
      if (accept("(")) {
        node = make(call, {}, std::move(node));
        read_arguments(node);
      } else if (accept("[")) {
        node = read_subscript(std::move(node));
      } else if (!accept(".")) {
        return node;
      } else if (at(Token::Type::integer)) {
        node = make(item, {}, std::move(node), read_primary());
      } else {
        node = make(attribute, take_name(), std::move(node));
      }
    }
  }

  Expression read_subscript(Expression object) {
    const auto read_bound = [&] {
      return at({":", "]"}) ? make(literal, Value::none()) : read_expression();
    };
    if (at({"]"})) stop_for("an index");
    Expression node = make(item, {}, std::move(object), read_bound());
    if (accept(":")) {
      node.type = slice;
      add(node, read_bound());
      add(node, accept(":") ? read_bound() : make(literal, Value::none()));
    }
    expect("]");
    return node;
  }

  template <class Number>
  Expression read_number() {
    const std::string& text = take();
    Number number = 0;
    if (std::from_chars(text.data(), text.data() + text.size(), number).ec != std::errc()) {
      stop(fmt::format("the number {:.40} does not fit in 64 bits", text));
    }
    return make(Expression::Type::literal, number);
  }

  Expression read_primary() {
    if (at({"true", "True", "false", "False"})) return make(literal, take().size() == 4);
    if (accept("none") || accept("None")) return make(literal, Value::none());
    if (at(Token::Type::name)) return make(variable, take());
    if (at(Token::Type::integer)) return read_number<Index>();
    if (at(Token::Type::real)) return read_number<double>();
    if (at(Token::Type::string)) {
      std::string text;
      while (at(Token::Type::string)) text += take();
      return make(literal, std::move(text));
    }
    if (accept("(")) {
      Expression node = at({")"}) ? make(tuple) : read_tuple();
      expect(")");
      return node;
    }
    if (!at({"[", "{"})) stop_for("a value");
    Expression node = make(take() == "[" ? list : dict);
    read_list(node.type == list ? "]" : "}", [&] {
      add(node, read_expression());
      if (node.type == list) return;
      expect(":");
      add(node, read_expression());
    });
    return node;
  }
};

}  // namespace plait::jinja
