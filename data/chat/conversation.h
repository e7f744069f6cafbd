#pragma once

#include <string_view>
#include <vector>

#include "data/jinja/value.h"

namespace plait {

// As Transformers hands it to a chat template. A copy shares the messages, which never change.
struct Conversation {
  jinja::Items messages;  // dicts with a string "role", and no key that is null
  jinja::Value tools = jinja::Value::none();
  jinja::Dict variables = {};  // The record's own, for the template.
  // By message: it is only context, whatever its role. Messages past the end are not.
  std::vector<bool> is_context = {};

  // Refuses a text that is not UTF-8.
  void add(std::string_view role, std::string_view content);

  const std::string& role(std::size_t message) const;
  // Whether the model is to learn that message.
  bool counts(std::size_t message) const;
};

// Reads a record of any conversational shape: "messages", ShareGPT's "conversations", Alpaca's
// "instruction" and "output", or "prompt" and "completion". A list may be a string that holds JSON.
// It is brought to one spelling. Faults are thrown without the record's place.
Conversation read_conversation(const jinja::Value& record);
// The same for generation: the record needs no answer, and the assistant's last turn is dropped.
Conversation read_unanswered(const jinja::Value& record);

}  // namespace plait
