#pragma once

#include <functional>
#include <memory>
#include <string>

#include "launcher/generation/decoder.h"
#include "launcher/model/model.h"

namespace plait {

struct ChatOptions {
  Conversation opening;  // Such as a system prompt.
  Index capacity = 0;    // The most tokens of the whole conversation.
  Index max_new_tokens = 1;
  Sampling sampling;
  std::vector<TokenId> stop_tokens;
};

struct Reply {
  TokenIds ids;
  std::string text;  // Without the token that ends it.
  Index prompt_tokens = 0;
  Index cached_tokens = 0;  // Those of the prompt that did not have to be read again.
};

// One conversation, which all ranks follow alike. Every call is collective.
class Chat {
 public:
  Chat(const Inference& inference, const Model& model, ChatOptions options);

  // Shows `listener` the reply's text as it grows. Refuses once the conversation is full.
  Reply answer(const std::string& message, const std::function<void(const std::string&)>& listener);

 private:
  const Model& model_;
  std::shared_ptr<const ChatTemplate> template_;
  ChatOptions options_;
  LoadedDecoder decoder_;
  Conversation conversation_;
  TokenIds cached_;
  Index turns_ = 0;
};

// Collective. Takes each line of standard input as a turn of the user's, and prints the replies.
void converse(Chat& chat, bool as_json, World& world);

}  // namespace plait
