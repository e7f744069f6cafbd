#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "data/chat/conversation.h"
#include "data/chat/template_files.h"
#include "data/tokenizer/tokenizer.h"

namespace plait {

struct ChatTokens {
  std::vector<TokenId> ids;
  std::vector<bool> counted;  // for each id: whether any of its text is in an assistant's turn
};

struct TemplateOptions {
  std::string variables = "{}";  // A JSON object. A conversation's own variables win.
  TemplateTokens tokens = {};    // For those that the folder does not name.
};

// Turns a conversation into text and ids, as Transformers' apply_chat_template does. Threads may
// share one. Faults name the template's file and line, or the turn, but not the record.
class ChatTemplate {
 public:
  // The folder gives the template, and variables such as eos_token. It is empty for the `bytes`
  // tokenizer. `file` wins over the folder's template. Null if there is no template at all.
  static std::shared_ptr<const ChatTemplate> load(const std::filesystem::path& tokenizer_folder,
                                                  const std::optional<std::filesystem::path>& file,
                                                  const TemplateOptions& options = {});

  // Changes with anything that could change the rendered text.
  std::uint64_t fingerprint() const { return fingerprint_; }

  std::string render(const Conversation& conversation, bool add_generation_prompt) const;

  // Nothing is added to the rendered text's ids. An assistant's turn counts from after the
  // generation prompt, up to and including the token that ends it. Refuses a conversation
  // of which the template leaves something out.
  ChatTokens encode(const Conversation& conversation, const Tokenizer& tokenizer) const;

  // The token that ends an assistant's last turn, which generation must stop at. None if the
  // template has no such token.
  std::optional<TokenId> end_of_turn(const Tokenizer& tokenizer) const;

 private:
  class Variant;

  ChatTemplate() = default;
  const Variant& variant_for(const Conversation& conversation) const;

  std::shared_ptr<const Variant> usual_;
  std::shared_ptr<const Variant> with_tools_;  // Some folders have a second template for tools.
  std::uint64_t fingerprint_ = 0;
};

}  // namespace plait
