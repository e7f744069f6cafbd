#pragma once

#include <filesystem>
#include <optional>
#include <string>

#include "core/file.h"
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
  Decompressor source_;
  std::string ahead_;  // Read but not yet given out. It is empty only at the end.
  Index bytes_given_ = 0;
  Encoding encoding_;
};

// Refuses a text that is not UTF-8, with its line.
void require_utf8(std::string_view text, std::string_view file, Index first_line);

}  // namespace plait
