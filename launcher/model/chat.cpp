#include "launcher/model/chat.h"

#include "core/error.h"

namespace plait {
namespace {

// What the run knows of its special tokens, whether or not the tokenizer's files name them.
TemplateTokens known_tokens(const Model& model) {
  const Tokenizer& tokenizer = *model.tokenizer;
  if (tokenizer.traits().is_bytes) return tokens_of_bytes();
  TemplateTokens tokens;
  for (const auto& [name, id] : {std::pair{"bos_token", tokenizer.traits().start_token},
                                 {"eos_token", model.document_end}}) {
    if (id) tokens[name] = tokenizer.spelling(*id, /*is_first=*/false).value_or("");
  }
  return tokens;
}

}  // namespace

std::shared_ptr<const ChatTemplate> chat_template_of(const Config& config, const Model& model) {
  const TemplateOptions options{.variables = config.data.template_variables,
                                .tokens = known_tokens(model)};
  if (auto found = ChatTemplate::load(model.tokenizer_folder, config.data.chat_template, options))
    return found;
  refuse(
      "a conversation needs a chat template, and the tokenizer has none. Use a chat model, whose "
      "name often ends in Instruct, or name a Jinja file as data.chat_template.");
}

}  // namespace plait
