#include "data/dataset/record.h"

#include <algorithm>
#include <array>

#include "core/error.h"
#include "data/dataset/text_reader.h"
#include "data/tokenizer/utf8.h"
#include "data/words.h"

namespace plait {
namespace {

enum class Shape { plain, pair, conversation };

struct ShapeFields {
  Shape shape;
  std::vector<std::string> fields;
};

// A conversation may have these too.
constexpr std::array<std::string_view, 3> optional_fields = {"input", "system", "tools"};

// A record has the first shape whose fields it has.
std::vector<ShapeFields> shapes(const RecordOptions& options) {
  std::vector<ShapeFields> all = {{Shape::pair, {"prompt", "completion"}},
                                  {Shape::plain, {options.field}},
                                  {Shape::conversation, {"messages"}},
                                  {Shape::conversation, {"conversations"}},
                                  {Shape::conversation, {"instruction", "output"}}};
  // Whoever names a field wants that one.
  if (options.field != RecordOptions().field) std::swap(all[0], all[1]);
  return all;
}

std::optional<Shape> shape_of(const Json& record, const RecordOptions& options) {
  const auto is_string = [&](const std::string& key) {
    return record.contains(key) && record[key].is_string();
  };
  const auto is_turns = [&](const std::string& key) {
    return is_string(key) || (record.contains(key) && record[key].is_array());
  };
  bool is_conversation = false;
  for (const auto& [shape, fields] : shapes(options)) {
    if (std::ranges::all_of(fields, is_string)) return shape;
    is_conversation |= shape != Shape::plain && std::ranges::all_of(fields, is_turns);
  }
  return is_conversation ? std::optional(Shape::conversation) : std::nullopt;
}

std::optional<Shape> shape_of_table(const std::vector<std::string>& fields,
                                    const RecordOptions& options) {
  Json record = Json::object();
  for (const std::string& field : fields) record[field] = "";
  return shape_of(record, options);
}

// A template shows keys in their order, so a conversation is parsed a second time.
Conversation conversation_of(const Record& record) {
  if (!record.json.empty()) return read_conversation(ordered_json(record.json));
  jinja::Dict fields;
  for (const auto& [key, value] : record.fields.items()) {
    fields.set(key, value.is_string() ? value.get<std::string>() : ordered_json(value.dump()));
  }
  for (const auto& [key, json] : record.nested) {
    if (valid_utf8_size(json) < json.size())
      refuse("\"{}\" is not UTF-8. Store it as strings.", key);
    parse_json(json, key);
    fields.set(key, ordered_json(json));
  }
  return read_conversation(jinja::Value(std::move(fields)));
}

std::string describe(const Json& record) {
  if (!record.is_object()) return fmt::format("is a bare {}", record.type_name());
  std::string keys;
  for (const auto& [key, value] : record.get_ref<const Json::object_t&>()) {
    keys += fmt::format("{}\"{}\" ({})", keys.empty() ? "" : ", ", key, value.type_name());
  }
  return keys.empty() ? "has no keys" : fmt::format("has {:.200}", keys);
}

}  // namespace

Document to_document(Record record, const std::string& file, const RecordOptions& options) {
  if (!record.json.empty()) {
    require_utf8(record.json, file, record.line);
    record.fields = parse_json(record.json, file, record.line, record.column);
  }
  const auto take = [&](const std::string& key) {
    return std::move(record.fields[key].get_ref<std::string&>());
  };
  const std::optional<Shape> shape = shape_of(record.fields, options);
  if (shape == Shape::plain) return {.text = take(options.field)};
  if (shape == Shape::pair) return {.prompt = take("prompt"), .text = take("completion")};
  if (shape == Shape::conversation) {
    try {
      return {.conversation = conversation_of(record)};
    } catch (const InputError& error) {
      refuse("{}: {}", place_of(record, file), error.what());
    }
  }
  refuse(R"({}: a record needs the string "{}", or the strings "prompt" and "completion". This )"
         R"(one {}. If its text has another key, name that as data.field. A conversation needs )"
         R"(the list "messages".)",
         place_of(record, file), options.field, describe(record.fields));
}

std::string place_of(const Record& record, const std::string& file) {
  std::string place = record.line > 0 ? fmt::format("{}:{}", file, record.line) : file;
  return record.number > 0 ? fmt::format("{}: record {}", place, record.number) : place;
}

std::optional<std::string> field_of_column(std::string_view name, const RecordOptions& options) {
  const std::string wanted = lower_case(trim(name));
  for (const ShapeFields& shape : shapes(options)) {
    for (const std::string& field : shape.fields) {
      if (lower_case(trim(field)) == wanted) return field;
    }
  }
  const auto* found = std::ranges::find(optional_fields, wanted);
  return found == optional_fields.end() ? std::nullopt : std::optional<std::string>(*found);
}

bool is_unused(const std::string& field, const std::vector<std::string>& fields, bool has_lists,
               const RecordOptions& options) {
  if (field == options.field || std::ranges::count(optional_fields, field) == 0) return false;
  const std::optional<Shape> shape = shape_of_table(fields, options);
  return shape != Shape::conversation && !(shape == Shape::pair && has_lists);
}

bool has_record_fields(const std::vector<std::string>& fields, const RecordOptions& options) {
  return shape_of_table(fields, options).has_value();
}

}  // namespace plait
