#include "launcher/generation/chat.h"

#include <algorithm>
#include <chrono>
#include <future>
#include <iostream>

#include <unistd.h>

#include "core/error.h"
#include "data/json.h"
#include "data/words.h"
#include "launcher/generation/prompts.h"
#include "parallel/ranks/tree.h"

namespace plait {
namespace {

// Turns are short, and each run of the prefill costs its whole length.
constexpr Index prefill_tokens = 64;

DecodingShape shape_for(Index capacity) {
  return {.prefill_tokens = static_cast<int>(std::min(prefill_tokens, capacity)),
          .capacity = static_cast<int>(capacity)};
}

// Collective. The next line of the first rank's standard input, or none at its end. Waiting for it
// is no hang.
std::optional<std::string> read_user_line(World& world) {
  using namespace std::chrono_literals;
  // With its end, so that only the end of the input is empty.
  const auto read_line = [] {
    std::string line;
    return std::getline(std::cin, line) ? line + '\n' : "";
  };
  std::future<std::string> reading;
  if (world.rank() == 0) reading = std::async(std::launch::async, read_line);
  const auto has_arrived = [&] {
    return world.rank() == 0 && reading.wait_for(200ms) == std::future_status::ready;
  };
  while (!broadcast(world.group(), has_arrived())) world.group().make_progress();
  std::string line = first_text(world.group(), world.rank() == 0 ? reading.get() : "");
  if (line.empty()) return std::nullopt;
  line.resize(line.size() - (line.ends_with("\r\n") ? 2 : 1));
  return line;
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
  // A template may rewrite earlier turns, so the KV cache holds only as far as the tokens agree.
  const Index agreed = std::ranges::mismatch(cached_, prompt).in1 - cached_.begin();
  Generator& generator = decoder_.generator();
  Reply reply{.prompt_tokens = std::ssize(prompt),
              .cached_tokens = generator.read_prompts({&prompt, 1}, agreed)};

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

void converse(Chat& chat, bool as_json, World& world) {
  const auto show = [&](const std::string& text) {
    if (world.rank() != 0) return;
    fmt::print("{}", text);
    std::fflush(stdout);
  };
  const auto next_line = [&] {
    if (isatty(STDIN_FILENO) != 0 && !as_json) show("> ");
    return read_user_line(world);
  };
  while (const std::optional<std::string> line = next_line()) {
    if (trim(*line).empty()) continue;
    const Reply reply =
        chat.answer(*line, [&](const std::string& piece) { show(as_json ? "" : piece); });
    const Json json = {{"ids", reply.ids},
                       {"text", reply.text},
                       {"prompt_tokens", reply.prompt_tokens},
                       {"cached_tokens", reply.cached_tokens}};
    show((as_json ? json.dump() : "") + '\n');
  }
}

}  // namespace plait
