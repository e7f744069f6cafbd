// For compare_chat_templates.py. It reads JSON records from its input, one to a line, and writes a
// line of JSON for each.
// Usage: apply_chat_template TOKENIZER_FOLDER [TEMPLATE]

#include <chrono>
#include <iostream>

#include "core/error.h"
#include "data/chat/chat_template.h"
#include "data/dataset/record.h"
#include "data/tokenizer/load.h"

namespace plait {
namespace {

Json answer(const std::string& line, const ChatTemplate& chat, const Tokenizer& tokenizer) {
  Json result = Json::object();
  try {
    const Document document = to_document({.json = line}, "input", {});
    if (!document.conversation) refuse("is no conversation.");
    result["text"] = chat.render(*document.conversation, false);
    result["prompted"] = chat.render(*document.conversation, true);
    const auto start = std::chrono::steady_clock::now();
    const ChatTokens tokens = chat.encode(*document.conversation, tokenizer);
    result["seconds"] =
        std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
    result["ids"] = tokens.ids;
    result["counted"] = tokens.counted;
    if (const auto end = chat.end_of_turn(tokenizer)) result["end_of_turn"] = *end;
  } catch (const InputError& error) {
    result["refusal"] = error.what();
  }
  return result;
}

void run(const char* folder, const std::optional<std::filesystem::path>& file) {
  const auto chat = ChatTemplate::load(folder, file);
  if (!chat) refuse("{}: has no chat template.", folder);
  const auto tokenizer = load_tokenizer(folder);
  for (std::string line; std::getline(std::cin, line);) {
    std::cout << answer(line, *chat, *tokenizer).dump(-1, ' ', true, Json::error_handler_t::replace)
              << '\n';
  }
}

}  // namespace
}  // namespace plait

int main(int count, char** arguments) try {
  if (count < 2) plait::refuse("Usage: apply_chat_template TOKENIZER_FOLDER [TEMPLATE]");
  plait::run(arguments[1], count > 2 ? std::optional(arguments[2]) : std::nullopt);
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 2;
}
