#pragma once

#include <memory>
#include <optional>
#include <string_view>

#include "core/range.h"

struct pcre2_real_code_8;
struct pcre2_real_match_data_8;

namespace plait {

// A regular expression of a tokenizer, compiled to machine code. Threads may share one.
class Pattern {
 public:
  // Walks through the matches in one text, which must be valid UTF-8.
  class Matches {
   public:
    Matches(const Pattern& pattern, std::string_view text);

    // The next match. Empty ones count: they split the text too.
    std::optional<Range> next();

   private:
    const Pattern& pattern_;
    std::string_view text_;
    std::size_t position_ = 0;
    std::unique_ptr<pcre2_real_match_data_8, void (*)(pcre2_real_match_data_8*)> data_;
  };

  explicit Pattern(std::string_view expression);

  bool occurs_in(std::string_view text) const { return Matches(*this, text).next().has_value(); }

 private:
  std::unique_ptr<pcre2_real_code_8, void (*)(pcre2_real_code_8*)> code_;
  bool has_jit_code_ = false;
};

bool is_valid_pcre2(std::string_view expression);

}  // namespace plait
