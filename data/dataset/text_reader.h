#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <string>

#include "data/dataset/decompressor.h"

namespace plait {

// Reads a text file of any size block by block: unpacked, without its byte-order mark, and
// converted from UTF-16 or UTF-32 to UTF-8. Refuses by name what is plainly not text.
class TextReader {
 public:
  explicit TextReader(const std::filesystem::path& path);

  const InputFile& file() const { return source_.file(); }
  // About how much of the file has been read.
  Index position() const { return source_.position(); }
  bool at_end() const { return ahead_.empty(); }
  // Where the text starts, if it is the file's own bytes from there on.
  std::optional<Index> verbatim_start() const;

  // Appends the text of about `bytes` bytes.
  void read(Index bytes, std::string& text);

 private:
  // Appends the text of `block`, and returns how much of it that was.
  std::size_t convert(std::string_view block, std::string& text);

  Decompressor source_;
  std::string ahead_;  // Read but not yet given out. It is empty only at the end.
  Index mark_size_ = 0;
  Index bytes_given_ = 0;
  std::string_view encoding_;
  std::unique_ptr<void, int (*)(void*)> converter_;
};

// Refuses a text that is not UTF-8, with its line.
void require_utf8(std::string_view text, std::string_view file, Index first_line);

}  // namespace plait
