#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "core/range.h"

struct pcre2_real_code_8;
struct pcre2_real_match_data_8;

namespace plait {

// A regular expression, compiled to machine code by PCRE2's JIT. Threads may share one.
class Pattern {
 public:
  // Walks through the matches in one text.
  class Matches {
   public:
    Matches(const Pattern& pattern, std::string_view text);

    // The next match. Empty ones count: they split the text too.
    std::optional<Range> next();
    // Of the last match. Empty if the group took no part in it, or the pattern has none such.
    std::string_view group(const char* name) const;

   private:
    const Pattern& pattern_;
    std::string_view text_;
    std::size_t position_ = 0;
    std::unique_ptr<pcre2_real_match_data_8, void (*)(pcre2_real_match_data_8*)> data_;
  };

  enum class Syntax {
    oniguruma,    // That of tokenizer.json. Texts must be valid UTF-8.
    pcre2_bytes,  // PCRE2's own, on texts of any bytes.
  };

  explicit Pattern(std::string_view expression, Syntax syntax = Syntax::oniguruma);

  bool occurs_in(std::string_view text) const { return Matches(*this, text).next().has_value(); }

 private:
  std::unique_ptr<pcre2_real_code_8, void (*)(pcre2_real_code_8*)> code_;
  bool has_jit_code_ = false;
};

// A tokenizer's patterns are written for Oniguruma, and Plait runs them on PCRE2. This gives the
// pattern that means the same there, or refuses what it cannot vouch for.
std::string oniguruma_to_pcre2(std::string_view expression);

bool is_valid_pcre2(std::string_view expression);

}  // namespace plait
