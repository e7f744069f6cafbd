#include "data/dataset/containers.h"
#include "data/dataset/record.h"
#include "data/dataset/text_cursor.h"
#include "data/words.h"

namespace plait {
namespace {

constexpr bool is_line_end(int byte) { return byte == '\n' || byte == '\r'; }

// Finds where each record starts and ends. What lies between is for the JSON parser to judge.
class JsonRecords final : public RecordReader {
 public:
  JsonRecords(const std::filesystem::path& path, Index block_bytes) : text_(path, block_bytes) {}

  std::optional<Record> next() override {
    if (!find_record()) return std::nullopt;
    const Index size = value_size();
    Record record{.json = std::string(text_.view({0, size})),
                  .bytes = size,
                  .line = text_.line(),
                  .column = text_.column(),
                  .number = in_array_ ? ++items_ : 0};
    text_.skip(size);
    return record;
  }

  Index position() const override { return text_.position(); }

 private:
  // Moves past an array's brackets and commas. False at the end of the file.
  bool find_record() {
    while (true) {
      if (!in_array_) {
        if (!take('[')) return text_.peek() != TextCursor::end;
        in_array_ = true;
        items_ = 0;
      }
      if (!take(']')) break;
      in_array_ = false;
    }
    const bool is_separated = items_ == 0 || take(',');
    skip_space();
    if (text_.peek() == TextCursor::end) {
      refuse_here("the array is never closed. It may have been cut short: complete it");
    }
    if (!is_separated) refuse_here("a comma or a ] must follow each record of an array");
    if (text_.peek() == ']') refuse_here("a comma follows the array's last record. Remove it");
    return true;
  }

  [[noreturn]] void refuse_here(std::string_view fault) const {
    refuse("{}:{}:{}: {}.", text_.name(), text_.line(), text_.column(), fault);
  }

  // Files that were joined have byte-order marks in the middle.
  void skip_space() {
    while (true) {
      const int byte = text_.peek();
      const bool is_mark = text_.starts_with(utf8_byte_order_mark);
      if (!is_mark && byte != ' ' && byte != '\t' && !is_line_end(byte)) return;
      text_.skip(is_mark ? std::ssize(utf8_byte_order_mark) : 1);
    }
  }

  bool take(char mark) {
    skip_space();
    if (text_.peek() != mark) return false;
    text_.skip(1);
    return true;
  }

  // No string holds a line end, so a line that is cut short does not swallow the next.
  Index value_size() {
    Index depth = 0;
    bool in_string = false;
    for (Index size = 0;; ++size) {
      const int byte = text_.peek(size);
      if (byte == TextCursor::end || (is_line_end(byte) && (in_string || depth == 0))) return size;
      if (byte == '"') {
        in_string = !in_string;
      } else if (in_string) {
        if (byte == '\\' && text_.peek(size + 1) >= ' ') ++size;
      } else if (depth == 0 && (byte == ',' || byte == ']' || byte == '}')) {
        return std::max<Index>(size, 1);
      } else if (byte == '{' || byte == '[') {
        ++depth;
      } else if ((byte == '}' || byte == ']') && --depth == 0) {
        return size + 1;
      }
    }
  }

  TextCursor text_;
  bool in_array_ = false;
  Index items_ = 0;
};

}  // namespace

bool starts_as_json_records(const std::filesystem::path& path, const RecordOptions& options) {
  JsonRecords records(path, probe_bytes);
  const auto next_object = [&] {
    const std::string json = records.next().value_or(Record()).json;
    const bool is_object =
        json.starts_with('{') && trim(std::string_view(json).substr(1)).starts_with('"');
    return is_object ? std::optional(json) : std::nullopt;
  };
  const std::optional<std::string> first = next_object();
  return first && (is_record(Json::parse(*first, nullptr, /*allow_exceptions=*/false), options) ||
                   next_object());
}

std::unique_ptr<RecordReader> open_json_records(const std::filesystem::path& path,
                                                Index block_bytes) {
  return std::make_unique<JsonRecords>(path, block_bytes);
}

}  // namespace plait
