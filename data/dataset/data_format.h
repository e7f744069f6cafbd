#pragma once

// What kind of data a file holds.

#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "core/reporter.h"
#include "data/tokenizer/tokenizer.h"

namespace plait {

enum class DataFormat { text, json, table, parquet, tokens };

constexpr bool holds_records(DataFormat format) {
  return format != DataFormat::text && format != DataFormat::tokens;
}

// The longest record, and the longest stretch of text that the tokenizer cannot cut.
constexpr Index max_uncut_bytes = Index{64} << 20;

// How many bytes to read at a time when only a file's start is needed.
constexpr Index probe_bytes = 4096;

class ChatTemplate;

// The keys that a record is read by.
constexpr std::string_view record_parts[] = {
    "text",   "prompt",  "completion", "messages", "conversations", "instruction",
    "input",  "output",  "history",    "system",   "tools",         "chat_template_kwargs",
    "chosen", "rejected"};

// For some of those parts, the key or column that holds it in the user's files.
using Columns = std::map<std::string, std::string>;

// How records become documents.
struct RecordOptions {
  std::string field = "text";          // the key or column that holds a plain record's text
  std::optional<TokenId> end_of_text;  // default: the tokenizer's
  std::shared_ptr<const ChatTemplate> chat_template = {};
  // What a conversation is refused with if there is no template.
  std::string why_no_template = "it is a conversation, which needs a chat template.";
  Columns columns = {};
  bool has_preferences = false;  // Each record is a preference pair, whatever else it holds.
  bool shares_prompts = false;   // As in an Objective.
  // For records that are no documents: each has one of these sets of keys.
  std::vector<std::vector<std::string>> key_sets = {};
  bool reads_prompts = false;  // For generation, where a record needs no answer.
};

// The name without a compressor's ending.
std::filesystem::path uncompressed(std::filesystem::path path);

// By the name's ending, apart from a last .gz or .zst.
DataFormat data_format(const std::filesystem::path& path);

// The same, but where the name says text, records are known by how the file starts. A file that
// cannot be read keeps its name's format.
DataFormat likely_format(const std::filesystem::path& path, const RecordOptions& options);

// The format to read the file in. Refuses a table whose columns make no record.
DataFormat inspect_format(const std::filesystem::path& path, const RecordOptions& options,
                          const Reporter& reporter = {});

// Whether the file's first record is a pair or a conversation. It reads no further, and says no
// for a file that cannot be read.
bool starts_with_prompts(const std::filesystem::path& path, const RecordOptions& options);

// Likewise, whether that record has `chosen` and `rejected`, and the options name no other parts.
bool starts_with_preferences(const std::filesystem::path& path, RecordOptions options);
// Likewise, whether it makes a document, as a preference pair may by its other keys.
bool starts_with_document(const std::filesystem::path& path, const RecordOptions& options);

}  // namespace plait
