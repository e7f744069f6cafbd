#include "data/chat/arrival.h"

#include <set>
#include <utility>

#include "core/error.h"
#include "data/chat/marks.h"
#include "data/chat/spellings.h"
#include "data/chat/values.h"
#include "data/jinja/print.h"
#include "data/jinja/text.h"

namespace plait {
namespace {

using jinja::Dict;
using jinja::Items;
using jinja::Kind;
using jinja::Value;

// A content may have its reasoning in front, up to this tag.
constexpr std::string_view end_of_reasoning = "</think>";

bool is_blank(std::string_view text) { return jinja::strip_left(text).empty(); }

// Marks the parts of one conversation, and lists them by their marks' numbers.
class PartMarker {
 public:
  struct Part {
    std::size_t message;
    std::string name;              // As in "the template leaves out the NAME of turn 2".
    bool is_told_by_next = false;  // The name of a call that has arguments.
  };

  const std::vector<Part>& parts() const { return parts_; }

  Value mark_message(const Value& given, std::size_t index, bool keeps_reasoning) {
    message_ = index;
    Value message = with_member(given, "content", mark_content(given, keeps_reasoning));
    if (keeps_reasoning) {
      const Value reasoning = mark(given[reasoning_keys[0]], "reasoning");
      for (const std::string_view key : reasoning_keys) {
        if (!is_absent(given[key])) message = with_member(message, key, reasoning);
      }
    }
    if (is_absent(given["tool_calls"])) return message;
    Items calls = given["tool_calls"].items();
    for (Value& call : calls) call = with_member(call, "function", mark_function(call["function"]));
    return with_member(message, "tool_calls", Value(std::move(calls)));
  }

 private:
  std::string next_mark(std::string name) {
    parts_.push_back({message_, std::move(name)});
    return mark_of(parts_.size() - 1);
  }

  std::string mark_text(std::string text, const std::string& name) {
    if (is_blank(text)) return text;
    return text.insert(text.size() - after_mark(text).size(), next_mark(name));
  }

  // Marks the strings in a value. An object that has none gets the mark in its first key.
  Value mark(const Value& value, const std::string& name) {
    if (value.is(Kind::string)) return mark_text(value.text(), name);
    if (value.is(Kind::list)) {
      Items items = value.items();
      for (Value& item : items) item = mark(item, name);
      return Value(std::move(items));
    }
    if (!value.is(Kind::dict)) return value;
    const std::size_t before = parts_.size();
    std::vector<Dict::Entry> entries = value.dict().entries();
    for (auto& [key, member] : entries) member = mark(member, name);
    if (!entries.empty() && parts_.size() == before)
      entries[0].first = mark(entries[0].first, name);
    Dict marked;
    for (const auto& [key, member] : entries) marked.set(key, member);
    return Value(std::move(marked));
  }

  Value mark_content(const Value& message, bool keeps_reasoning) {
    const Value content = message["content"];
    if (!content.is(Kind::string) || message["role"].text() != "assistant")
      return mark(content, "text");
    const std::string& text = content.text();
    const std::size_t end = text.rfind(end_of_reasoning);
    if (end == std::string::npos) return mark_text(text, "text");
    std::string reasoning = text.substr(0, end);
    const bool is_empty = jinja::strip_left(jinja::strip_right(reasoning)) == "<think>";
    if (keeps_reasoning && !is_empty) reasoning = mark_text(reasoning, "reasoning");
    return reasoning.append(end_of_reasoning) +
           mark_text(text.substr(end + end_of_reasoning.size()), "text");
  }

  Value mark_function(const Value& function) {
    const std::string call = fmt::format("tool call \"{:.80}\"", function["name"].text());
    const Value named = with_member(function, "name", function["name"].text() + next_mark(call));
    const std::size_t before = parts_.size();
    const Value arguments = mark(function["arguments"], "arguments of the " + call);
    if (parts_.size() > before) parts_[before - 1].is_told_by_next = true;
    return with_member(named, "arguments", arguments);
  }

  std::vector<Part> parts_;
  std::size_t message_ = 0;
};

// A template for a single tool need not write its name.
bool names_one_tool(const Conversation& conversation) {
  std::set<std::string> names;
  const auto add_names = [&](const Value& list) {
    if (is_absent(list)) return;
    for (const Value& item : list.items())
      names.insert(jinja::to_string(item["function"]["name"]).text());
  };
  add_names(conversation.tools);
  for (const Value& message : conversation.messages) add_names(message["tool_calls"]);
  return names.size() == 1;
}

}  // namespace

void require_arrival(const Conversation& conversation, std::string_view text,
                     std::span<const Range> turns, const RenderChat& render) {
  const std::size_t count = conversation.messages.size();
  std::vector<const Range*> counted(count);
  // The last assistant's turn, unless a user's turn follows it. Only its reasoning must be shown.
  std::size_t last_reply = count;
  for (std::size_t i = 0, turn = 0; i < count; ++i) {
    if (conversation.counts(i)) counted[i] = &turns[turn++];
    if (conversation.role(i) == "assistant") last_reply = i;
    if (conversation.role(i) == "user") last_reply = count;
  }
  PartMarker marker;
  Conversation marked = conversation;
  for (std::size_t i = 0; i < count; ++i) {
    marked.messages[i] =
        marker.mark_message(marked.messages[i], i, i == last_reply && counted[i] != nullptr);
  }
  const MarkedText shown(render(marked, /*add_generation_prompt=*/false));
  // The marks' places are those in `text` only if they changed nothing else, such as a sorted
  // order.
  const bool has_places = shown.text == text;
  for (std::size_t number = 0; number < marker.parts().size(); ++number) {
    const auto& [message, name, is_told_by_next] = marker.parts()[number];
    const bool is_shown = shown.places.contains(number);
    if (!is_shown && is_told_by_next && shown.places.contains(number + 1) &&
        names_one_tool(conversation))
      continue;
    const Range* turn = has_places ? counted[message] : nullptr;
    // A template may repeat a call's name above its result, as gpt-oss's and Gemma 4's do.
    const auto is_in_turn = [&](const std::map<std::size_t, std::size_t>& places) {
      return turn == nullptr || (std::cmp_less_equal(turn->begin, places.at(number)) &&
                                 std::cmp_less_equal(places.at(number), turn->end));
    };
    if (is_shown && (is_in_turn(shown.first_places) || is_in_turn(shown.places))) continue;
    refuse(
        "the chat template {} the {} of turn {} ({}){}. Give a template that shows it as "
        "data.chat_template, or take it out of the record.",
        is_shown ? "puts" : "leaves out", name, message + 1, conversation.role(message),
        is_shown ? " outside that turn, where it would not be learned" : "");
  }
}

}  // namespace plait
