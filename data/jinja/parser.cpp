// Recursive descent, with Jinja's precedence.

#include <algorithm>
#include <charconv>

#include "core/error.h"
#include "data/jinja/budget.h"
#include "data/jinja/lexer.h"
#include "data/jinja/syntax.h"

namespace plait::jinja {
namespace {

using Words = std::initializer_list<std::string_view>;

class TokenCursor {
 protected:
  TokenCursor(std::string_view source, std::string_view name)
      : tokens_(tokenize(source, name)), name_(name) {}

  [[noreturn]] void stop(std::string_view cause) const {
    refuse("{}:{}: {}.", name_, peek().line, cause);
  }

  [[noreturn]] void stop_for(std::string_view wanted) const {
    stop(at(Token::Type::end)
             ? fmt::format("expected {}, but the template ends", wanted)
             : fmt::format("expected {}, but found \"{:.40}\"", wanted, peek().text));
  }

  const Token& peek(std::size_t ahead = 0) const {
    return tokens_[std::min(next_ + ahead, tokens_.size() - 1)];
  }
  const std::string& take() { return tokens_[next_++].text; }

  bool at(Token::Type type) const { return peek().type == type; }
  bool at(Words words, std::size_t ahead = 0) const {
    const Token& token = peek(ahead);
    return (token.type == Token::Type::name || token.type == Token::Type::symbol) &&
           std::ranges::count(words, token.text) > 0;
  }

  bool accept(std::string_view word) {
    const bool is_next = at({word});
    next_ += is_next;
    return is_next;
  }

  void expect(std::string_view word) {
    if (!accept(word)) stop_for(fmt::format("\"{}\"", word));
  }

  const std::string& take_name() {
    if (!at(Token::Type::name)) stop_for("a name");
    return take();
  }

  // Calls `read` for each item up to `closing`. A comma may follow the last.
  template <class Read>
  void read_list(std::string_view closing, const Read& read) {
    while (!accept(closing)) {
      read();
      if (!at({closing})) expect(",");
    }
  }

  void check_nesting(int nesting) const {
    if (nesting > max_nesting) stop(fmt::format("nests deeper than the limit of {}", max_nesting));
  }

  template <class Read>
  auto nested(const Read& read) {
    check_nesting(++nesting_);
    auto result = read();
    --nesting_;
    return result;
  }

 private:
  std::vector<Token> tokens_;
  std::string_view name_;
  std::size_t next_ = 0;
  int nesting_ = 0;
};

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
    return read_chain(either, {"or"},
                      [&] { return read_chain(both, {"and"}, [&] { return read_not(); }); });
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

class Parser : ExpressionParser {
 public:
  Parser(std::string_view source, std::string_view name) : ExpressionParser(source, name) {}

  // Reads up to a tag that starts with one of `ends`, and leaves that word as the next token.
  Block read_block(Words ends) {
    Block block;
    while (!at(Token::Type::end)) {
      Statement statement{.type = Type::print, .line = peek().line};
      if (at(Token::Type::text)) {
        statement.expressions.push_back(make(literal, take()));
      } else if (take() == "{{") {
        statement.expressions.push_back(read_tuple());
        expect("}}");
      } else if (at(ends)) {
        return block;
      } else {
        read_tag(statement);
        expect("%}");
      }
      block.push_back(std::move(statement));
    }
    if (ends.size() > 0) stop_for(fmt::format("\"{}\"", *ends.begin()));
    return block;
  }

 private:
  using Type = Statement::Type;

  void read_tag(Statement& statement) {
    const std::string& tag = take_name();
    if (tag == "if") return read_if(statement);
    if (tag == "for") return read_for(statement);
    if (tag == "set") return read_set(statement);
    if (tag == "macro") return read_macro(statement);
    if (tag == "filter") return read_capture(statement, read_filter(make(captured)), "endfilter");
    if (tag == "generation") {
      statement.type = Type::scope;
      return read_closed_body(statement, "endgeneration");
    }
    if (tag == "break" || tag == "continue") {
      if (!is_in_loop_) stop(fmt::format("\"{}\" is outside a loop's own body", tag));
      statement.type = tag == "break" ? Type::stop : Type::skip;
      return;
    }
    const bool closes = tag.starts_with("end") || tag == "else" || tag == "elif";
    stop(fmt::format("the tag \"{}\" is {}", tag, closes ? "out of place" : "not supported"));
  }

  // Returns the word that ended it.
  std::string_view read_body(Statement& statement, Words ends, bool is_in_loop) {
    accept(":");
    expect("%}");
    const bool was_in_loop = std::exchange(is_in_loop_, is_in_loop);
    statement.blocks.push_back(nested([&] { return read_block(ends); }));
    is_in_loop_ = was_in_loop;
    return take();
  }

  void read_closed_body(Statement& statement, std::string_view end) {
    read_body(statement, {end}, /*is_in_loop=*/false);
  }

  void read_if(Statement& statement) {
    statement.type = Type::choice;
    std::string_view end = "elif";
    while (end == "elif") {
      statement.expressions.push_back(read_tuple(/*allows_if=*/false));
      end = read_body(statement, {"endif", "elif", "else"}, is_in_loop_);
    }
    if (end == "else") read_body(statement, {"endif"}, is_in_loop_);
  }

  // A name, or several to unpack into.
  Expression read_target() {
    const auto read_one = [&] {
      if (at({"loop", "true", "false", "none", "True", "False", "None"})) stop_for("a variable");
      if (!accept("(")) return make(variable, take_name());
      Expression inner = nested([&] { return read_target(); });
      expect(")");
      return inner;
    };
    Expression first = read_one();
    if (!at({","})) return first;
    Expression node = make(tuple, {}, std::move(first));
    while (accept(",") && !at({")"})) add(node, read_one());
    return node;
  }

  void read_for(Statement& statement) {
    statement.type = Type::loop;
    statement.expressions.push_back(read_target());
    expect("in");
    statement.expressions.push_back(read_tuple(/*allows_if=*/false));
    if (accept("if")) statement.expressions.push_back(read_expression());
    if (at({"recursive"})) stop("a \"recursive\" loop is not supported");
    if (read_body(statement, {"endfor", "else"}, /*is_in_loop=*/true) == "else") {
      read_body(statement, {"endfor"}, is_in_loop_);
    }
  }

  void read_set(Statement& statement) {
    Expression target = read_target();
    if (target.type == variable && accept(".")) {
      target = make(attribute, take_name(), std::move(target));
    }
    if (accept("=")) {
      statement.type = Type::assign;
      statement.expressions.push_back(std::move(target));
      statement.expressions.push_back(read_tuple());
    } else {
      read_capture(statement, make(captured), "endset");
      statement.expressions.push_back(std::move(target));
    }
  }

  void read_capture(Statement& statement, Expression filters, std::string_view end) {
    statement.type = Type::capture;
    while (accept("|")) filters = read_filter(std::move(filters));
    statement.expressions.push_back(std::move(filters));
    read_closed_body(statement, end);
  }

  void read_macro(Statement& statement) {
    statement.type = Type::macro;
    statement.expressions.push_back(make(variable, take_name()));
    expect("(");
    read_list(")", [&] {
      statement.parameters.push_back(take_name());
      check_nesting(std::ssize(statement.parameters));
      statement.expressions.push_back(
          accept("=") ? read_expression()
                      : make(literal, Value::missing(statement.parameters.back())));
    });
    read_closed_body(statement, "endmacro");
  }

  bool is_in_loop_ = false;
};

}  // namespace

Block parse(std::string_view source, std::string_view name) {
  Block body = Parser(source, name).read_block({});
  declare_variables(body);
  return body;
}

}  // namespace plait::jinja
