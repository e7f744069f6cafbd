#pragma once

#include <memory>
#include <span>
#include <string>
#include <string_view>

#include "core/file.h"

namespace plait {

// The bytes of a file from start to end, unpacked if its first bytes are gzip's or Zstandard's.
// Memory does not grow with the file, however far it expands.
class Decompressor {
 public:
  class Codec;

  explicit Decompressor(const std::filesystem::path& path);
  ~Decompressor();

  const InputFile& file() const { return file_; }
  bool is_compressed() const { return codec_ != nullptr; }
  // How much of the file has been taken.
  Index position() const { return position_ - std::ssize(input_); }

  // Appends the next `bytes` bytes, and fewer only at the end.
  void read(Index bytes, std::string& out);

 private:
  void unpack(std::span<char>& out);

  InputFile file_;
  Index position_ = 0;
  std::unique_ptr<Codec> codec_;
  std::string block_;
  std::string_view input_;  // what the codec has not taken of the block
  bool is_between_frames_ = false;
};

}  // namespace plait
