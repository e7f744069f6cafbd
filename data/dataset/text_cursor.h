#pragma once

#include <algorithm>
#include <filesystem>
#include <string>
#include <string_view>
#include <utility>

#include "core/error.h"
#include "data/dataset/data_format.h"
#include "data/dataset/text_reader.h"

namespace plait {

// Lets a parser look at the next record of a text file as if all of it were in memory.
class TextCursor {
 public:
  static constexpr int end = -1;

  TextCursor(const std::filesystem::path& path, Index block_bytes)
      : name_(path.string()), reader_(path), block_bytes_(block_bytes) {}

  const std::string& name() const { return name_; }
  Index position() const { return reader_.position(); }
  // Of the next byte.
  Index line() const { return line_; }
  Index column() const { return column_; }

  // The byte that lies `offset` ahead, or `end`. Refuses to look further than a record may be long.
  int peek(Index offset = 0) {
    if (start_ + offset >= std::ssize(text_) && !read_up_to(offset)) return end;
    return static_cast<unsigned char>(text_[start_ + offset]);
  }

  bool starts_with(std::string_view bytes) {
    return peek(std::ssize(bytes) - 1) != end && view({0, std::ssize(bytes)}) == bytes;
  }

  // Bytes that have been peeked at. They stay valid until the next peek.
  std::string_view view(Range range) const {
    return std::string_view(text_).substr(start_ + range.begin, range.size());
  }

  // Moves past bytes that have been peeked at.
  void skip(Index count) {
    const std::string_view passed = view({0, count});
    const std::size_t line_end = passed.rfind('\n');
    line_ += std::ranges::count(passed, '\n');
    column_ = line_end == std::string_view::npos ? column_ + count : count - line_end;
    start_ += count;
  }

 private:
  bool read_up_to(Index offset) {
    text_.erase(0, std::exchange(start_, 0));
    while (offset >= std::ssize(text_) && !reader_.at_end()) {
      if (offset >= max_uncut_bytes) {
        refuse(
            "{}:{}: the record is longer than the limit of {} MiB. Split it, or close the quote or "
            "bracket that it leaves open.",
            name_, line_, max_uncut_bytes >> 20);
      }
      reader_.read(block_bytes_, text_);
    }
    return offset < std::ssize(text_);
  }

  std::string name_;
  TextReader reader_;
  Index block_bytes_;
  std::string text_;
  Index start_ = 0;
  Index line_ = 1;
  Index column_ = 1;
};

}  // namespace plait
