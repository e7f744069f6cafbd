#pragma once

// Templates are untrusted, so all their work is counted. It is counted in steps and bytes, not in
// seconds, so that a template which passes on one machine passes on all.

#include <string>
#include <string_view>

#include "core/range.h"

namespace plait::jinja {

constexpr Index max_template_bytes = Index{1} << 20;
constexpr Index max_steps = 50'000'000;
constexpr Index max_bytes = Index{512} << 20;  // of all values and output, freed or not
constexpr int max_nesting = 128;               // of a template's syntax, and of a value
constexpr int max_depth = 512;                 // of statements and expressions, through macros

// Limits the work on this thread while it lives. Inside another budget, it leaves that one in
// force.
class Budget {
 public:
  explicit Budget(Index steps = max_steps, Index bytes = max_bytes);
  ~Budget();
  Budget(const Budget&) = delete;
  Budget& operator=(const Budget&) = delete;

  // These refuse work that passes the thread's budget. Without one, all work is free.
  static void spend(Index steps);
  static void allocate(Index count, Index bytes_each = 1);
  static void scan(std::string_view text) { spend(1 + std::ssize(text) / 32); }

 private:
  Index step_limit_;
  Index byte_limit_;
  Index steps_ = 0;
  Index bytes_ = 0;
};

inline void append(std::string& out, std::string_view text) {
  Budget::allocate(std::ssize(text));
  out += text;
}

}  // namespace plait::jinja
