#pragma once

// To see where a template puts each message, a mark is added near the end of the message's content.

#include <map>
#include <string>
#include <string_view>

#include "data/chat/conversation.h"

namespace plait {

// It has only letters and digits, which no template escapes.
std::string mark_of(std::size_t message);

// The end of a content that stays behind its mark, because templates look at it: white space, and a
// closing tag such as </think>.
std::string_view after_mark(std::string_view content);

// Which blank contents are marked. A template that tests for one would write something else.
// Most test the system's, and that of a turn with tool calls, so those never are.
enum class Blanks { all, of_users_and_tools, none };

// Marks each content that is a string.
Conversation with_marks(Conversation conversation, Blanks blanks);

// A rendered text with its marks taken out.
struct MarkedText {
  explicit MarkedText(std::string_view rendered);

  std::string text;
  std::map<std::size_t, std::size_t>
      places;  // By a mark's number: where it last stood in the text.
  std::map<std::size_t, std::size_t> first_places;
};

}  // namespace plait
