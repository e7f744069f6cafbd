#include "data/dataset/record.h"

#include <algorithm>
#include <array>
#include <set>

#include <fmt/ranges.h>

#include "core/error.h"
#include "core/mapped.h"
#include "data/chat/values.h"
#include "data/dataset/text_reader.h"
#include "data/tokenizer/utf8.h"
#include "data/words.h"

namespace plait {
namespace {

enum class Kind { plain, pair, conversation };

struct Shape {
  Kind kind;
  std::vector<std::string> parts;
  std::vector<std::string> optional_parts = {};

  std::vector<std::string> all_parts() const {
    std::vector<std::string> all = parts;
    all.insert(all.end(), optional_parts.begin(), optional_parts.end());
    return all;
  }
};

// The key that has a part in the user's records. Empty if another part has taken its name.
std::string key_of(const std::string& part, const RecordOptions& options) {
  if (options.columns.contains(part)) return options.columns.at(part);
  const std::string& key = part == "text" ? options.field : part;
  const bool is_taken =
      std::ranges::any_of(options.columns, [&](const auto& named) { return named.second == key; });
  return is_taken ? "" : key;
}

bool is_named(const std::string& part, const RecordOptions& options) {
  return options.columns.contains(part) || (part == "text" && options.field != part);
}

bool is_named(const Shape& shape, const RecordOptions& options) {
  return std::ranges::any_of(shape.parts,
                             [&](const std::string& part) { return is_named(part, options); });
}

const Json& part_of(const Json& record, const std::string& part, const RecordOptions& options) {
  static const Json absent;
  const std::string key = key_of(part, options);
  const auto found = record.find(key);
  return key.empty() || found == record.end() ? absent : *found;
}

// What generation takes beyond the shapes of training: records that lack their answers.
std::vector<Shape> unanswered_shapes() {
  return {{Kind::pair, {"prompt"}, {"history", "system", "tools", "chat_template_kwargs"}},
          {Kind::conversation,
           {"instruction"},
           {"input", "history", "system", "tools", "chat_template_kwargs"}}};
}

// In the order in which they are tried. Whoever names a part wants the shape that has it.
std::vector<Shape> shapes(const RecordOptions& options) {
  if (!options.key_sets.empty()) {
    return mapped(options.key_sets, [](const auto& keys) { return Shape{Kind::pair, keys}; });
  }
  if (options.reads_prompts) {
    std::vector<Shape> all = unanswered_shapes();
    RecordOptions of_training = options;
    of_training.reads_prompts = false;
    for (const bool has_preferences : {true, false}) {
      of_training.has_preferences = has_preferences;
      for (Shape& shape : shapes(of_training)) all.push_back(std::move(shape));
    }
    return all;
  }
  if (options.has_preferences) {
    return {{Kind::pair,
             {"chosen", "rejected"},
             {"prompt", "history", "system", "tools", "chat_template_kwargs", "question",
              "instruction"}}};
  }
  std::vector<Shape> all = {{Kind::pair, {"prompt", "completion"}, {"history"}},
                            {Kind::plain, {"text"}},
                            {Kind::conversation, {"messages"}},
                            {Kind::conversation, {"conversations"}},
                            {Kind::conversation, {"instruction", "output"}, {"input", "history"}}};
  std::ranges::stable_partition(all, [&](const Shape& shape) { return is_named(shape, options); });
  for (Shape& shape : all) {
    // A named field may hold a list of messages.
    if (shape.kind == Kind::plain && !is_named("text", options)) continue;
    shape.optional_parts.insert(shape.optional_parts.end(),
                                {"system", "tools", "chat_template_kwargs"});
  }
  return all;
}

// The first shape whose parts are strings, or else the first with lists among them. A record that
// has only some of the parts that `data.columns` names is not taken for another shape.
std::optional<Shape> shape_of(const Json& record, const RecordOptions& options) {
  std::optional<Shape> with_lists;
  for (Shape& shape : shapes(options)) {
    Index strings = 0;
    Index lists = 0;
    bool is_meant = false;
    for (const std::string& part : shape.parts) {
      const Json& value = part_of(record, part, options);
      strings += value.is_string() ? 1 : 0;
      lists += value.is_array() ? 1 : 0;
      is_meant |= options.columns.contains(part) && record.contains(key_of(part, options));
    }
    if (strings == std::ssize(shape.parts)) return std::move(shape);
    const bool may_be_list = shape.kind != Kind::plain || is_named("text", options);
    if (!with_lists && may_be_list && strings + lists == std::ssize(shape.parts)) {
      with_lists = std::move(shape);
      if (with_lists->kind == Kind::plain) break;
    }
    if (is_meant) break;
  }
  if (with_lists) with_lists->kind = Kind::conversation;
  return with_lists;
}

// Beside a pair of strings, such a part makes a conversation.
bool has_turns_beside(const Json& record, const RecordOptions& options) {
  return std::ranges::any_of(std::array{"system", "history", "tools"}, [&](const char* part) {
    const Json& value = part_of(record, part, options);
    if (!value.is_string()) return !value.empty();
    const std::string_view text = trim(value.get_ref<const std::string&>());
    return !text.empty() && text != "[]";
  });
}

// A template shows keys in their order, so a conversation is parsed a second time.
jinja::Value conversation_parts(const Record& record, const Shape& shape,
                                const RecordOptions& options) {
  const jinja::Value fields =
      ordered_json(record.json.empty() ? record.fields.dump() : record.json);
  // Among several shapes of conversation that nobody has named, the reader takes the fullest.
  std::vector<std::string> wanted(std::begin(record_parts), std::end(record_parts));
  std::erase(wanted, "text");
  if (shape.kind == Kind::pair || is_named(shape, options)) wanted = shape.all_parts();
  jinja::Dict parts;
  for (const std::string& part : wanted) {
    const std::string key = key_of(part, options);
    // `data.field` may name a list of messages.
    if (!key.empty()) parts.set(part == "text" ? "messages" : part, fields[key]);
  }
  return jinja::Value(std::move(parts));
}

using Ordered = nlohmann::ordered_json;

// Removes the common start of both texts, and returns it. It ends between characters, and leaves a
// last space to the answers, whose tokens start with it.
std::string take_common_text(std::string& a, std::string& b) {
  const std::size_t same = std::ranges::mismatch(a, b).in1 - a.begin();
  std::string common = a.substr(0, valid_utf8_size(std::string_view(a).substr(0, same)));
  if (common.ends_with(' ')) common.pop_back();
  a.erase(0, common.size());
  b.erase(0, common.size());
  return common;
}

bool ends_prompt(const Ordered& message, const Ordered& prompt) {
  if (prompt.is_array()) return !prompt.empty() && message == prompt.back();
  // Whichever key holds a message's text.
  return message.is_object() && std::count(message.begin(), message.end(), prompt) > 0;
}

bool is_empty(const Ordered& answer) {
  if (answer.is_string()) return answer.get_ref<const std::string&>().empty();
  return std::ranges::all_of(answer, [](const Ordered& message) {
    return message.is_object() && message.value("content", Ordered()) == "" &&
           message.value("tool_calls", Ordered()).empty();
  });
}

// Leaves in `chosen` and `rejected` only the two answers. Where `prompt` is null, or both repeat
// it, it becomes their common start. All are strings or lists of messages.
void separate_prompt(Ordered& prompt, Ordered& chosen, Ordered& rejected) {
  if (chosen.is_array() && rejected.is_array()) {
    const auto [end, other_end] =
        std::mismatch(chosen.begin(), chosen.end(), rejected.begin(), rejected.end());
    const auto ends_it = [&](const Ordered& message) { return ends_prompt(message, prompt); };
    if (prompt.is_null() || std::any_of(chosen.begin(), end, ends_it)) {
      prompt = Ordered::array_t(chosen.begin(), end);
      chosen.erase(chosen.begin(), end);
      rejected.erase(rejected.begin(), other_end);
    }
  } else if (chosen.is_string() != rejected.is_string()) {
    refuse(R"("chosen" and "rejected" must both be strings, or both be lists of messages.)");
  } else if (prompt.is_null()) {
    prompt = take_common_text(chosen.get_ref<std::string&>(), rejected.get_ref<std::string&>());
  }
}

// Other trainers take a pair's prompt from such a key. Without it the answers would follow nothing.
void refuse_lost_prompt(const Ordered& parts, const char* key) {
  if (!parts["prompt"].is_null() || !parts[key].is_string()) return;
  const std::string quoted = parts[key].dump();
  if (parts["chosen"].dump().find(quoted.substr(1, quoted.size() - 2)) != std::string::npos) return;
  refuse(
      R"(it has "{0}", but no "prompt". If that is the prompt, set 'data.columns={{prompt: {0}}}'.)",
      key);
}

// A pair's parts, under Plait's own names.
Ordered pair_parts(const Record& pair, const RecordOptions& options) {
  const Ordered fields =
      Ordered::parse(pair.json.empty() ? pair.fields.dump() : with_null_for_non_finite(pair.json));
  Ordered parts = Ordered::object();
  for (const std::string& part : shapes(options)[0].all_parts()) {
    parts[part] = fields.value(key_of(part, options), Ordered());
  }
  for (const char* key : {"question", "instruction"}) {
    refuse_lost_prompt(parts, key);
    parts.erase(key);
  }
  return parts;
}

// The pair as two records of a prompt and a completion.
std::vector<Document> split_pair(const Record& pair, const std::string& file,
                                 const RecordOptions& options) {
  Ordered parts;
  at_place(place_of(pair, file), [&] {
    parts = pair_parts(pair, options);
    Ordered& chosen = parts["chosen"];
    Ordered& rejected = parts["rejected"];
    if (chosen == rejected) refuse(R"("chosen" and "rejected" are the same, so nothing to learn.)");
    const bool has_prompt = !parts["prompt"].is_null();
    separate_prompt(parts["prompt"], chosen, rejected);
    if (!has_prompt && (parts["prompt"].empty() || parts["prompt"] == "")) {
      refuse(
          R"(it has no "prompt", and its answers have no common start. Name the prompt's key with 'data.columns={{prompt: KEY}}'.)");
    }
    if (is_empty(chosen) || is_empty(rejected)) {
      refuse(R"(the answer in "{}" is empty.)", is_empty(chosen) ? "chosen" : "rejected");
    }
  });
  std::vector<Document> documents;
  for (const char* answer : {"chosen", "rejected"}) {
    parts["completion"] = Ordered(parts[answer]);
    const Record record{.json = parts.dump(), .line = pair.line, .number = pair.number};
    documents.push_back(to_document(record, file, {}));
  }
  return documents;
}

// The same record with only its prompt. The answers decide whether that is a conversation.
Document prompt_of_pair(const Record& pair, const RecordOptions& options) {
  Ordered parts = pair_parts(pair, options);
  separate_prompt(parts["prompt"], parts["chosen"], parts["rejected"]);
  if (parts["prompt"].is_string() && parts["chosen"].is_string() &&
      !has_turns_beside(pair.fields, options)) {
    return {.text = parts["prompt"].get<std::string>()};
  }
  return {.conversation = read_unanswered(ordered_json(parts.dump()))};
}

// None if the record has no shape. A prompt wins over a text that nobody has named.
std::optional<Shape> prompt_shape_of(const Json& record, const RecordOptions& of_training) {
  std::optional<Shape> shape = shape_of(record, of_training);
  if (shape && (shape->kind != Kind::plain || is_named(*shape, of_training))) return shape;
  for (Shape& other : unanswered_shapes()) {
    const Json& prompt = part_of(record, other.parts[0], of_training);
    if (prompt.is_array()) other.kind = Kind::conversation;
    if (prompt.is_string() || prompt.is_array()) return std::move(other);
  }
  return shape;
}

}  // namespace

std::string describe_record(const Json& fields) {
  if (!fields.is_object()) return fmt::format("is a bare {}", fields.type_name());
  std::string keys;
  for (const auto& [key, value] : fields.get_ref<const Json::object_t&>()) {
    keys += fmt::format("{}\"{}\" ({})", keys.empty() ? "" : ", ", key, value.type_name());
  }
  return keys.empty() ? "has no keys" : fmt::format("has {:.200}", keys);
}

void parse_record(Record& record, const std::string& file) {
  if (record.json.empty() || !record.fields.is_null()) return;
  require_utf8(record.json, file, record.line);
  record.fields = record.line > 0 ? parse_json(record.json, file, record.line, record.column)
                                  : parse_json(record.json, place_of(record, file));
}

Document to_document(Record record, const std::string& file, const RecordOptions& options) {
  parse_record(record, file);
  const std::optional<Shape> shape = shape_of(record.fields, options);
  if (!shape) {
    refuse("{}: the record {}. {}", place_of(record, file), describe_record(record.fields),
           how_to_make_a_record(options));
  }
  const auto take = [&](const std::string& part) {
    return std::move(record.fields[key_of(part, options)].get_ref<std::string&>());
  };
  if (shape->kind == Kind::plain) return {.text = take("text")};
  if (shape->kind == Kind::pair && !has_turns_beside(record.fields, options)) {
    return {.prompt = take("prompt"), .text = take("completion")};
  }
  return at_place(place_of(record, file), [&]() -> Document {
    return {.conversation = read_conversation(conversation_parts(record, *shape, options))};
  });
}

std::vector<Document> to_documents(Record record, const std::string& file,
                                   const RecordOptions& options) {
  parse_record(record, file);
  if (options.has_preferences && is_record(record.fields, options)) {
    return split_pair(record, file, options);
  }
  std::vector<Document> documents;
  documents.push_back(to_document(std::move(record), file, options));
  return documents;
}

Document to_prompt(Record record, const std::string& file, const RecordOptions& options) {
  parse_record(record, file);
  RecordOptions of_training = options;
  of_training.reads_prompts = of_training.has_preferences = false;
  const std::optional<Shape> shape = prompt_shape_of(record.fields, of_training);
  RecordOptions of_pairs = of_training;
  of_pairs.has_preferences = true;
  return at_place(place_of(record, file), [&]() -> Document {
    const bool is_meant = shape && shape->parts[0] != "prompt" && is_named(*shape, options);
    if (!is_meant && is_record(record.fields, of_pairs)) return prompt_of_pair(record, of_pairs);
    if (!shape) {
      refuse("the record {}. {}", describe_record(record.fields), how_to_make_a_record(options));
    }
    if (shape->kind == Kind::plain ||
        (shape->kind == Kind::pair && !has_turns_beside(record.fields, options))) {
      return {.text = part_of(record.fields, shape->parts[0], options).get<std::string>()};
    }
    return {.conversation = read_unanswered(conversation_parts(record, *shape, of_training))};
  });
}

bool is_record(const Json& fields, const RecordOptions& options) {
  return shape_of(fields, options).has_value();
}

std::string place_of(const Record& record, const std::string& file) {
  std::string place = record.line > 0 ? fmt::format("{}:{}", file, record.line) : file;
  return record.number > 0 ? fmt::format("{}: record {}", place, record.number) : place;
}

std::vector<Column> record_columns(const std::vector<std::string>& names,
                                   const RecordOptions& options) {
  const std::set<std::string_view> exact(names.begin(), names.end());
  std::vector<Column> columns;
  Json row = Json::object();
  std::set<std::string> parts;
  for (const Shape& shape : shapes(options)) {
    for (const std::string& part : shape.all_parts()) parts.insert(part);
  }
  // A column serves one part, and the parts that the user has named choose first.
  std::vector<std::string> in_order(parts.begin(), parts.end());
  std::ranges::stable_partition(in_order,
                                [&](const std::string& part) { return is_named(part, options); });
  for (const std::string& part : in_order) {
    const std::string key = key_of(part, options);
    for (std::size_t index = 0; index < names.size() && !key.empty() && !row.contains(key);
         ++index) {
      if (std::ranges::count(columns, index, &Column::index) > 0) continue;
      if (names[index] == key ||
          (!exact.contains(key) && lower_case(trim(names[index])) == lower_case(trim(key)))) {
        columns.push_back({index, key});
      }
    }
    if (!columns.empty() && columns.back().field == key) row[key] = "";
  }
  if (!is_record(row, options)) return {};
  // Rows may differ in their shape, by their nulls, so every shape that the table has is kept.
  std::set<std::string> needed;
  for (const Shape& other : shapes(options)) {
    const auto is_there = [&](const std::string& part) {
      return row.contains(key_of(part, options));
    };
    if (!std::ranges::all_of(other.parts, is_there)) continue;
    for (const std::string& part : other.all_parts()) needed.insert(key_of(part, options));
  }
  std::erase_if(columns, [&](const Column& column) { return !needed.contains(column.field); });
  std::ranges::sort(columns, {}, &Column::index);
  return columns;
}

std::string how_to_make_a_record(const RecordOptions& options) {
  const auto key = [&](const std::string& part) {
    const std::string name = key_of(part, options);
    return name.empty() ? part : name;
  };
  if (!options.key_sets.empty()) {
    return fmt::format("It needs the keys {}.", fmt::join(options.key_sets, " or "));
  }
  if (options.reads_prompts) {
    return fmt::format(
        R"(A prompt needs "{}" or "{}", or a conversation in the list "{}". Name another key as in )"
        "'data.columns={{prompt: question}}'.",
        key("prompt"), key("text"), key("messages"));
  }
  if (options.has_preferences) {
    return fmt::format(
        R"(This objective needs preference pairs: "{}" and "{}", and perhaps "{}", as strings or )"
        "lists of messages. Name other keys as in 'data.columns={{chosen: good, rejected: bad}}'.",
        key("chosen"), key("rejected"), key("prompt"));
  }
  return fmt::format(
      R"(A record needs the string "{}", the strings "{}" and "{}", or a conversation in the list )"
      R"("{}". Name a text's key as data.field, or others as in 'data.columns={{prompt: question, )"
      "completion: answer}}'.",
      key("text"), key("prompt"), key("completion"), key("messages"));
}

}  // namespace plait
