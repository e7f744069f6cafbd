#pragma once

#include <memory>

#include "data/chat/chat_template.h"
#include "launcher/model/model.h"

namespace plait {

// `data.chat_template`, or else the tokenizer's. If there is none, the refusal says how to give
// one.
std::shared_ptr<const ChatTemplate> chat_template_of(const Config& config, const Model& model);

}  // namespace plait
