#include "data/tokenizer/pattern.h"

#include <array>
#include <cstdint>
#include <string>

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include "core/error.h"
#include "data/tokenizer/utf8.h"

namespace plait {
namespace {

std::string describe(int error) {
  std::array<PCRE2_UCHAR, 256> words{};
  pcre2_get_error_message(error, words.data(), words.size());
  return reinterpret_cast<const char*>(words.data());
}

constexpr std::uint32_t unicode = PCRE2_UTF | PCRE2_UCP | PCRE2_MULTILINE | PCRE2_NEVER_BACKSLASH_C;

pcre2_code* compile(std::string_view expression, std::uint32_t options, int& error) {
  PCRE2_SIZE error_offset = 0;
  return pcre2_compile(reinterpret_cast<PCRE2_SPTR>(expression.data()), expression.size(), options,
                       &error, &error_offset, nullptr);
}

}  // namespace

bool is_valid_pcre2(std::string_view expression) {
  int error = 0;
  return std::unique_ptr<pcre2_code, void (*)(pcre2_code*)>(compile(expression, unicode, error),
                                                            pcre2_code_free) != nullptr;
}

Pattern::Pattern(std::string_view expression, Syntax syntax) : code_(nullptr, pcre2_code_free) {
  int error = 0;
  code_.reset(syntax == Syntax::oniguruma ? compile(oniguruma_to_pcre2(expression), unicode, error)
                                          : compile(expression, 0, error));
  if (!code_) refuse("the pattern `{:.200}` is not supported: {}.", expression, describe(error));
  has_jit_code_ = pcre2_jit_compile(code_.get(), PCRE2_JIT_COMPLETE) == 0;
}

Pattern::Matches::Matches(const Pattern& pattern, std::string_view text)
    : pattern_(pattern),
      text_(text),
      data_(pcre2_match_data_create_from_pattern(pattern.code_.get(), nullptr),
            pcre2_match_data_free) {
  if (!data_) throw std::bad_alloc();
}

std::optional<Range> Pattern::Matches::next() {
  if (position_ >= text_.size()) return std::nullopt;
  const auto match = pattern_.has_jit_code_ ? pcre2_jit_match : pcre2_match;
  const int result = match(pattern_.code_.get(), reinterpret_cast<PCRE2_SPTR>(text_.data()),
                           text_.size(), position_, PCRE2_NO_UTF_CHECK, data_.get(), nullptr);
  if (result == PCRE2_ERROR_NOMATCH) return std::nullopt;
  if (result < 0) refuse("the tokenizer's pattern fails on this text: {}.", describe(result));
  const PCRE2_SIZE* ends = pcre2_get_ovector_pointer(data_.get());
  if (ends[0] < position_ || ends[1] < ends[0]) refuse("the tokenizer's pattern runs backwards.");
  position_ = ends[1];
  if (ends[0] == ends[1] && position_ < text_.size()) {
    position_ += first_character(text_.substr(position_)).size;
  }
  return Range{static_cast<Index>(ends[0]), static_cast<Index>(ends[1])};
}

std::string_view Pattern::Matches::group(const char* name) const {
  const int number =
      pcre2_substring_number_from_name(pattern_.code_.get(), reinterpret_cast<PCRE2_SPTR>(name));
  if (number < 0) return {};
  const PCRE2_SIZE* ends = pcre2_get_ovector_pointer(data_.get()) + 2 * number;
  return ends[0] == PCRE2_UNSET ? std::string_view() : text_.substr(ends[0], ends[1] - ends[0]);
}

}  // namespace plait
