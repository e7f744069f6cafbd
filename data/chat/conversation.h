#pragma once

#include <string_view>

#include "data/jinja/value.h"

namespace plait {

// As Transformers hands it to a chat template. A copy shares the messages, which never change.
struct Conversation {
  jinja::Items messages;  // dicts with a string "role", and no key that is null
  jinja::Value tools = jinja::Value::none();
  std::size_t first_counted = 0;  // Assistant turns before this message are part of a prompt.

  // Refuses a text that is not UTF-8.
  void add(std::string_view role, std::string_view content);

  const std::string& role(std::size_t message) const;
  // Whether the model is to learn that message.
  bool counts(std::size_t message) const;
};

// Reads a record of any conversational shape: "messages", ShareGPT's "conversations", Alpaca's
// "instruction" and "output", or "prompt" and "completion". A list may be a string that holds JSON.
// Faults are thrown without the record's place.
Conversation read_conversation(const jinja::Value& record);

// JSON with its keys in their order. `parse_json` must have accepted the text.
jinja::Value ordered_json(std::string_view text);

}  // namespace plait
