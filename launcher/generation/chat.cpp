#include "launcher/generation/chat.h"

#include <algorithm>

#include "core/error.h"
#include "launcher/generation/prompts.h"

namespace plait {
namespace {

// Turns are short, and each run of the prefill costs its whole length.
constexpr Index prefill_tokens = 64;

DecodingShape shape_for(Index capacity) {
  return {.prefill_tokens = static_cast<int>(std::min(prefill_tokens, capacity)),
          .capacity = static_cast<int>(capacity)};
}

}  // namespace

Chat::Chat(const Inference& inference, const Model& model, ChatOptions options)
    : model_(model),
      template_(model.vocabulary.chat_template()),
      options_(std::move(options)),
      decoder_(inference, shape_for(options_.capacity), options_.sampling,
               "Use more tensor ranks, or set data.seq_len to a shorter conversation."),
      conversation_(options_.opening) {}

Reply Chat::answer(const std::string& message,
                   const std::function<void(const std::string&)>& listener) {
  conversation_.add("user", message);
  const TokenIds prompt = prompt_of(conversation_, *template_, model_);
  // The last new token is never fed back, and so needs no position.
  const Index room = options_.capacity - std::ssize(prompt) + 1;
  if (room < 1) {
    refuse("The conversation has grown to {} tokens, and there is room for {}. Start another{}.",
           prompt.size(), options_.capacity,
           options_.capacity == model_.network.max_sequence ? "" : ", or raise data.seq_len");
  }
  // A template may rewrite earlier turns, so the cache holds only as far as the tokens agree.
  Reply reply{.prompt_tokens = std::ssize(prompt),
              .cached_tokens = std::ranges::mismatch(cached_, prompt).in1 - cached_.begin()};
  Generator& generator = decoder_.generator();
  generator.read_prompts({&prompt, 1}, reply.cached_tokens);

  StreamDecoder text(*model_.vocabulary.tokenizer, /*continues_prompt=*/true);
  const auto add = [&](const std::string& piece) {
    reply.text += piece;
    listener(piece);
  };
  while (std::ssize(reply.ids) < std::min(room, options_.max_new_tokens)) {
    generator.predict(turns_, std::ssize(reply.ids));
    const TokenId id = generator.drawn(0);
    reply.ids.push_back(id);
    if (std::ranges::count(options_.stop_tokens, id) > 0) break;
    generator.append(0, id);
    add(text.push(id));
  }
  add(text.finish());

  cached_ = prompt;
  cached_.insert(cached_.end(), reply.ids.begin(), reply.ids.end() - 1);
  conversation_.add("assistant", reply.text);
  ++turns_;
  return reply;
}

}  // namespace plait
