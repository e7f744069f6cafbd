#pragma once

#include <filesystem>
#include <functional>
#include <span>
#include <vector>

#include "core/reporter.h"
#include "data/dataset/data_format.h"
#include "data/tokenizer/tokenizer.h"

namespace plait {

struct EncodeOptions {
  int threads = 0;  // 0 for every core
  bool allow_prompts = true;
  Index part_bytes = Index{256} << 10;  // what a thread takes at a time; the ids never depend on it
  Progress progress;
  RecordOptions records;
};

// What is learned of a file of records on the way. A text has none.
struct EncodedRecords {
  std::vector<std::int32_t> lengths;  // In tokens. A preference pair has three: see TokenLayout.
  bool has_conversations = false;
};

// Tokenizes a file of text or records in bounded memory, and hands the ids to `sink` in order, on
// the calling thread. A text gets the ids that encoding it whole would give, and nothing more.
// The ids that do not count in the loss have `no_loss_bit` set.
EncodedRecords encode_file(const std::filesystem::path& path, const Tokenizer& tokenizer,
                           const EncodeOptions& options,
                           const std::function<void(std::span<const TokenId>)>& sink);

// What Progress calls the work on this file.
std::string tokenizing_task(const std::filesystem::path& path);

}  // namespace plait
