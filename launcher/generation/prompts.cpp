#include "launcher/generation/prompts.h"

#include <algorithm>
#include <utility>

#include "core/error.h"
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

std::vector<TokenIds> plain_prompts(const std::vector<std::string>& texts,
                                    const std::vector<std::string>& id_lists, const Model& model) {
  std::vector<TokenIds> prompts(id_lists.size());
  std::ranges::transform(id_lists, prompts.begin(), parse_ids);
  for (const std::string& text : texts) {
    TokenIds& ids = prompts.emplace_back(model.vocabulary.tokenizer->encode_prompt(text));
    // An empty prompt stands for the start of a document.
    if (ids.empty() && model.vocabulary.tokens.start) ids = {*model.vocabulary.tokens.start};
    if (ids.empty() && !model.vocabulary.ends.stop_tokens.empty())
      ids = {model.vocabulary.ends.stop_tokens.front()};
    if (ids.empty() && model.vocabulary.ends.document_end)
      ids = {*model.vocabulary.ends.document_end};
    if (ids.empty()) refuse("--prompt is empty, and the model has no start token. Give some text.");
  }
  for (std::size_t number = 0; number < prompts.size(); ++number) {
    require_known_ids(prompts[number], fmt::format("Prompt {}", number + 1), model);
  }
  return prompts;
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
