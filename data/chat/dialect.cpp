#include "data/chat/dialect.h"

#include "core/error.h"
#include "data/chat/values.h"
#include "data/jinja/print.h"

namespace plait {
namespace {

using jinja::Items;
using jinja::Kind;
using jinja::Value;

Value with_json_arguments(const Value& call) {
  const Value arguments = call["function"]["arguments"];
  return with_member(call, "function",
                     with_member(call["function"], "arguments", jinja::to_json(arguments)));
}

// None if the template objects to it, with and without a system prompt.
std::optional<std::string> try_render(const RenderChat& render, const Dialect& dialect,
                                      const Value& answer, const Value& tools) {
  for (const bool has_system : {false, true}) {
    Conversation small{.tools = tools};
    if (has_system) small.add("system", "Help");
    small.add("user", "Hello");
    small.messages.push_back(answer);
    try {
      return render(dialect.spell(small), /*add_generation_prompt=*/false);
    } catch (const InputError&) {
      continue;
    }
  }
  return std::nullopt;
}

// Python writes an object's strings in single quotes, which no tool could parse.
bool shows(const std::optional<std::string>& text, std::string_view word) {
  return text && text->find(word) != std::string::npos &&
         text->find(fmt::format("'{}'}}", word)) == std::string::npos;
}

}  // namespace

Conversation Dialect::spell(Conversation plain) const {
  if (needs_tools && is_absent(plain.tools)) plain.tools = Value(Items());
  for (Value& message : plain.messages) {
    const Value content = message["content"];
    const bool has_calls = message["tool_calls"].is_true();
    if (has_calls && !content.is_true() && beside_calls != NoText::empty) {
      message =
          with_member(message, "content", beside_calls == NoText::null ? Value::none() : Value());
    } else if (needs_parts && content.is(Kind::string)) {
      message = with_member(message, "content",
                            Value(Items{object({{"type", "text"}, {"text", content}})}));
    }
    if (has_calls && needs_json_arguments) {
      Items calls = message["tool_calls"].items();
      for (Value& call : calls) call = with_json_arguments(call);
      message = with_member(message, "tool_calls", Value(std::move(calls)));
    }
  }
  return plain;
}

Dialect probe_dialect(const RenderChat& render) {
  Dialect dialect;
  const Value answer = object({{"role", "assistant"}, {"content", "zq7text"}});
  const auto shows_text = [&](const Dialect& tried, const Value& tools) {
    return shows(try_render(render, tried, answer, tools), "zq7text");
  };
  const Value tools = stand_in_tools();
  dialect.needs_parts = !shows_text({}, Value::none()) && !shows_text({}, tools) &&
                        shows_text({.needs_parts = true}, tools);
  dialect.needs_tools = !shows_text(dialect, Value::none()) && shows_text(dialect, Value(Items()));

  const Value calling = ordered_json(R"({"role": "assistant", "content": "", "tool_calls": [
      {"id": "call00001", "type": "function",
       "function": {"name": "look_up", "arguments": {"word": "zq7argument"}}}]})");
  using enum Dialect::NoText;
  for (const bool as_json : {false, true}) {
    for (const Dialect::NoText no_text : {empty, null, missing}) {
      Dialect tried = dialect;
      tried.needs_json_arguments = as_json;
      tried.beside_calls = no_text;
      const std::optional<std::string> text = try_render(render, tried, calling, tools);
      // A template that quotes the string has not asked for one.
      const bool is_quoted = shows(text, R"('{"word")") || shows(text, R"(\"word\")");
      if (shows(text, "zq7argument") && !(as_json && is_quoted)) return tried;
    }
  }
  return dialect;
}

Value stand_in_tools() {
  return ordered_json(R"([{"type": "function", "function": {
      "name": "look_up", "description": "Looks a word up.", "parameters": {
        "type": "object", "required": ["word"],
        "properties": {"word": {"type": "string", "description": "The word."}}}}}])");
}

}  // namespace plait
