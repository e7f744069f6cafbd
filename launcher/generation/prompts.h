#pragma once

// From what a user asks to token ids. Each function refuses an id that the model lacks.

#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "data/chat/chat_template.h"
#include "data/dataset/data_format.h"
#include "launcher/generation/batches.h"
#include "launcher/model/model.h"

namespace plait {

constexpr Index default_new_tokens = 64;
constexpr Index default_reply_tokens = 1024;
constexpr Index max_positions = Index{1} << 24;

struct PromptOptions {
  bool chat = false;  // A text is a user's turn, and is not continued.
  // A system prompt and tools, for the conversations that have none of their own.
  Conversation opening = {};
  bool ignore_eos = false;
};

// Makes prompts with their stop tokens, and the default numbers of new tokens.
class PromptMaker {
 public:
  PromptMaker(const Model& model, PromptOptions options)
      : model_(model), options_(std::move(options)) {}

  // `list` is written as "1,2,3".
  Prompt of_ids(std::string_view list, const std::string& place) const;
  Prompt of_text(const std::string& text, const std::string& place);
  // One for each record, or each line of a text.
  std::vector<Prompt> of_file(const std::filesystem::path& path, const RecordOptions& records);

  std::vector<TokenId> stop_tokens(bool is_chat);
  // Whether there are tools in the options, and the chat template makes no use of them.
  bool ignores_tools();

 private:
  const ChatTemplate& chat_template();
  Prompt continuing(TokenIds ids, const std::string& place) const;
  Prompt of_conversation(Conversation conversation, const std::string& place);

  const Model& model_;
  PromptOptions options_;
  std::shared_ptr<const ChatTemplate> template_;  // Read once a conversation needs it.
  std::optional<TokenId> end_of_turn_;
};

// Gives each prompt `wanted` new tokens, or else as many of its default as the model has positions
// for. Refuses a prompt that does not fit.
void limit_new_tokens(std::vector<Prompt>& prompts, std::optional<Index> wanted,
                      const Model& model);

// A JSON file's list of tools, as Conversation::tools.
jinja::Value read_tools(const std::filesystem::path& path);

// The ids of a conversation, up to where the assistant's next turn begins.
TokenIds prompt_of(const Conversation& conversation, const ChatTemplate& chat_template,
                   const Model& model);

}  // namespace plait
