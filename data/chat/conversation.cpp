#include "data/chat/conversation.h"

#include <algorithm>
#include <map>

#include "core/error.h"
#include "data/json.h"
#include "data/tokenizer/utf8.h"
#include "data/words.h"

namespace plait {
namespace {

using jinja::Dict;
using jinja::Items;
using jinja::Kind;
using jinja::Value;

class ValueBuilder final : public JsonVisitor {
 public:
  Value result() const { return open_.front().front(); }

  void scalar(Json value) override {
    open_.back().push_back(value.is_string()    ? Value(std::move(value.get_ref<std::string&>()))
                           : value.is_null()    ? Value::none()
                           : value.is_boolean() ? Value(value.get<bool>())
                           : value.is_number_float() ? Value(value.get<double>())
                                                     : Value(value.get<Index>()));
  }

  void long_integer(const std::string& digits) override {
    open_.back().push_back(Value::long_integer(digits));
  }

  void open() override { open_.emplace_back(); }

  void close(bool is_object) override {
    Items parts = std::move(open_.back());
    open_.pop_back();
    Dict dict;
    for (std::size_t i = 0; is_object && i < parts.size(); i += 2) dict.set(parts[i], parts[i + 1]);
    open_.back().push_back(is_object ? Value(std::move(dict)) : Value(std::move(parts)));
  }

 private:
  std::vector<Items> open_ = std::vector<Items>(1);
};

bool is_absent(const Value& value) { return value.is(Kind::undefined) || value.is(Kind::none); }
bool is_turns(const Value& value) { return value.is(Kind::list) || value.is(Kind::string); }

// Tables, and some sets in JSON too, hold a list as a string.
Value unpacked(const Value& value, std::string_view key) {
  if (!value.is(Kind::string)) return value;
  if (trim(value.text()).empty()) return Value::none();
  parse_json(value.text(), fmt::format("the JSON in \"{}\"", key));
  return ordered_json(value.text());
}

// In JSON's words.
std::string describe(const Value& value) {
  return value.is(Kind::undefined) ? "missing"
         : value.is(Kind::none)    ? "null"
         : value.is(Kind::dict)    ? "an object"
                                   : value.describe();
}

Value require(Value value, Kind kind, std::string_view key) {
  if (value.is(kind)) return value;
  refuse("\"{}\" must be {}, but is {}.", key, kind == Kind::list ? "a list" : "a string",
         describe(value));
}

Value list_of_objects(const Value& value, std::string_view key) {
  Value list = require(unpacked(value, key), Kind::list, key);
  for (const Value& item : list.items()) {
    if (!item.is(Kind::dict)) refuse("\"{}\" must hold objects, but has {}.", key, describe(item));
  }
  return list;
}

Value object(std::initializer_list<Dict::Entry> entries) {
  Dict dict;
  for (const auto& [key, value] : entries) dict.set(key, value);
  return Value(std::move(dict));
}

Value from_share_gpt(const Value& turn) {
  static const std::map<std::string_view, std::string_view> roles = {
      {"human", "user"},          {"user", "user"},         {"gpt", "assistant"},
      {"assistant", "assistant"}, {"chatgpt", "assistant"}, {"bard", "assistant"},
      {"bing", "assistant"},      {"model", "assistant"},   {"system", "system"},
      {"tool", "tool"},           {"observation", "tool"},  {"function_response", "tool"}};
  const std::string speaker = lower_case(require(turn["from"], Kind::string, "from").text());
  const Value text = require(turn["value"], Kind::string, "value");
  if (speaker == "function_call") {
    const Value given = unpacked(text, "value");
    Items calls =
        list_of_objects(given.is(Kind::list) ? given : Value(Items{given}), "value").items();
    for (Value& call : calls) call = object({{"type", "function"}, {"function", call}});
    return object({{"role", "assistant"}, {"content", ""}, {"tool_calls", Value(calls)}});
  }
  const auto role = roles.find(speaker);
  if (role == roles.end()) {
    refuse(R"("from" is "{:.40}". Use human, gpt, system, function_call or observation.)", speaker);
  }
  return object({{"role", role->second}, {"content", text}});
}

// A template would write "Assistant" as it is, and that turn would silently not count.
void require_usual_spelling(const std::string& role) {
  const std::string plain = lower_case(trim(role));
  for (const std::string_view usual : {"system", "user", "assistant", "tool"}) {
    if (plain == usual && role != usual)
      refuse(R"("role" is "{:.40}". Write it as "{}".)", role, usual);
  }
}

// Transformers drops the keys that are null, and gives the reasoning under two names.
Value normalized(const Value& turn) {
  require_usual_spelling(require(turn["role"], Kind::string, "role").text());
  const Value content = turn["content"];
  const bool may_be_silent = turn["role"].text() == "assistant" &&
                             std::ranges::count_if(turn.dict().entries(), [](const auto& entry) {
                               return !is_absent(entry.second);
                             }) > 1;
  if (!is_turns(content) && !(is_absent(content) && may_be_silent) &&
      !(content.is(Kind::dict) && turn["role"].text() != "assistant" &&
        turn["role"].text() != "user")) {
    refuse(R"("content" must be a string or a list of parts, but is {}.)", describe(content));
  }
  Value reasoning;
  for (const char* key : {"reasoning_content", "thinking", "reasoning"}) {
    if (is_absent(reasoning)) reasoning = turn[key];
  }
  Dict message;
  if (!is_absent(reasoning)) message.set("thinking", reasoning);
  for (const auto& [key, given] : turn.dict().entries()) {
    const bool is_calls = key.text() == "tool_calls";
    const Value value = is_calls ? unpacked(given, key.text()) : given;
    if (!is_absent(value)) message.set(key, is_calls ? list_of_objects(value, key.text()) : value);
  }
  if (!is_absent(reasoning)) message.set("reasoning_content", reasoning);
  return Value(std::move(message));
}

void add_turns(const Value& record, std::string_view key, Conversation& conversation) {
  const Value turns = list_of_objects(record[key], key);
  for (const Value& turn : turns.items()) {
    try {
      const bool is_share_gpt = is_absent(turn["role"]) && !is_absent(turn["from"]);
      conversation.messages.push_back(is_share_gpt ? from_share_gpt(turn) : normalized(turn));
    } catch (const InputError& error) {
      refuse("turn {} of \"{}\": {}", &turn - turns.items().data() + 1, key, error.what());
    }
  }
}

// Empty if it is absent.
std::string optional_text(const Value& record, std::string_view key) {
  return is_absent(record[key]) ? "" : require(record[key], Kind::string, key).text();
}

void add_alpaca(const Value& record, Conversation& conversation) {
  const std::string instruction =
      require(record["instruction"], Kind::string, "instruction").text();
  const std::string input = optional_text(record, "input");
  conversation.add("user", input.empty() ? instruction : instruction + "\n\n" + input);
  conversation.add("assistant", require(record["output"], Kind::string, "output").text());
}

void add_pair(const Value& record, Conversation& conversation) {
  for (const auto& [key, role] : {std::pair{"prompt", "user"}, {"completion", "assistant"}}) {
    conversation.first_counted = conversation.messages.size();
    record[key].is(Kind::string) ? conversation.add(role, record[key].text())
                                 : add_turns(record, key, conversation);
  }
}

}  // namespace

void Conversation::add(std::string_view role, std::string_view content) {
  if (valid_utf8_size(role) < role.size() || valid_utf8_size(content) < content.size()) {
    refuse("The text is not UTF-8. Convert it to UTF-8.");
  }
  messages.push_back(object({{"role", role}, {"content", content}}));
}

const std::string& Conversation::role(std::size_t message) const {
  return messages[message].dict().find_text("role")->text();
}

bool Conversation::counts(std::size_t message) const {
  return message >= first_counted && role(message) == "assistant";
}

Conversation read_conversation(const Value& record) {
  Conversation conversation;
  if (is_turns(record["messages"])) {
    add_turns(record, "messages", conversation);
  } else if (is_turns(record["conversations"])) {
    add_turns(record, "conversations", conversation);
  } else if (is_turns(record["instruction"]) && is_turns(record["output"])) {
    add_alpaca(record, conversation);
  } else {
    add_pair(record, conversation);
  }
  Items& messages = conversation.messages;
  std::size_t first = 0;
  while (first < messages.size() && !conversation.counts(first)) ++first;
  if (first == messages.size()) {
    refuse(R"(the conversation has no turn of the role "assistant"{}, so nothing to learn.)",
           conversation.first_counted > 0 ? " in its completion" : "");
  }
  const std::string system = optional_text(record, "system");
  if (!system.empty() && conversation.role(0) != "system") {
    messages.insert(messages.begin(), object({{"role", "system"}, {"content", system}}));
    ++conversation.first_counted;
  }
  if (const Value tools = unpacked(record["tools"], "tools"); !is_absent(tools)) {
    conversation.tools = list_of_objects(tools, "tools");
  }
  return conversation;
}

Value ordered_json(std::string_view text) {
  ValueBuilder builder;
  visit_json(text, builder);
  return builder.result();
}

}  // namespace plait
