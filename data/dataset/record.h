#pragma once

// Records of any container, and the one place that decides what they are. Like data/json.h, for
// .cpp files only.

#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "data/chat/conversation.h"
#include "data/dataset/data_format.h"
#include "data/json.h"

namespace plait {

// A record as its container has it.
struct Record {
  Json fields;
  std::string json;  // Instead of the fields: JSON is slow to parse, so other threads do that.
  // The JSON of the fields that are lists or objects, for which `fields` has empty ones.
  std::vector<std::pair<std::string, std::string>> nested;
  Index bytes = 0;
  Index line = 0;  // 0 in a container that has no lines
  Index column = 1;
  Index number = 0;  // counted from 1, where the line does not tell the record; else 0
};

// Takes a file's records in order, in bounded memory.
class RecordReader {
 public:
  virtual ~RecordReader() = default;

  virtual std::optional<Record> next() = 0;
  // About how much of the file has been read.
  virtual Index position() const = 0;
};

// What a record gives the model to learn.
struct Document {
  std::optional<std::string> prompt;         // It does not count in the loss.
  std::string text;                          // With a prompt, its completion.
  std::optional<Conversation> conversation;  // Instead of both.
};

// Refuses a record of any other shape.
Document to_document(Record record, const std::string& file, const RecordOptions& options);

// "a.jsonl:7", to start a message with.
std::string place_of(const Record& record, const std::string& file);

// The field that a table's column stands for, if any shape of record has it. Case and the white
// space around the name do not matter.
std::optional<std::string> field_of_column(std::string_view name, const RecordOptions& options);

// Whether a table with these fields has no use for one of them, because only conversations have it.
// `has_lists` is whether some of its cells are lists, and not strings.
bool is_unused(const std::string& field, const std::vector<std::string>& fields, bool has_lists,
               const RecordOptions& options);

// Whether a table with these fields holds records.
bool has_record_fields(const std::vector<std::string>& fields, const RecordOptions& options);

}  // namespace plait
