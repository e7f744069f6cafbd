// A template's text and tags.

#include "data/jinja/expression_parser.h"

namespace plait::jinja {
namespace {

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
      statement.type = tag == "break" ? Type::break_loop : Type::continue_loop;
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
    statement.type = Type::if_block;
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
