#include "data/json.h"

#include <algorithm>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "core/error.h"
#include "core/file.h"

namespace plait {
namespace {

// An iterator that shares its position, because the parser tells its listener none.
struct SharedCursor : std::iterator_traits<const char*> {
  const char** position;

  char operator*() const { return **position; }
  void operator+=(difference_type count) const { *position += count; }
  void operator++() const { ++*position; }
  void operator--() const { --*position; }
  bool operator==(const SharedCursor& other) const { return *position == *other.position; }
};

struct Fault {
  std::size_t offset;
  std::string cause;
};

// Builds the value from the parser's events, and stops at the first that passes a limit.
class Builder {
 public:
  // Returns the fault, if there is one.
  std::optional<Fault> parse(std::string_view text, Json& out) {
    const char* end = text.data() + text.size();
    begin_ = position_ = text.data();
    slot_ = &out;
    if (Json::sax_parse(SharedCursor{{}, &position_}, SharedCursor{{}, &end}, this)) {
      // The parser takes a zero byte for the end of the text.
      if (position_[-1] != '\0') return std::nullopt;
      stop("has a zero byte after the JSON value. The file is damaged.");
    }
    return Fault{static_cast<std::size_t>(position_ - begin_), cause_};
  }

  bool null() { return add(nullptr); }
  bool boolean(bool value) { return add(value); }
  bool number_integer(std::int64_t value) { return add(value); }
  bool number_unsigned(std::uint64_t value) { return add(value); }
  bool number_float(double value, const std::string& /*text*/) { return add(value); }
  bool string(std::string& value) { return add(std::move(value)); }
  bool binary(Json::binary_t& /*value*/) { return false; }
  bool start_object(std::size_t /*size*/) { return open(Json::value_t::object); }
  bool start_array(std::size_t /*size*/) { return open(Json::value_t::array); }
  bool end_object() { return end_array(); }
  bool end_array() {
    open_.pop_back();
    return true;
  }

  bool key(std::string& name) {
    const auto [entry, is_new] = open_.back()->get_ref<Json::object_t&>().try_emplace(name);
    slot_ = &entry->second;
    return is_new || stop(fmt::format("the key \"{:.80}\" is given twice. Remove one.", name));
  }

  bool parse_error(std::size_t /*offset*/, const std::string& /*token*/,
                   const Json::exception& error) {
    std::string_view cause = error.what();
    if (cause.find("unexpected end of input") != std::string_view::npos ||
        cause.find("missing closing quote") != std::string_view::npos) {
      return stop("the JSON ends too early. It may have been cut short: complete or remove it.");
    }
    // The library's words start with its own idea of the place, and end with any amount of input.
    const std::size_t dash = cause.find(" - ");
    cause.remove_prefix(dash == std::string_view::npos ? cause.find("] ") + 2 : dash + 3);
    return stop(
        fmt::format("is not valid JSON: {:.160}.", cause.substr(0, cause.find("; last read"))));
  }

 private:
  bool stop(std::string cause) {
    cause_ = std::move(cause);
    return false;
  }

  bool add(Json value) {
    if (!open_.empty() && open_.back()->is_array()) slot_ = &open_.back()->emplace_back();
    *slot_ = std::move(value);
    return ++values_ <= max_json_values ||
           stop(fmt::format("has more JSON values than the limit of {}.", max_json_values));
  }

  bool open(Json::value_t type) {
    if (!add(Json(type))) return false;
    open_.push_back(slot_);
    return std::ssize(open_) <= max_json_depth ||
           stop(fmt::format("is nested deeper than the limit of {} levels.", max_json_depth));
  }

  const char* begin_ = nullptr;
  const char* position_ = nullptr;
  std::vector<Json*> open_;
  Json* slot_ = nullptr;
  Index values_ = 0;
  std::string cause_;
};

}  // namespace

std::string with_null_for_non_finite(std::string_view text) {
  if (text.find("NaN") == std::string_view::npos &&
      text.find("Infinity") == std::string_view::npos) {
    return std::string(text);
  }
  std::string out;
  bool quoted = false;
  while (!text.empty()) {
    std::size_t word_size = 0;
    for (const std::string_view word : {"NaN", "Infinity", "-Infinity"}) {
      if (!quoted && text.starts_with(word)) word_size = word.size();
    }
    if (text[0] == '"') quoted = !quoted;
    const std::string_view next = text.substr(0, word_size ? word_size : text[0] == '\\' ? 2 : 1);
    // Padded, so that errors keep their columns as far as they can.
    out += word_size ? fmt::format("{:{}}", "null", word_size) : std::string(next);
    text.remove_prefix(next.size());
  }
  return out;
}

Json parse_json(std::string_view text, std::string_view source, Index first_line,
                Index first_column) {
  if (std::ssize(text) > max_json_bytes) {
    refuse("{}: has {} bytes of JSON, and the limit is {}.", source, text.size(), max_json_bytes);
  }
  Json value;
  std::optional<Fault> fault = Builder().parse(text, value);
  std::string mended;
  if (fault && fault->cause.find("invalid") != std::string::npos) {
    text = mended = with_null_for_non_finite(text);
    fault = Builder().parse(text, value);
  }
  if (!fault) return value;

  const std::string_view before = text.substr(0, std::max<std::size_t>(fault->offset, 1) - 1);
  const std::size_t line_start = before.rfind('\n') + 1;
  refuse("{}:{}:{}: {}", source, first_line + std::ranges::count(before, '\n'),
         before.size() - line_start + (line_start == 0 ? first_column : 1), fault->cause);
}

Json read_json(const std::filesystem::path& path, Index max_bytes) {
  return parse_json(read_text(path, max_bytes), path.string());
}

}  // namespace plait
