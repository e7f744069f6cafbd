#pragma once

// Templates disagree on how a conversation is spelled. One finds a tool call by a content of null,
// where another would print "None". So each is tried on a small conversation, and is then given
// every conversation in the spelling that it showed correctly.

#include "data/chat/conversation.h"
#include "data/chat/turns.h"

namespace plait {

struct Dialect {
  enum class NoText { empty, null, missing };

  bool needs_tools = false;             // Without any, it is given an empty list.
  bool needs_parts = false;             // A text is a list of one part.
  bool needs_json_arguments = false;    // A call's arguments are a string.
  NoText beside_calls = NoText::empty;  // The content of a turn that has only calls.

  // The same conversation, from the plain spelling to this one.
  Conversation spell(Conversation plain) const;
};

// `render` takes a conversation as it is.
Dialect probe_dialect(const RenderChat& render);

// A list of one tool, for a template that insists on some.
jinja::Value stand_in_tools();

}  // namespace plait
