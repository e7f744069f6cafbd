#pragma once

// The .bin token files of nanoGPT, llm.c and Megatron-LM.

#include <deque>
#include <filesystem>
#include <limits>
#include <span>
#include <vector>

#include "core/reporter.h"
#include "data/dataset/token_file.h"

namespace plait {

// Recognises the format, and checks the header or the .idx file against the size.
TokenFile open_bin_file(const std::filesystem::path& path, const Reporter& reporter = {});

// NAME_000000.bin and the files that follow it, for NAME.bin. Empty if there are none.
std::vector<std::filesystem::path> find_numbered_files(const std::filesystem::path& path);

// Writes llm.c's format: one file, or numbered files if one cannot hold the tokens.
class BinWriter {
 public:
  BinWriter(std::filesystem::path path, Index vocabulary,
            Index max_file_tokens = std::numeric_limits<std::int32_t>::max());

  Index count() const { return count_; }

  void append(std::span<const TokenId> ids);
  // Nothing appears before this. Returns the files' names.
  std::vector<std::filesystem::path> commit();

 private:
  void start_file(const std::filesystem::path& path);

  std::filesystem::path path_;
  int width_;
  Index max_file_tokens_;
  Index count_ = 0;
  std::deque<OutputFile> files_;
};

}  // namespace plait
