#pragma once

// Finds the assistant's turns in a rendered conversation.
//
// Rendering longer and longer prefixes would take quadratic time, and go wrong where a template
// changes earlier turns: Qwen3's drops their reasoning, and Mistral's moves the system prompt. So
// each turn is found from the marks near it. It starts where the text that follows the previous
// message's mark, up to the end of the generation prompt, ends. It ends as it would if it stood
// alone. Both texts are checked against the whole, and a turn that does not fit them is refused.

#include <functional>
#include <string>
#include <vector>

#include "data/chat/conversation.h"

namespace plait {

using RenderChat = std::function<std::string(const Conversation&, bool add_generation_prompt)>;

// How a template writes a plain turn of the assistant. The examples are ChatML's.
struct TurnFormat {
  Conversation opening;      // what must come before it
  std::string prompt;        // "<|im_start|>assistant\n"
  std::string header;        // as much of the prompt as a finished turn has
  std::string ending;        // "<|im_end|>": after the content, to the end of `closing`
  std::string closing;       // "<|im_end|>", or empty if no tag or end-of-text ends a turn
  std::string inner_ending;  // instead of `ending`, when another turn follows
  std::string trailer;       // "\n": after the last turn's ending
};

// Learns it from small conversations that have these tools.
TurnFormat probe_turn_format(const RenderChat& render, const jinja::Value& tools,
                             std::string_view end_of_text);

// The bytes of each turn that counts, in order. `text` is the rendered conversation.
std::vector<Range> find_turns(const Conversation& conversation, std::string_view text,
                              const TurnFormat& format, const RenderChat& render);

}  // namespace plait
