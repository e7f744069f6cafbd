#pragma once

// Trainers and servers write the same conversation in many ways. These functions give the one
// spelling that Transformers documents, so that equal conversations get equal tokens.

#include <optional>
#include <string_view>

#include "data/jinja/value.h"

namespace plait {

// The keys under which a turn may have its reasoning, with the one that wins first.
constexpr std::string_view reasoning_keys[] = {"reasoning_content", "thinking", "reasoning"};

// "system", "user", "assistant" or "tool" for any usual name of that role, and "function_call" for
// a turn whose text is a tool call in JSON.
std::optional<std::string_view> usual_role(std::string_view name);

// The assistant's message that such a turn stands for.
jinja::Value as_assistants_calls(const jinja::Value& turn);

// Whether a turn is marked as context, as by "weight": 0. Refuses a weight other than 0 and 1.
bool is_marked_as_context(const jinja::Value& turn);

// A message with its text as a string, and its calls wrapped and with objects for arguments. It has
// no empty list of calls, no padding, and no mark of whether it counts. `tools` are plain.
jinja::Value plain_message(const jinja::Value& message, const jinja::Value& tools);

// A list of wrapped tools without padding, or null if there are none.
jinja::Value plain_tools(const jinja::Value& tools);

}  // namespace plait
