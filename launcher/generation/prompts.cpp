#include "launcher/generation/prompts.h"

#include <algorithm>
#include <utility>

#include "core/error.h"
#include "core/file.h"
#include "data/chat/spellings.h"
#include "data/chat/values.h"
#include "data/dataset/prompt_file.h"
#include "data/words.h"

namespace plait {
namespace {

TokenIds parse_ids(std::string_view list) {
  TokenIds ids;
  constexpr std::string_view separators = "[], \t\r\n";
  for (auto start = list.find_first_not_of(separators); start != std::string_view::npos;) {
    const std::size_t end = list.find_first_of(separators, start);
    const std::string_view word = list.substr(start, end - start);
    const Index id = parse_integer(word).value_or(-1);
    if (id < 0 || !std::in_range<TokenId>(id)) {
      refuse("--prompt-ids has '{:.40}', which is not a token id. Write them as 1,2,3.", word);
    }
    ids.push_back(static_cast<TokenId>(id));
    start = list.find_first_not_of(separators, end);
  }
  if (ids.empty()) refuse("--prompt-ids is empty. Write them as 1,2,3.");
  return ids;
}

void require_known_ids(const TokenIds& ids, std::string_view name, const Model& model) {
  if (const TokenId id = std::ranges::max(ids); id >= model.network.config.vocab) {
    refuse("{} has the token id {}, but the model's vocabulary has only {} ids.", name, id,
           model.network.config.vocab);
  }
}

}  // namespace

Prompt PromptMaker::of_ids(std::string_view list, const std::string& place) const {
  return continuing(parse_ids(list), place);
}

Prompt PromptMaker::of_text(const std::string& text, const std::string& place) {
  const Vocabulary& vocabulary = model_.vocabulary;
  Conversation conversation;
  TokenIds ids;
  at_place(place, [&] {
    if (options_.chat) {
      conversation.add("user", text);
    } else {
      ids = vocabulary.tokenizer->encode_prompt(text);
    }
  });
  if (options_.chat) return of_conversation(std::move(conversation), place);
  if (const auto first = vocabulary.first_token(); ids.empty() && first) ids = {*first};
  if (ids.empty()) refuse("{} is empty, and the model has no start token. Give some text.", place);
  return continuing(std::move(ids), place);
}

std::vector<Prompt> PromptMaker::of_file(const std::filesystem::path& path,
                                         const RecordOptions& records) {
  std::vector<Prompt> prompts;
  for_each_prompt(path, records, [&](Document document, const std::string& place) {
    prompts.push_back(document.conversation
                          ? of_conversation(std::move(*document.conversation), place)
                          : of_text(document.text, place));
  });
  if (prompts.empty()) refuse("{}: has no prompts.", path.string());
  return prompts;
}

std::vector<TokenId> PromptMaker::stop_tokens(bool is_chat) {
  if (options_.ignore_eos) return {};
  std::vector<TokenId> ids = model_.vocabulary.ends.stop_tokens;
  if (!is_chat) return ids;
  chat_template();
  if (end_of_turn_) ids.push_back(*end_of_turn_);
  return ids;
}

bool PromptMaker::ignores_tools() {
  if (is_absent(options_.opening.tools)) return false;
  Conversation with = options_.opening;
  with.add("user", "Hello");
  const Conversation without{.messages = with.messages};
  return chat_template().render(with, /*add_generation_prompt=*/true) ==
         chat_template().render(without, /*add_generation_prompt=*/true);
}

const ChatTemplate& PromptMaker::chat_template() {
  if (!template_) {
    template_ = model_.vocabulary.chat_template();
    end_of_turn_ = template_->end_of_turn(*model_.vocabulary.tokenizer);
  }
  return *template_;
}

Prompt PromptMaker::continuing(TokenIds ids, const std::string& place) const {
  require_known_ids(ids, place, model_);
  Prompt prompt{.ids = std::move(ids), .place = place, .max_new_tokens = default_new_tokens};
  if (!options_.ignore_eos) prompt.stop_tokens = model_.vocabulary.ends.stop_tokens;
  return prompt;
}

Prompt PromptMaker::of_conversation(Conversation conversation, const std::string& place) {
  const Conversation& opening = options_.opening;
  if (conversation.role(0) != "system") {
    conversation.messages.insert(conversation.messages.begin(), opening.messages.begin(),
                                 opening.messages.end());
  }
  if (is_absent(conversation.tools)) conversation.tools = opening.tools;
  return at_place(place, [&]() -> Prompt {
    return {.ids = prompt_of(conversation, chat_template(), model_),
            .place = place,
            .is_chat = true,
            .max_new_tokens = default_reply_tokens,
            .stop_tokens = stop_tokens(/*is_chat=*/true)};
  });
}

void limit_new_tokens(std::vector<Prompt>& prompts, std::optional<Index> wanted,
                      const Model& model) {
  const Index positions =
      model.network.max_sequence > 0 ? model.network.max_sequence : max_positions;
  const auto length = [](const Prompt& prompt) { return std::ssize(prompt.ids); };
  // The last new token is never fed back, and so needs no position.
  const auto room = [&](const Prompt& prompt) { return positions - length(prompt) + 1; };
  const Prompt& longest = *std::ranges::max_element(prompts, {}, length);
  if (const Index least = std::max<Index>(1, wanted.value_or(1)); least > room(longest)) {
    refuse("{}: its {} tokens and {} new ones exceed the model's {} positions. {}", longest.place,
           length(longest), least, positions,
           room(longest) > 0 ? fmt::format("Use --max-new-tokens {} or fewer.", room(longest))
                             : "Shorten it.");
  }
  for (Prompt& prompt : prompts)
    prompt.max_new_tokens = wanted.value_or(std::min(prompt.max_new_tokens, room(prompt)));
}

jinja::Value read_tools(const std::filesystem::path& path) {
  const std::string text = read_text(path, max_json_bytes);
  parse_json(text, path.string());
  return at_place(path.string(), [&] { return plain_tools(ordered_json(text)); });
}

TokenIds prompt_of(const Conversation& conversation, const ChatTemplate& chat_template,
                   const Model& model) {
  const TokenIds ids = model.vocabulary.tokenizer->encode(
      chat_template.render(conversation, /*add_generation_prompt=*/true));
  if (ids.empty()) refuse("The chat template turns this conversation into no text at all.");
  require_known_ids(ids, "The conversation", model);
  return ids;
}

}  // namespace plait
