#pragma once

// A template's tokens, and the tree that they are parsed into.

#include <string>
#include <string_view>
#include <vector>

#include "data/jinja/value.h"

namespace plait::jinja {

struct Token {
  enum class Type { text, name, symbol, string, integer, real, end };

  Type type;
  std::string text;  // A string's has no quotes or escapes. The marks around tags are symbols.
  int line;
};

// Splits a template into tokens, the last of which is an `end`. Comments are dropped, and white
// space is trimmed as by Jinja's trim_blocks and lstrip_blocks. `name` starts each message.
std::vector<Token> tokenize(std::string_view source, std::string_view name);

struct Expression {
  // The comments list the operands.
  enum class Type {
    literal,
    variable,
    list,
    tuple,
    dict,         // key, value, key, value...
    attribute,    // object
    item,         // object, key
    slice,        // object, start, stop, step
    call,         // callee, arguments...
    filter,       // input, arguments...
    test,         // input, arguments...
    sign,         // number
    negation,     // condition
    logical_and,  // left, right
    logical_or,   // left, right
    arithmetic,   // left, right
    comparison,   // two or more, as in a < b < c
    conditional,  // value, condition, other value
    captured,     // none: the text of the block that a filter is applied to
  };

  Type type = Type::literal;
  int line = 0;
  int height = 1;
  Value value;  // a literal, or else the name or operator as a string
  std::vector<Expression> operands;
  std::vector<std::string> words;  // the names of the last arguments, or a comparison's operators
};

struct Statement;
using Block = std::vector<Statement>;

struct Statement {
  // The comments list the expressions, and then the blocks.
  enum class Type {
    print,     // value
    if_block,  // conditions; one block for each, and perhaps one more for `else`
    loop,      // target, items, perhaps a condition; body, perhaps `else`
    assign,    // target, value
    capture,   // filters, and a target unless it is printed; body
    macro,     // name, the parameters' defaults; body
    scope,     // none; body
    break_loop,
    continue_loop,
  };

  Type type;
  int line = 0;
  std::vector<Expression> expressions;
  std::vector<Block> blocks;
  std::vector<std::string> parameters;
};

// Refuses bad syntax, and tags that are not supported, as "name:line: ...".
Block parse(std::string_view source, std::string_view name);

// The last step of parsing: starts each scope by making its own variables undefined.
void declare_variables(Block& body);

}  // namespace plait::jinja
