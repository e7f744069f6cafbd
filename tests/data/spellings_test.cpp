// Every spelling of a conversation gives the same tokens, and no template loses a part in silence.

#include <random>

#include "core/file.h"
#include "data/chat/chat_template.h"
#include "data/dataset/record.h"
#include "tests/support/errors.h"
#include "tests/support/program.h"
#include "tests/support/scratch_folder.h"

namespace plait::testing {
namespace {

using Ordered = nlohmann::ordered_json;
using ::testing::AllOf;
using ::testing::HasSubstr;
using ::testing::Not;

// A template that writes each turn as <role>BODY<end>, where `m` is the message.
std::string template_with(std::string_view body, std::string_view opening = "") {
  return fmt::format(
      "{}{{% for m in messages %}}<{{{{ m.role }}}}>{}<end>{{% endfor %}}"
      "{{{{ '<assistant>' if add_generation_prompt }}}}",
      opening, body);
}

const std::string reasoning = "{{ m.reasoning_content }}";
const std::string calls =
    "{% for c in m.tool_calls %}{{ c.function.name }}{{ c.function.arguments | tojson }}{% endfor "
    "%}";
const std::string complete =
    template_with(reasoning + "{{ m.content }}" + calls, "{{ tools | tojson if tools }}");

class Spellings : public ::testing::Test {
 protected:
  auto load(const std::string& source, const TemplateOptions& options = {}) {
    return ChatTemplate::load({}, folder.write("a.jinja", source), options);
  }

  // The text, with what counts between brackets.
  static std::string learned(const ChatTemplate& chat, const std::string& json,
                             const RecordOptions& options = {}) {
    const Document document = to_document({.json = json, .line = 1}, "a.jsonl", options);
    const auto [ids, counted] = chat.encode(document.conversation.value(), *byte_tokenizer());
    std::string text;
    for (std::size_t i = 0; i < ids.size(); ++i) {
      if (counted[i] && (i == 0 || !counted[i - 1])) text += "⟦";
      text += static_cast<char>(ids[i]);
      if (counted[i] && (i + 1 == ids.size() || !counted[i + 1])) text += "⟧";
    }
    return text;
  }
  std::string learned(const std::string& json, const RecordOptions& options = {}) {
    return learned(*load(complete), json, options);
  }

  ScratchFolder folder;
};

// Draws conversations in which no word occurs twice, and spellings of them.
class Draw {
 public:
  explicit Draw(unsigned seed) : random_(seed) {}

  std::vector<std::string> to_learn;
  std::vector<std::string> context;

  bool chance(int percent) { return static_cast<int>(random_() % 100) < percent; }

  Ordered conversation() {
    Ordered record = {{"messages", Ordered::array()}};
    Ordered& turns = record["messages"];
    const bool has_tools = chance(50);
    if (chance(30)) turns.push_back({{"role", "system"}, {"content", words(context)}});
    for (int rounds = 1 + random_() % 3; rounds > 0; --rounds) {
      turns.push_back({{"role", "user"}, {"content", words(context)}});
      if (has_tools && chance(60)) add_calls(turns);
      const bool counts = rounds == 1 || chance(75);
      turns.push_back({{"role", "assistant"}, {"content", words(counts ? to_learn : context)}});
      if (!counts) turns.back()["weight"] = 0;
    }
    if (chance(25)) turns.back()["reasoning_content"] = words(to_learn);
    if (has_tools) {
      const Ordered parameters = {{"properties", {{"port", {{"type", "string"}}}}}};
      record["tools"] = Ordered::array({wrapped({{"name", "tide"}, {"parameters", parameters}})});
    }
    return record;
  }

  Ordered spelling(const Ordered& plain) {
    Ordered record = Ordered::object();
    Ordered turns = plain["messages"];
    if (turns[0]["role"] == "system" && chance(50)) {
      record["system"] = turns[0]["content"];
      turns.erase(0);
    }
    if (plain.contains("tools")) record["tools"] = spell_tools(plain["tools"]);
    if (!plain.contains("tools") && chance(30))
      record["tools"] = chance(50) ? Ordered::array() : Ordered();
    const bool fits_alpaca =
        turns[0]["role"] == "user" &&
        std::ranges::all_of(turns, [](const Ordered& turn) { return turn.size() == 2; });
    if (fits_alpaca && chance(50)) {
      for (std::size_t i = 0; i + 2 < turns.size(); i += 2) {
        record["history"].push_back(Ordered::array({turns[i]["content"], turns[i + 1]["content"]}));
      }
      record["instruction"] = turns[turns.size() - 2]["content"];
      record["output"] = turns.back()["content"];
      return record;
    }
    const bool is_share_gpt = chance(30);
    Ordered spelled = Ordered::array();
    for (const Ordered& turn : turns) spell_turn(turn, is_share_gpt, spelled);
    record[is_share_gpt ? "conversations" : "messages"] =
        chance(20) ? Ordered(spelled.dump()) : spelled;
    return record;
  }

 private:
  std::string word(std::vector<std::string>& list) {
    return list.emplace_back(fmt::format("w{}x", to_learn.size() + context.size()));
  }
  std::string words(std::vector<std::string>& list) {
    const std::string first = word(list);
    return first + (chance(50) ? " \"é\"\n" : " ") + word(list);
  }
  const char* one_of(std::initializer_list<const char*> names) {
    return names.begin()[random_() % names.size()];
  }
  static Ordered wrapped(const Ordered& function) {
    return {{"type", "function"}, {"function", function}};
  }

  void add_calls(Ordered& turns) {
    Ordered turn = {{"role", "assistant"}, {"content", chance(25) ? words(to_learn) : ""}};
    const int count = 1 + random_() % 2;
    for (int i = 0; i < count; ++i) {
      const Ordered arguments = {{"port", word(to_learn)}, {"days", 2}};
      turn["tool_calls"].push_back(
          {{"id", "call00001"},
           {"type", "function"},
           {"function", {{"name", word(to_learn)}, {"arguments", arguments}}}});
    }
    turns.push_back(turn);
    for (int i = 0; i < count; ++i) {
      turns.push_back(
          {{"role", "tool"}, {"content", words(context)}, {"tool_call_id", "call00001"}});
    }
  }

  Ordered spell_tools(Ordered tools) {
    const bool as_string = chance(30);
    for (Ordered& tool : tools) {
      if (!as_string && chance(50)) tool["function"]["parameters"]["properties"]["area"] = nullptr;
      if (chance(50)) tool = Ordered(tool["function"]);
    }
    return as_string ? Ordered(tools.dump()) : tools;
  }

  Ordered spell_call(Ordered call) {
    Ordered& arguments = call["function"]["arguments"];
    if (chance(40)) {
      arguments = arguments.dump();
    } else if (chance(50)) {
      arguments["area"] = nullptr;
    }
    if (chance(60)) return call;
    call["function"]["id"] = call["id"];
    return call["function"];
  }

  void spell_turn(Ordered turn, bool is_share_gpt, Ordered& turns) {
    const auto add = [&](Ordered added) {
      if (is_share_gpt) {
        added["from"] = added["role"];
        added["value"] = added["content"];
        added.erase("role");
        added.erase("content");
      }
      turns.push_back(added);
    };
    const std::string role = turn["role"];
    const std::string text = turn["content"];
    Ordered spelled_calls = Ordered::array();
    for (const Ordered& call : turn.value("tool_calls", Ordered::array()))
      spelled_calls.push_back(spell_call(call));
    if (!spelled_calls.empty() && chance(40)) {
      if (!text.empty()) add({{"role", "assistant"}, {"content", text}});
      for (const Ordered& call : spelled_calls) {
        add({{"role", one_of({"function_call", "tool_call"})}, {"content", call.dump()}});
      }
      return;
    }
    if (!spelled_calls.empty() || chance(30)) turn["tool_calls"] = spelled_calls;
    if (spelled_calls.empty() && chance(30)) turn["tool_calls"] = nullptr;
    if (text.empty() && chance(70)) turn["content"] = nullptr;
    if (!text.empty() && !is_share_gpt && chance(30)) {
      turn["content"] = {{{"type", "text"}, {"text", text.substr(0, 2)}, {"image", nullptr}},
                         {{"type", "text"}, {"text", text.substr(2)}}};
    }
    if (role == "user") turn["role"] = one_of({"user", "human"});
    if (role == "assistant") turn["role"] = one_of({"assistant", "gpt", "model"});
    if (role == "tool")
      turn["role"] = one_of({"tool", "observation", "tool_response", "function", "ipython"});
    if (turn.contains("weight") && chance(50)) {
      turn.erase("weight");
      turn["loss"] = false;
    }
    if (turn.contains("reasoning_content") && chance(50)) {
      turn[one_of({"thinking", "reasoning"})] = Ordered(turn["reasoning_content"]);
      turn.erase("reasoning_content");
    }
    add(turn);
  }

  std::mt19937 random_;
};

bool is_counted(const std::string& text, std::size_t place) {
  const std::size_t opening = text.rfind("⟦", place);
  return opening != std::string::npos && text.find("⟧", opening) > place;
}

TEST_F(Spellings, EachGivesThePlainOnesTokensOrIsRefusedForWhatTheTemplateLoses) {
  std::vector<std::shared_ptr<const ChatTemplate>> templates;
  for (const std::string style : {"qwen3", "llama3", "mistral", "gemma", "phi"}) {
    templates.push_back(
        ChatTemplate::load({}, source_path("tests/data/fixtures/chat/" + style + ".jinja")));
  }
  for (const std::string& source : {
           complete,
           template_with("{{ m.content }}"),
           template_with("{% if m.content is none %}" + calls +
                         "{% else %}{{ '' + m.content }}{% endif %}"),
           template_with("{{ m.content }}{% for c in m.tool_calls %}{{ c.function.name + "
                         "c.function.arguments }}{% endfor %}"),
           template_with(
               "{{ m.content }}{{ m.tool_calls[0].function | tojson if 'tool_calls' in m }}"),
           template_with(
               "{{ m.content }}{% for c in m.tool_calls %}{{ c.function.name }}{% endfor %}"),
           template_with("{{ m.content if m.role in ['user', 'assistant'] }}" + calls),
           template_with("{% for part in m.content %}{{ part.text }}{% endfor %}" + calls),
           template_with("{{ m.content }}" + calls,
                         "{% for t in tools %}{{ t.function.name }}{% endfor %}"),
       }) {
    templates.push_back(load(source));
  }

  int accepted = 0;
  constexpr int cases = 700;
  for (int seed = 0; seed < cases; ++seed) {
    Draw draw(seed);
    const ChatTemplate& chat = *templates[seed % templates.size()];
    const Ordered plain = draw.conversation();
    const std::string spelled = draw.spelling(plain).dump();
    SCOPED_TRACE(fmt::format("seed {}: {}", seed, spelled));
    const std::string rendered =
        chat.render(to_document({.json = plain.dump()}, "", {}).conversation.value(), false);
    const auto is_lost = [&](const std::string& word) {
      return rendered.find(word) == std::string::npos;
    };
    if (std::ranges::any_of(draw.to_learn, is_lost) || std::ranges::any_of(draw.context, is_lost)) {
      ASSERT_THAT([&] { learned(chat, spelled); }, refuses("leaves out the ", " of turn "));
      continue;
    }
    const std::string text = learned(chat, spelled);
    ASSERT_EQ(text, learned(chat, plain.dump()));
    for (const std::string& word : draw.to_learn)
      ASSERT_TRUE(is_counted(text, text.find(word))) << word;
    for (const std::string& word : draw.context)
      ASSERT_FALSE(is_counted(text, text.find(word))) << word;
    ASSERT_THAT(text,
                AllOf(Not(HasSubstr("null")), Not(HasSubstr("None")), Not(HasSubstr("area"))));
    ++accepted;
  }
  EXPECT_GT(accepted, cases / 2);
  EXPECT_LT(accepted, cases * 9 / 10);
}

constexpr const char* calling = R"({"messages": [{"role": "user", "content": "q"},
    {"role": "assistant", "content": null, "function_call": {"name": "f", "arguments": "{\"n\":2}"}}]})";

TEST_F(Spellings, ACallIsLearnedAsJsonHoweverTheTemplateTakesIt) {
  for (const std::string& body : {
           "{{ m.content }}" + calls,
           "{% if m.content is none %}" + calls + "{% else %}{{ m.content }}{% endif %}",
           "{% if m.content is defined %}{{ m.content }}{% else %}" + calls + "{% endif %}",
           std::string("{{ m.content }}{% for c in m.tool_calls %}{{ c.function.name }}{{ "
                       "c.function.arguments }}{% endfor %}"),
       }) {
    EXPECT_EQ(learned(*load(template_with(body)), calling),
              R"(<user>q<end><assistant>⟦f{"n": 2}<end>⟧)")
        << body;
  }
}

TEST_F(Spellings, ARefusalNamesThePartThatTheTemplateLoses) {
  const auto losing = [&](const std::string& body, const std::string& json) {
    return [=, this] { learned(*load(template_with(body)), json); };
  };
  EXPECT_THAT(
      losing("{{ m.content }}", calling),
      refuses(R"(leaves out the tool call "f" of turn 2 (assistant))", "data.chat_template"));
  EXPECT_THAT(losing("{{ m.content }}{{ m.tool_calls[0].function.name if m.tool_calls }}", calling),
              refuses("arguments"));
  EXPECT_THAT(losing("{{ m.content.split('</think>')[-1] }}",
                     R"({"instruction": "q", "output": "<think>t</think>a"})"),
              refuses("reasoning", "turn 2"));
  EXPECT_THAT(losing("{{ m.content[:20] }}",
                     R"({"instruction": "q", "output": "more than twenty letters"})"),
              refuses("text of turn 2"));
  const auto calls_first =
      load(template_with("{{ m.content }}", "{% for m in messages %}" + calls + "{% endfor %}"));
  EXPECT_THAT([&] { learned(*calls_first, calling); }, refuses("turn 2"));
}

TEST_F(Spellings, OnlyASingleToolMayGoWithoutItsName) {
  const auto chat = load(template_with(
      "{{ m.content }}{% for c in m.tool_calls %}{{ c.function.arguments | tojson }}{% endfor %}"));
  EXPECT_THAT(learned(*chat, calling), HasSubstr(R"(⟦{"n": 2}<end>⟧)"));
  Ordered two_tools = Ordered::parse(calling);
  two_tools["tools"] = Ordered::parse(R"([{"name": "f"}, {"name": "g"}])");
  EXPECT_THAT([&] { learned(*chat, two_tools.dump()); },
              refuses(R"(leaves out the tool call "f")"));
}

TEST_F(Spellings, EarlierReasoningMayBeLeftOut) {
  EXPECT_EQ(
      learned(
          *load(template_with("{{ m.content.split('</think>')[-1] }}")),
          R"({"history": [["q", "<think>t</think>a"]], "instruction": "r", "output": "<think></think>b"})"),
      "<user>q<end><assistant>⟦a<end>⟧<user>r<end><assistant>⟦b<end>⟧");
}

TEST_F(Spellings, ANullStaysWhereItCannotBePadding) {
  const auto call = [](const std::string& arguments, const std::string& more = "") {
    return R"({"messages": [{"role": "assistant", "tool_calls": [{"name": "f", "arguments": )" +
           arguments + "}]}]" + more + "}";
  };
  EXPECT_THAT(learned(call(R"({"a": null, "b": [null]})")), HasSubstr(R"(f{"b": [null]})"));
  EXPECT_THAT(learned(call(R"("{\"a\": null}")")), HasSubstr(R"(f{"a": null})"));
  EXPECT_THAT(learned(call(R"({"a": null, "b": null})",
                           R"(, "tools": [{"name": "f", "parameters": {"required": ["a"]}}])")),
              HasSubstr(R"(f{"a": null})"));
}

TEST_F(Spellings, WhatCannotBeLearnedIsRefusedWithItsPlace) {
  for (const auto& [turn, cause] : {
           std::pair{R"("content": [{"type": "image_url", "image_url": "a"}])", "\"image_url\""},
           {R"("content": "a", "weight": 0.5)", R"("weight" is 0.5)"},
           {R"("content": "a", "loss": "no")", R"("loss" is "no")"},
           {R"("content": "a", "weight": 0)", "nothing to learn"},
           {R"("tool_calls": [{"name": "f", "arguments": "{"}])", R"(JSON in "arguments")"},
           {R"("tool_calls": [{"function": {"arguments": {}}}])", R"("name" must be a string)"},
       }) {
    EXPECT_THAT(
        [&] { learned(fmt::format(R"({{"messages": [{{"role": "assistant", {}}}]}})", turn)); },
        refuses("a.jsonl:1: ", cause));
  }
  EXPECT_THAT([&] { learned(R"({"instruction": "q", "output": "a", "history": [["q"]]})"); },
              refuses("\"history\""));
  EXPECT_THAT(
      [&] {
        learned(
            R"({"system": "s", "messages": [{"role": "system", "content": "t"}, {"role": "assistant", "content": "a"}]})");
      },
      refuses("\"system\" differs"));
}

TEST_F(Spellings, TurnsBesideAPairAreItsContext) {
  EXPECT_EQ(
      learned(R"({"system": "s", "history": [["q", "a"]], "prompt": "r", "completion": "b"})"),
      "<system>s<end><user>q<end><assistant>a<end><user>r<end><assistant>⟦b<end>⟧");
  EXPECT_EQ(
      to_document({.json = R"({"system": "", "history": [], "prompt": "r", "completion": "b"})"},
                  "", {})
          .prompt,
      "r");
}

TEST_F(Spellings, MessagesWinOverTheirSummaryUnlessThatIsNamed) {
  const std::string record =
      R"({"instruction": "q", "output": "b", "messages": [{"role": "assistant", "content": "a"}]})";
  EXPECT_EQ(learned(record), "<assistant>⟦a<end>⟧");
  EXPECT_EQ(learned(record, {.columns = {{"output", "output"}}}),
            "<user>q<end><assistant>⟦b<end>⟧");
}

TEST_F(Spellings, TurnsMayHaveTheUsersOwnKey) {
  const std::string record =
      R"({"text": "no", "dialog": [{"role": "assistant", "content": "a"}], "rules": "s"})";
  EXPECT_EQ(learned(record, {.field = "dialog"}), "<assistant>⟦a<end>⟧");
  EXPECT_EQ(learned(record, {.columns = {{"messages", "dialog"}, {"system", "rules"}}}),
            "<system>s<end><assistant>⟦a<end>⟧");
  EXPECT_EQ(learned(R"({"input": "q", "target": "a"})",
                    {.columns = {{"instruction", "input"}, {"output", "target"}}}),
            "<user>q<end><assistant>⟦a<end>⟧");
}

TEST_F(Spellings, ARecordsVariablesWinAndMayChangeHowATurnEnds) {
  const auto chat = load(
      "{{ mode }}{% for m in messages %}<{{ m.role }}>{{ m.content }}<{{ end }}>{% endfor %}"
      "{{ '<assistant>' if add_generation_prompt }}",
      {.variables = R"({"mode": "plain", "end": "stop"})"});
  EXPECT_EQ(learned(*chat, R"({"instruction": "q", "output": "a"})"),
            "plain<user>q<stop><assistant>⟦a<stop>⟧");
  EXPECT_EQ(
      learned(
          *chat,
          R"({"instruction": "q", "output": "a", "chat_template_kwargs": {"end": "over", "mode": null}})"),
      "plain<user>q<over><assistant>⟦a<over>⟧");
  EXPECT_NE(load(complete, {.variables = R"({"a": 1})"})->fingerprint(),
            load(complete)->fingerprint());
}

TEST_F(Spellings, ATemplateThatInsistsOnToolsKnowsItsEndOfTurn) {
  const auto chat = load(
      "{{ raise_exception('No tools.') if not tools }}{% for m in messages %}"
      "{{ m.content + eos_token }}{% endfor %}");
  EXPECT_EQ(chat->end_of_turn(*byte_tokenizer()), 0);
}

}  // namespace
}  // namespace plait::testing
