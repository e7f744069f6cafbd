#pragma once

// From what a user asks to token ids. Each function refuses an id that the model lacks.

#include <string>
#include <vector>

#include "data/chat/chat_template.h"
#include "launcher/model/model.h"
#include "parallel/runtime/generator.h"

namespace plait {

// The `id_lists`, each written as "1,2,3", and then the `texts`.
std::vector<TokenIds> plain_prompts(const std::vector<std::string>& texts,
                                    const std::vector<std::string>& id_lists, const Model& model);

// The ids of a conversation, up to where the assistant's next turn begins.
TokenIds prompt_of(const Conversation& conversation, const ChatTemplate& chat_template,
                   const Model& model);

}  // namespace plait
