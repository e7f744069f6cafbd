#include "data/chat/spellings.h"

#include <algorithm>
#include <map>

#include "core/error.h"
#include "data/chat/values.h"
#include "data/jinja/print.h"
#include "data/words.h"

namespace plait {
namespace {

using jinja::Dict;
using jinja::Items;
using jinja::Kind;
using jinja::Value;

// A key that says whether a turn counts, and its value for one that does not. OpenAI has the first,
// ms-swift the second, Axolotl the next two, and torchtune the last.
constexpr std::pair<std::string_view, int> context_marks[] = {
    {"weight", 0}, {"loss", 0}, {"train", 0}, {"training", 0}, {"masked", 1}};

// An Arrow struct has every member that any row has, so data that has been through Arrow has nulls
// for the others. JSON inside a string is never padded.
Value without_padding(const Value& value) {
  if (value.is(Kind::list)) {
    Items items = value.items();
    for (Value& item : items) item = without_padding(item);
    return Value(std::move(items));
  }
  if (!value.is(Kind::dict)) return value;
  Dict members;
  for (const auto& [key, member] : value.dict().entries()) {
    if (!is_absent(member)) members.set(key, without_padding(member));
  }
  return Value(std::move(members));
}

Value member_of(const Value& value, std::string_view key) {
  return value.is(Kind::dict) ? value[key] : Value();
}

bool is_required(const Value& argument, const Value& name, const Value& tools) {
  if (is_absent(tools)) return false;
  return std::ranges::any_of(tools.items(), [&](const Value& tool) {
    const Value required = member_of(member_of(tool["function"], "parameters"), "required");
    return equal(member_of(tool["function"], "name"), name) && required.is(Kind::list) &&
           std::ranges::any_of(required.items(),
                               [&](const Value& key) { return equal(key, argument); });
  });
}

// A null for an argument that the tool requires is meant, and is no padding.
Value plain_arguments(const Value& function, const Value& tools) {
  const Value given =
      is_absent(function["arguments"]) ? function["parameters"] : function["arguments"];
  Value arguments = unpacked(given, "arguments");
  if (is_absent(arguments)) return object({});
  if (given.is(Kind::string) || !arguments.is(Kind::dict)) return arguments;
  Dict plain;
  for (const auto& [key, value] : arguments.dict().entries()) {
    if (!is_absent(value) || is_required(key, function["name"], tools))
      plain.set(key, without_padding(value));
  }
  return Value(std::move(plain));
}

// From {"name": ...} to {"type": "function", "function": {"name": ...}}.
Value wrapped(const Value& item) {
  if (!is_absent(item["function"])) {
    return is_absent(item["type"]) ? with_member(item, "type", "function") : item;
  }
  if (is_absent(item["name"])) return item;
  return object({{"type", "function"}, {"function", with_member(item, "type", {})}});
}

Value plain_call(const Value& given, const Value& tools) {
  Value call = wrapped(given);
  Value function = require(unpacked(call["function"], "function"), Kind::dict, "function");
  require(function["name"], Kind::string, "name");
  // Templates look for the id beside the function.
  if (is_absent(call["id"]) && !is_absent(function["id"])) {
    call = object({{"id", function["id"]}, {"type", "function"}});
  }
  const Value arguments = plain_arguments(function, tools);
  for (const char* key : {"id", "parameters"}) function = with_member(function, key, {});
  return with_member(without_padding(call), "function",
                     with_member(without_padding(function), "arguments", arguments));
}

std::string text_of_part(const Value& part) {
  if (part.is(Kind::string)) return part.text();
  if (!part.is(Kind::dict)) refuse(R"("content" has {} among its parts.)", describe_json(part));
  const std::string type = is_absent(part["type"]) ? "text" : jinja::to_string(part["type"]).text();
  if (type != "text" && type != "input_text" && type != "output_text") {
    refuse(R"("content" has a part of the type "{:.40}", but Plait trains on text alone. Remove )"
           "the part, or the record.",
           type);
  }
  const bool is_under_content = is_absent(part["text"]) && !is_absent(part["content"]);
  return require(part[is_under_content ? "content" : "text"], Kind::string, "text").text();
}

// A tool's result may be any JSON, and so a list of other things than parts.
Value plain_content(const Value& message) {
  Value content = message["content"];
  if (is_absent(content)) return "";
  if (!content.is(Kind::list)) return content;
  const auto is_part = [](const Value& item) {
    const Value type = member_of(item, "type");
    return type.is(Kind::string) &&
           (type.text().ends_with("text") || type.text().starts_with("image"));
  };
  if (message["role"].text() == "tool" && std::ranges::none_of(content.items(), is_part))
    return content;
  std::string text;
  for (const Value& part : content.items()) text += text_of_part(part);
  return text;
}

}  // namespace

std::optional<std::string_view> usual_role(std::string_view name) {
  static const std::map<std::string_view, std::string_view> roles = {
      {"system", "system"},
      {"user", "user"},
      {"human", "user"},
      {"assistant", "assistant"},
      {"gpt", "assistant"},
      {"chatgpt", "assistant"},
      {"bard", "assistant"},
      {"bing", "assistant"},
      {"model", "assistant"},
      {"bot", "assistant"},
      {"ai", "assistant"},
      {"function_call", "function_call"},
      {"tool_call", "function_call"},
      {"tool_calls", "function_call"},
      {"tool", "tool"},
      {"observation", "tool"},
      {"function", "tool"},
      {"function_response", "tool"},
      {"function_result", "tool"},
      {"tool_response", "tool"},
      {"tool_result", "tool"},
      {"ipython", "tool"}};
  std::string word = lower_case(trim(name));
  std::ranges::replace(word, '-', '_');
  const auto role = roles.find(word);
  return role == roles.end() ? std::nullopt : std::optional(role->second);
}

Value as_assistants_calls(const Value& turn) {
  const Value given = unpacked(turn["content"], "the call");
  Items calls =
      list_of_objects(given.is(Kind::list) ? given : Value(Items{given}), "the call").items();
  for (Value& call : calls) {
    if (is_absent(call["function"])) call = object({{"type", "function"}, {"function", call}});
  }
  const Value silent = with_member(with_member(turn, "role", "assistant"), "content", "");
  return with_member(silent, "tool_calls", Value(std::move(calls)));
}

bool is_marked_as_context(const Value& turn) {
  return std::ranges::any_of(context_marks, [&](const auto& mark) {
    const Value value = turn[mark.first];
    if (is_absent(value)) return false;
    if (!value.is_number() || (value.real() != 0 && value.real() != 1)) {
      refuse(R"("{}" is {:.40}, but a turn counts wholly or not at all. Use 0 or 1.)", mark.first,
             jinja::to_json(value));
    }
    return value.real() == mark.second;
  });
}

Value plain_message(const Value& message, const Value& tools) {
  Items calls = is_absent(message["tool_calls"]) ? Items() : message["tool_calls"].items();
  // OpenAI's earlier format has one call to a turn.
  if (const Value call = unpacked(message["function_call"], "function_call"); !is_absent(call)) {
    calls.push_back(require(call, Kind::dict, "function_call"));
  }
  for (Value& call : calls) call = plain_call(call, tools);
  Value plain = with_member(message, "content", plain_content(message));
  plain = with_member(plain, "tool_calls", calls.empty() ? Value() : Value(std::move(calls)));
  plain = with_member(plain, "function_call", {});
  for (const auto& [key, value] : context_marks) plain = with_member(plain, key, {});
  return plain;
}

Value plain_tools(const Value& tools) {
  const Value given = unpacked(tools, "tools");
  if (is_absent(given)) return Value::none();
  Items plain;
  const Value list = require(given, Kind::list, "tools");
  for (const Value& item : list.items()) {
    const Value tool = require(unpacked(item, "tools"), Kind::dict, "a tool");
    const bool may_be_padded = !tools.is(Kind::string) && !item.is(Kind::string);
    plain.push_back(wrapped(may_be_padded ? without_padding(tool) : tool));
  }
  return plain.empty() ? Value::none() : Value(std::move(plain));
}

}  // namespace plait
