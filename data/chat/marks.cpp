#include "data/chat/marks.h"

#include <charconv>

#include "data/chat/values.h"
#include "data/jinja/text.h"

namespace plait {
namespace {

using jinja::nowhere;

constexpr std::string_view mark_start = "zq7plaitmark";
constexpr char mark_end = 'z';

bool marks_blank(const jinja::Value& message, Blanks blanks) {
  const jinja::Value role = message["role"];
  if (role.text() == "assistant") return blanks == Blanks::all && !message["tool_calls"].is_true();
  return role.text() != "system" && blanks != Blanks::none;
}

}  // namespace

std::string mark_of(std::size_t message) {
  return std::string(mark_start) + std::to_string(message) + mark_end;
}

std::string_view after_mark(std::string_view content) {
  std::string_view before = jinja::strip_right(content);
  if (before.ends_with('>')) before = jinja::strip_right(before.substr(0, before.rfind('<')));
  return content.substr(before.size());
}

Conversation with_marks(Conversation conversation, Blanks blanks) {
  for (std::size_t i = 0; i < conversation.messages.size(); ++i) {
    const jinja::Value content = conversation.messages[i]["content"];
    if (!content.is(jinja::Kind::string)) continue;
    std::string text = content.text();
    const std::size_t place = text.size() - after_mark(text).size();
    if (place == 0 && !marks_blank(conversation.messages[i], blanks)) continue;
    conversation.messages[i] =
        with_member(conversation.messages[i], "content", text.insert(place, mark_of(i)));
  }
  return conversation;
}

MarkedText::MarkedText(std::string_view rendered) {
  for (std::size_t place = 0; (place = jinja::find(rendered, mark_start)) != nowhere;) {
    text += rendered.substr(0, place);
    rendered.remove_prefix(place + mark_start.size());
    std::size_t message = 0;
    const char* end = std::from_chars(rendered.begin(), rendered.end(), message).ptr;
    if (end == rendered.end() || *end != mark_end) continue;
    places[message] = text.size();
    first_places.emplace(message, text.size());
    rendered.remove_prefix(end + 1 - rendered.begin());
  }
  text += rendered;
}

}  // namespace plait
