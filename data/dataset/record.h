#pragma once

// Records of any container, and the one place that decides what they are. Like data/json.h, for
// .cpp files only.

#include <optional>
#include <string>
#include <vector>

#include "data/chat/conversation.h"
#include "data/dataset/data_format.h"
#include "data/json.h"

namespace plait {

// A record as its container has it.
struct Record {
  Json fields;
  std::string json;  // Instead of the fields: JSON is slow to parse, so other threads do that.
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

// Fills in its `fields`, if it has come as JSON.
void parse_record(Record& record, const std::string& file);

// Refuses a record of any other shape.
Document to_document(Record record, const std::string& file, const RecordOptions& options);
// The same, but a preference pair gives its chosen and its rejected document.
std::vector<Document> to_documents(Record record, const std::string& file,
                                   const RecordOptions& options);

// What a record of any shape asks of a model: a `text`, or a `conversation` that awaits its answer.
Document to_prompt(Record record, const std::string& file, const RecordOptions& options);

// Its keys and their types, to follow "the record" in a message.
std::string describe_record(const Json& fields);

// Whether the fields have any shape of record.
bool is_record(const Json& fields, const RecordOptions& options);

// "a.jsonl:7", to start a message with.
std::string place_of(const Record& record, const std::string& file);

// A table's column that its records need, and the key that they have it under.
struct Column {
  std::size_t index;
  std::string field;
};

// Empty if a table with these columns holds no records. Case and the white space around a name do
// not matter, but an exact name wins.
std::vector<Column> record_columns(const std::vector<std::string>& names,
                                   const RecordOptions& options);

// Ends a message about keys or columns that make no record: what would, and which key says so.
std::string how_to_make_a_record(const RecordOptions& options);

}  // namespace plait
