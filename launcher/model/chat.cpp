#include "launcher/model/chat.h"

#include "core/error.h"

namespace plait {

std::shared_ptr<const ChatTemplate> chat_template_of(const Config& config, const Model& model) {
  if (auto found = ChatTemplate::load(model.tokenizer_folder, config.data.chat_template))
    return found;
  refuse(
      "a conversation needs a chat template, and the tokenizer has none. Use a chat model, whose "
      "name often ends in Instruct, or name a Jinja file as data.chat_template.");
}

}  // namespace plait
