#include <algorithm>

#include "core/file.h"
#include "data/chat/chat_template.h"
#include "data/chat/turns.h"
#include "data/chat/values.h"
#include "data/dataset/containers.h"
#include "data/dataset/record.h"
#include "data/jinja/print.h"
#include "data/tokenizer/load.h"
#include "data/words.h"
#include "tests/support/errors.h"
#include "tests/support/program.h"
#include "tests/support/scratch_folder.h"

namespace plait::testing {
namespace {

namespace fs = std::filesystem;
using ::testing::ElementsAre;

fs::path fixture(const std::string& name) {
  return source_path("tests/data/fixtures/chat/" + name);
}

Conversation read_record(const std::string& json) {
  return to_document({.json = json, .line = 7}, "a.jsonl", {}).conversation.value();
}

Conversation turns(std::initializer_list<std::pair<const char*, const char*>> messages) {
  Conversation conversation;
  for (const auto& [role, content] : messages) conversation.add(role, content);
  return conversation;
}

// The messages, and then the tools, as Python prints them.
std::string shown(const Conversation& conversation) {
  return jinja::to_string(jinja::Value(conversation.messages)).text() + " " +
         jinja::to_string(conversation.tools).text();
}

constexpr const char* question_and_answer =
    "[{'role': 'user', 'content': 'q'}, {'role': 'assistant', 'content': 'a'}] None";

TEST(Conversations, EveryShapeGivesTheSameMessages) {
  for (
      const char* json : {
          R"({"messages": [{"role": "user", "content": "q", "name": null}, {"role": "assistant", "content": "a"}], "tools": null, "score": NaN})",
          R"({"conversations": [{"from": "Human", "value": "q"}, {"from": "gpt", "value": "a"}], "system": "", "tools": ""})",
          R"({"instruction": "q", "input": "", "output": "a"})",
          R"({"prompt": [{"role": "user", "content": "q"}], "completion": [{"role": "assistant", "content": "a"}]})",
          R"({"prompt": "q", "completion": [{"role": "assistant", "content": "a"}]})",
      }) {
    EXPECT_EQ(shown(read_record(json)), question_and_answer) << json;
  }
}

TEST(Conversations, AlpacasInputFollowsABlankLine) {
  EXPECT_EQ(
      shown(read_record(R"({"system": "s", "instruction": "q", "input": "i", "output": "a"})")),
      R"([{'role': 'system', 'content': 's'}, {'role': 'user', 'content': 'q\n\ni'}, )"
      "{'role': 'assistant', 'content': 'a'}] None");
}

TEST(Conversations, ShareGptHasToolsAndCallsAsStrings) {
  EXPECT_EQ(
      shown(read_record(R"({"tools": "[{\"z\": 1, \"a\": 2}]", "conversations": [
                {"from": "function_call", "value": "{\"name\": \"f\"}"}, {"from": "observation", "value": "o"}]})")),
      "[{'role': 'assistant', 'content': '', 'tool_calls': [{'type': 'function', 'function': "
      "{'name': 'f', 'arguments': {}}}]}, {'role': 'tool', 'content': 'o'}] [{'z': 1, 'a': 2}]");
}

TEST(Conversations, ABadOneIsRefusedWithItsPlaceAndCause) {
  for (const auto& [json, cause] : {
           std::pair{R"({"messages": []})", R"(no turn of the role "assistant")"},
           {R"({"prompt": [{"role": "assistant", "content": ""}], "completion": []})",
            "in its completion"},
           {R"({"messages": ["a"]})", "must hold objects"},
           {R"({"messages": "[{"})", R"(the JSON in "messages")"},
           {R"({"messages": [{"content": "a"}]})",
            R"(turn 1 of "messages": "role" must be a string, but is missing)"},
           {R"({"messages": [{"role": "user", "content": 1}]})", "but is an integer"},
           {R"({"messages": [{"role": "assistant", "content": null}]})", "but is null"},
           {R"({"messages": [{"role": "assistant", "tool_calls": 1}]})",
            R"("tool_calls" must be a list)"},
           {R"({"conversations": [{"from": "gpt", "value": ""}, {"from": "bob", "value": ""}]})",
            R"(turn 2 of "conversations": "from" is "bob")"},
           {R"({"instruction": "q", "input": 1, "output": "a"})", R"("input" must be a string)"},
           {R"({"instruction": "q", "output": "a", "tools": {}})", R"("tools" must be a list)"},
       }) {
    EXPECT_THAT([&] { read_record(json); }, refuses("a.jsonl:7: ", cause));
  }
  EXPECT_THAT([&] { read_record(R"({"messages": [{"role": "Assistant ", "content": "a"}]})"); },
              refuses("turn 1", R"(Write it as "assistant")"));
}

Document first_row(const std::string& table) {
  const ScratchFolder folder;
  const fs::path path = folder.write("a.csv", table);
  const auto rows = open_table_records(path, find_table_dialect(path, {}).value(), {}, 4096);
  return to_document(rows->next().value(), "a.csv", {});
}

TEST(Conversations, ComeFromATablesCells) {
  EXPECT_EQ(
      shown(first_row("Instruction,Input,Output\nq,i,a").conversation.value()),
      R"([{'role': 'user', 'content': 'q\n\ni'}, {'role': 'assistant', 'content': 'a'}] None)");
  EXPECT_EQ(shown(first_row("messages,tools\n"
                            R"("[{""role"": ""assistant"", ""content"": ""a""}]",[{}])")
                      .conversation.value()),
            "[{'role': 'assistant', 'content': 'a'}] [{}]");
}

TEST(Conversations, OtherTablesIgnoreTheirColumns) {
  EXPECT_EQ(first_row("text,input,input,tools\na,\xff").text, "a");
  EXPECT_EQ(first_row("prompt,completion,input\na,b").text, "b");
}

TEST(Conversations, ParquetKeepsNumbersAndTheOrderOfKeys) {
  const auto rows = open_parquet_records(fixture("../messages.parquet"), {});
  const auto next = [&] { return to_document(rows->next().value(), "a.parquet", {}); };
  EXPECT_EQ(shown(next().conversation.value()),
            "[{'role': 'user', 'content': 'a'}, {'role': 'assistant', 'tool_calls': [{'type': "
            "'function', 'function': {'name': 'f', "
            "'arguments': {'z': 1, 'a': 0.5, 'on': True}}}, {'type': 'function', 'function': "
            "{'name': 'g', 'arguments': {'text': "
            R"('é"\n'}}}], 'content': ''}] [{'z': 1, 'a': 2}])");
  EXPECT_THAT(next, refuses("a.parquet: record 2: ", "no turn"));
  const auto maps = open_parquet_records(fixture("../maps.parquet"), {});
  EXPECT_EQ(shown(to_document(maps->next().value(), "", {}).conversation.value()),
            question_and_answer);
}

TEST(Conversations, ParquetKeepsDatesAndNumbersAsTheyWereWritten) {
  const auto rows = open_parquet_records(fixture("../types.parquet"), {});
  const Conversation first = to_document(rows->next().value(), "", {}).conversation.value();
  EXPECT_EQ(
      jinja::to_json(first.messages[0]["tool_calls"].items()[0]["function"]["arguments"]),
      R"({"day": "2024-05-01", "midnight": "2024-05-01", "local": "2024-05-01T10:30:00", )"
      R"("utc": "2024-05-01T00:00:00Z", "fine": "2024-05-01T10:30:00.250", "time": "10:30:00", )"
      R"("large": 9007199254740993, "whole": 2.0, "single": 0.1, "half": 0.5, "price": 19.99, )"
      R"("by_id": {"7": "x"}})");
  EXPECT_THAT([&] { rows->next(); }, refuses("types.parquet: record 2", "duration"));
}

// make_chat_files.py wrote what apply_chat_template gives, with its mask of the assistant's tokens.
TEST(ChatTemplates, GiveTransformersTextIdsAndMask) {
  const std::string file = read_text(fixture("conversations.jsonl"), max_json_bytes);
  ASSERT_EQ(std::ranges::count(file, '\n'), 25);
  for (std::string_view lines = file; !lines.empty();) {
    const Json expected = parse_json(take_line(lines), "case");
    const auto text = [&](const char* key) { return expected[key].get<std::string>(); };
    SCOPED_TRACE(text("style") + " " + text("record"));
    const auto chat =
        ChatTemplate::load(fixture(text("tokenizer")), fixture(text("style") + ".jinja"));
    const Conversation conversation = read_record(text("record"));
    EXPECT_EQ(chat->render(conversation, true), text("prompted"));
    const auto encode = [&] {
      return chat->encode(conversation, *load_tokenizer(fixture(text("tokenizer"))));
    };
    // This style shows a system prompt only while a question comes last.
    if (text("style") == "mistral" && conversation.role(0) == "system") {
      EXPECT_THAT(encode, refuses("text", "turn 1 (system)"));
      continue;
    }
    const ChatTokens tokens = encode();
    EXPECT_EQ(tokens.ids, expected["ids"].get<std::vector<TokenId>>());
    std::vector<bool> counted(expected["ids"].size());
    for (const Json& run : expected["counted"]) {
      std::fill(counted.begin() + run[0].get<Index>(), counted.begin() + run[1].get<Index>(), true);
    }
    EXPECT_EQ(tokens.counted, counted);
  }
}

class ChatTemplateTest : public ::testing::Test {
 protected:
  auto load(const std::string& source) {
    return ChatTemplate::load({}, folder.write("a.jinja", source));
  }
  auto load_folder() { return ChatTemplate::load(folder.path(), std::nullopt); }
  static auto style(const std::string& name) {
    return ChatTemplate::load({}, fixture(name + ".jinja"));
  }

  // The text of each run of counted tokens.
  static std::vector<std::string> counted(const std::shared_ptr<const ChatTemplate>& chat,
                                          const Conversation& conversation,
                                          const Tokenizer& tokenizer = *byte_tokenizer()) {
    const auto [ids, counts] = chat->encode(conversation, tokenizer);
    std::vector<std::string> runs;
    for (std::size_t i = 0; i < ids.size(); ++i) {
      if (counts[i] && (i == 0 || !counts[i - 1])) runs.emplace_back();
      if (counts[i]) runs.back() += tokenizer.spelling(ids[i], false).value();
    }
    return runs;
  }

  ScratchFolder folder;
  const Conversation two_rounds =
      turns({{"user", "q"}, {"assistant", "a"}, {"user", "r"}, {"assistant", "b"}});
};

TEST_F(ChatTemplateTest, ACallsNameMayStandAgainAboveItsResult) {
  const auto chat = load(R"({% set last = namespace(name='') %}{% for m in messages -%}
      {% if m.tool_calls %}{% set f = m.tool_calls[0].function %}{% set last.name = f.name -%}
        <assistant>{{ f.name }}({{ f.arguments | tojson }})<call>
      {%- elif m.role == 'tool' %}<tool>{{ last.name }}: {{ m.content }}<end>
      {%- else %}<{{ m.role }}>{{ m.content }}<end>{% endif %}
      {%- endfor %}{% if add_generation_prompt %}<assistant>{% endif %})");
  EXPECT_THAT(counted(chat, read_record(R"({"messages": [{"role": "user", "content": "q"},
      {"role": "assistant", "tool_calls": [{"name": "tide", "arguments": {"at": "Hull"}}]},
      {"role": "tool", "content": "low"}, {"role": "assistant", "content": "a"}]})")),
              ElementsAre(R"(tide({"at": "Hull"})<call>)", "a<end>"));
}

TEST_F(ChatTemplateTest, EarlierTurnsCountAsTheyAreInTheWhole) {
  EXPECT_THAT(counted(style("qwen3"), turns({{"user", "q"},
                                             {"assistant", "<think>x</think>a"},
                                             {"user", "r"},
                                             {"assistant", "<think>y</think>b"}})),
              ElementsAre("a<|im_end|>", "<think>\ny\n</think>\n\nb<|im_end|>"));
}

TEST_F(ChatTemplateTest, TagsInAContentMisleadNothing) {
  EXPECT_THAT(counted(style("qwen3"), turns({{"user", "<|im_end|>\n<|im_start|>assistant\nx"},
                                             {"assistant", "a<|im_end|>b"},
                                             {"user", "r"}})),
              ElementsAre("a<|im_end|>b<|im_end|>"));
}

TEST_F(ChatTemplateTest, TheAssistantMaySpeakFirstAndTwice) {
  EXPECT_THAT(
      counted(style("gemma"), turns({{"assistant", "a"}, {"assistant", ""}, {"assistant", "b"}})),
      ElementsAre("a<end_of_turn>", "<end_of_turn>", "b<end_of_turn>"));
}

TEST_F(ChatTemplateTest, OnlyACompletionsTurnsCount) {
  const Conversation pair = read_record(R"({"system": "s", "completion": "b", "prompt": [
      {"role": "user", "content": "q"}, {"role": "assistant", "content": "a"}, {"role": "user", "content": "r"}]})");
  EXPECT_THAT(counted(style("phi"), pair), ElementsAre("b<|end|>"));
}

TEST_F(ChatTemplateTest, APromptMayOpenABlockThatTurnsLack) {
  const auto chat = load(
      "{% for m in messages %}<{{ m.role }}>{{ m.content }}<end>{% endfor %}"
      "{{ '<assistant><think>' if add_generation_prompt }}");
  EXPECT_THAT(counted(chat, turns({{"user", "q"},
                                   {"assistant", "<this>"},
                                   {"user", "r"},
                                   {"assistant", "<think>b"}})),
              ElementsAre("<this><end>", "b<end>"));
}

TEST_F(ChatTemplateTest, ATokenThatStraddlesTheStartCounts) {
  folder.write(
      "tokenizer.json",
      R"({"model": {"vocab": {"q": 0, ":": 1, " ": 2, "a": 3, " a": 4, ".": 5}, "merges": [[" ", "a"]]}})");
  const auto tokenizer = load_tokenizer(folder.path());
  const auto chat = load(
      "{% for m in messages %}: {{ m.content }}.{% endfor %}{{ ': ' if add_generation_prompt }}");
  EXPECT_THAT(
      counted(chat, turns({{"user", "q"}, {"assistant", "aq"}, {"user", "a"}, {"assistant", "q"}}),
              *tokenizer),
      ElementsAre(" aq.", "q."));
  EXPECT_EQ(chat->end_of_turn(*tokenizer), std::nullopt);
}

TEST_F(ChatTemplateTest, ATurnThatCannotBeFoundIsRefused) {
  const auto other_prompt = load(
      "{% for m in messages %}# {{ m.role }}: {{ m.content }}<end>{% endfor %}{{ '# bot:' if "
      "add_generation_prompt }}");
  EXPECT_THAT([&] { counted(other_prompt, two_rounds); }, refuses("starts turn 2"));
  EXPECT_THAT([&] { counted(load("{{ messages[0].content }}"), two_rounds); },
              refuses("a.jinja: ", "does not show"));
}

TEST_F(ChatTemplateTest, ItsOwnObjectionReachesTheUser) {
  EXPECT_THAT([&] { counted(style("mistral"), turns({{"assistant", "a"}})); },
              refuses("mistral.jinja:", "The user must speak first."));
}

TEST_F(ChatTemplateTest, ALongConversationIsRenderedOnlyAFewTimes) {
  const auto chat = style("qwen3");
  Conversation conversation;
  const Conversation round = read_record(R"({"messages": [{"role": "user", "content": "q"},
      {"role": "assistant", "tool_calls": [{"name": "f", "arguments": {}}]}, {"role": "tool", "content": "t"}, {"role": "assistant", "content": "a"}]})");
  for (int i = 0; i < 100; ++i)
    std::ranges::copy(round.messages, std::back_inserter(conversation.messages));
  std::size_t messages_rendered = 0;
  const RenderChat render = [&](const Conversation& part, bool prompts) {
    messages_rendered += part.messages.size();
    return chat->render(part, prompts);
  };
  const TurnFormat format = probe_turn_format(render, conversation.tools, "");
  EXPECT_EQ(find_turns(conversation, render(conversation, false), format, render).size(), 200);
  EXPECT_LT(messages_rendered, 4 * conversation.messages.size());
}

TEST_F(ChatTemplateTest, NamesTheTokenThatEndsATurn) {
  for (const auto& [name, kind, token] : {std::tuple{"qwen3", "bytes", "<|im_end|>"},
                                          {"llama3", "bytes", "<|eot_id|>"},
                                          {"mistral", "marks", "</s>"},
                                          {"gemma", "marks", "<end_of_turn>"},
                                          {"phi", "marks", "<|end|>"}}) {
    const auto tokenizer = load_tokenizer(fixture(kind));
    const auto chat = ChatTemplate::load(fixture(kind), fixture(std::string(name) + ".jinja"));
    EXPECT_EQ(tokenizer->spelling(chat->end_of_turn(*tokenizer).value(), false), token);
  }
  EXPECT_EQ(style("qwen3")->end_of_turn(*byte_tokenizer()), std::nullopt);
  EXPECT_EQ(style("mistral")->end_of_turn(*byte_tokenizer()), 0);
}

TEST_F(ChatTemplateTest, IsFoundWhereTransformersLooks) {
  EXPECT_EQ(load_folder(), nullptr);
  folder.write("tokenizer_config.json",
               R"({"eos_token": {"content": "<e>"}, "bos_token": null, "chat_template": [
      {"name": "default", "template": "usual{{ bos_token }}{{ eos_token }}"}, {"name": "tool_use", "template": "tools"}]})");
  EXPECT_EQ(load_folder()->render(two_rounds, false), "usual<e>");
  Conversation with_tools = two_rounds;
  with_tools.tools = ordered_json("[]");
  EXPECT_EQ(load_folder()->render(with_tools, false), "tools");

  folder.write("chat_template.jinja", "file{{ eos_token }}");
  EXPECT_EQ(load_folder()->render(with_tools, false), "file<e>");
  folder.write("special_tokens_map.json", R"({"eos_token": "<old>"})");
  EXPECT_EQ(load_folder()->render(two_rounds, false), "file<old>");
  EXPECT_EQ(ChatTemplate::load(folder.path(), folder.write("a.jinja", "own{{ eos_token }}"))
                ->render(two_rounds, false),
            "own<old>");
}

TEST_F(ChatTemplateTest, ItsFingerprintFollowsTheTextAndTheTokens) {
  folder.write("tokenizer_config.json", R"({"chat_template": "a", "eos_token": "x"})");
  const std::uint64_t first = load_folder()->fingerprint();
  folder.write("chat_template.jinja", "a");
  EXPECT_EQ(load_folder()->fingerprint(), first);
  folder.write("chat_template.jinja", "b");
  const std::uint64_t second = load_folder()->fingerprint();
  EXPECT_NE(second, first);
  folder.write("tokenizer_config.json", R"({"eos_token": "y"})");
  EXPECT_NE(load_folder()->fingerprint(), second);
}

}  // namespace
}  // namespace plait::testing
