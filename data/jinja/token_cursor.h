#pragma once

#include <algorithm>
#include <string_view>
#include <vector>

#include "core/error.h"
#include "data/jinja/budget.h"
#include "data/jinja/syntax.h"

namespace plait::jinja {

using Words = std::initializer_list<std::string_view>;

// A parser's place among a template's tokens.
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

}  // namespace plait::jinja
