#pragma once

// A template silently leaves out what it does not know, such as tool calls or reasoning. To see
// that, each part of the conversation gets a mark of its own, and the rendered text is searched for
// the marks.

#include <span>
#include <string_view>

#include "data/chat/turns.h"

namespace plait {

// Refuses a conversation if `text`, its rendering, lacks a text, a call or the last turn's
// reasoning, or has one that should be learned outside `turns`, which `find_turns` gave. Templates
// leave out earlier reasoning on purpose.
void require_arrival(const Conversation& conversation, std::string_view text,
                     std::span<const Range> turns, const RenderChat& render);

}  // namespace plait
