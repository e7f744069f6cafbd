// A chat template and a record. The text is UTF-8, and the ids are those of that text.

#include "data/chat/chat_template.h"
#include "data/dataset/record.h"
#include "data/jinja/budget.h"
#include "data/tokenizer/utf8.h"
#include "tests/fuzz/fuzz.h"

namespace plait::testing {
namespace {

void apply(std::string_view input, const ScratchFolder& folder) {
  const auto [source, record] = two_parts(input);
  Conversation conversation;
  conversation.add("user", "a");
  conversation.add("assistant", "b");
  if (!record.empty()) {
    conversation =
        to_document({.json = std::string(record)}, "a", {}).conversation.value_or(conversation);
  }
  // With the real limits, endless loops would take all the fuzzer's time.
  const jinja::Budget budget(/*steps=*/300'000, /*bytes=*/16 << 20);
  const auto chat = ChatTemplate::load({}, folder.write("a.jinja", source));
  const std::string text = chat->render(conversation, false);
  if (valid_utf8_size(text) < text.size()) fail("the text is not UTF-8");
  const auto bytes = byte_tokenizer();
  chat->end_of_turn(*bytes);
  const ChatTokens tokens = chat->encode(conversation, *bytes);
  if (tokens.ids != bytes->encode(text) || tokens.counted.size() != text.size()) fail("other ids");
}

}  // namespace
}  // namespace plait::testing

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  return plait::testing::fuzz(data, size, plait::testing::apply);
}
