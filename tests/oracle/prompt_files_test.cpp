// `generate --prompts` and `--tools`.

#include "tests/oracle/trained_objective.h"

namespace plait::testing {
namespace {

namespace fs = std::filesystem;
using ::testing::AllOf;
using ::testing::HasSubstr;

class PromptFiles : public OwnProgram {
 protected:
  Command continuing(const fs::path& model, const Command& more) const {
    return joined(
        {"generate", "model.pretrained=" + model.string(), "data.tokenizer=bytes",
         "train={device: cpu, threads: 1}", "--ignore-eos", "--json", "--max-new-tokens=4"},
        more);
  }
  Json ids(const Command& command, int ranks = 1) const {
    return Json::parse(run(command, ranks).out)["ids"];
  }
  std::string file(const std::string& name, const std::string& text) const {
    return "--prompts=" + scratch.write(name, text).string();
  }

  // Fresh weights' logits tell any two texts apart.
  Command fresh(const Command& more) const {
    return joined(
        {"generate", "model={type: llama, layers: 1, hidden: 16, heads: 2}",
         "train={device: cpu, threads: 1}", "data.chat_template=" + chat_template.string(),
         "--max-new-tokens=0", "--logits=" + (scratch / "logits").string()},
        more);
  }
  void expect_prompts(const Command& flags, const std::vector<std::string>& texts) const {
    SCOPED_TRACE(fmt::format("{}", flags));
    Command by_hand;
    for (const std::string& text : texts) by_hand.push_back("--prompt=" + text);
    run(fresh(by_hand));
    const std::string expected = scratch.read("logits");
    run(fresh(flags));
    EXPECT_TRUE(scratch.read("logits") == expected);
  }

  const fs::path chat_template =
      scratch.write("t.jinja",
                    "{{ mood }}{% for t in tools or [] %}<{{ t.function.name }}>{% endfor %}"
                    "{% for m in messages %}{{ m.role[0] + ':' + m.content + '|' }}{% endfor %}"
                    "{% if add_generation_prompt %}a:{% endif %}");
};

TEST_F(PromptFiles, ManyOfMixedLengthsGetTransformersAnswersInTheirOrder) {
  const Json expected = read_json(llama / "expected.json");
  std::string records;
  Json answers;
  for (int record = 0; record < 300; ++record) {
    const int which = record % 7 % 2;
    const std::vector<char> bytes = expected["prompts"][which];
    records += Json{{"prompt", std::string(bytes.begin(), bytes.end())}}.dump() + '\n';
    answers.push_back(expected["ids"]["loaded"][which]);
  }
  const Command command = continuing(llama, {file("a.jsonl", records), "--temperature=0"});
  EXPECT_EQ(ids(command), answers);
  EXPECT_EQ(ids(joined(command, {"parallel.tensor={size: 2, grain: 8}"}), 4), answers);
}

TEST_F(PromptFiles, ADrawDependsOnThePromptsPlaceAndNotOnItsBatch) {
  std::string mixed;
  std::string alike;
  for (int line = 0; line < 150; ++line) {
    mixed += (line % 3 == 0 ? "#" : std::string(line, '$')) + '\n';
    alike += "#\n";
  }
  const Command of_mixed = continuing(llama, {file("mixed.txt", mixed), "--seed=5"});
  const Json drawn = ids(of_mixed);
  const Json among_alike = ids(continuing(llama, {file("alike.txt", alike), "--seed=5"}));
  ASSERT_EQ(drawn.size(), 150);
  for (int line = 0; line < 150; line += 3) EXPECT_EQ(drawn[line], among_alike[line]);
  EXPECT_NE(drawn[0], drawn[3]);
  EXPECT_EQ(ids(of_mixed, 3), drawn);
}

TEST_F(PromptFiles, ALongNeighbourDoesNotSwitchAPromptToLongRopesLongFactors) {
  const fs::path model = source_path("tests/oracle/models/phi3_long_rope");
  const auto first_logits = [&](const std::string& lines) {
    run(continuing(model, {file("a.txt", lines), "--logits=" + (scratch / "logits").string()}));
    auto logits = logits_in(scratch / "logits");
    logits.resize(4 * read_json(model / "config.json")["vocab_size"].get<std::size_t>());
    return logits;
  };
  EXPECT_LT(
      largest_difference(first_logits("#$%&()*!\n"), first_logits("#$%&()*!\n################\n")),
      logit_tolerance);
}

TEST_F(PromptFiles, EveryShapeOfRecordGivesItsPrompt) {
  expect_prompts({file("a.jsonl", R"(
{"text": "one"}
{"prompt": "two", "completion": "x"}
{"prompt": "three"}
{"prompt": "four", "chosen": "x", "rejected": "x"}
{"chosen": "five yes", "rejected": "five no"}
{"messages": [{"role": "user", "content": "q"}]}
{"messages": [{"role": "user", "content": "q"}, {"role": "assistant", "content": "r"}, {"role": "user", "content": "s"}, {"role": "assistant", "content": "x"}]}
{"conversations": [{"from": "human", "value": "q"}, {"from": "gpt", "value": "x"}], "system": "own"}
{"instruction": "q", "input": "i"}
{"prompt": [{"role": "user", "content": "q"}], "chat_template_kwargs": {"mood": "!"}}
{"prompt": "q", "tools": [{"name": "f"}]}
{"prompt": "q", "chosen": [{"role": "assistant", "content": "x"}], "rejected": [{"role": "assistant", "content": "y"}]}
{"chosen": [{"role": "user", "content": "q"}, {"role": "assistant", "content": "x"}], "rejected": [{"role": "user", "content": "q"}, {"role": "assistant", "content": "y"}]}
)")},
                 {"one", "two", "three", "four", "five", "u:q|a:", "u:q|a:r|u:s|a:", "s:own|u:q|a:",
                  "u:q\n\ni|a:", "!u:q|a:", "<f>u:q|a:", "u:q|a:", "u:q|a:"});
  expect_prompts({file("a.txt", "one\r\n\n two")}, {"one", " two"});
  expect_prompts({file("a.csv", "id,prompt,system\n1,one,\n2,two,own\n")},
                 {"one", "s:own|u:two|a:"});
  expect_prompts({file("a.json", R"([{"q": "one"}])"), "data.columns={prompt: q, completion: a}"},
                 {"one"});
}

TEST_F(PromptFiles, ARecordsOwnSystemAndToolsWinOverTheFlags) {
  const std::string tools =
      "--tools=" + scratch
                       .write("tools.json",
                              R"([{"name": "f"}, {"type": "function", "function": {"name": "g"}}])")
                       .string();
  expect_prompts({"--chat", tools, "--prompt=q"}, {"<f><g>u:q|a:"});
  expect_prompts({"--chat", tools, "--system=all", file("a.jsonl", R"({"text": "q"}
{"prompt": "q", "system": "own", "tools": "[{\"name\": \"h\"}]"})")},
                 {"<f><g>s:all|u:q|a:", "<h>s:own|u:q|a:"});

  const Outcome chat = run_command(
      joined({"sh", "-c", R"(echo q | "$@")", "-"},
             plait_command({"generate", "model={type: llama, layers: 1, hidden: 16, heads: 2}",
                            "train.device=cpu", "data.chat_template=" + chat_template.string(),
                            "--chat", tools, "--json", "--max-new-tokens=1"})));
  EXPECT_EQ(parse_json(chat.out, chat.err)["prompt_tokens"], std::string("<f><g>u:q|a:").size());
}

TEST_F(PromptFiles, ARefusalNamesThePlace) {
  const std::string good = "{\"prompt\": \"#\"}\n";
  for (const char* bad : {R"({"question": "q"})", R"({"messages": []})", R"({"prompt": "q")",
                          R"({"messages": [{"role": "system", "content": "s"}]})"}) {
    EXPECT_THAT(refusal(fresh({file("a.jsonl", good + bad)})), HasSubstr("a.jsonl:2")) << bad;
  }
  EXPECT_THAT(refusal(continuing(llama, {file("a.txt", "#\n\nz\n")})),
              AllOf(HasSubstr("a.txt:3"), HasSubstr("122")));
  EXPECT_THAT(refusal(continuing(source_path("tests/oracle/models/gpt2"),
                                 {file("a.txt", "#\n" + std::string(5000, '#'))})),
              AllOf(HasSubstr("a.txt:2"), HasSubstr("5000")));
  EXPECT_THAT(refusal(fresh({file("empty.txt", "\n")})), HasSubstr("empty.txt"));
  EXPECT_THAT(refusal(fresh({file("a.txt", "q"), "--system=s"})), HasSubstr("--chat"));
  EXPECT_THAT(refusal(fresh({"--chat", "--prompt=q",
                             "--tools=" + scratch.write("tools.json", "{}").string()})),
              HasSubstr("tools.json"));
}

}  // namespace
}  // namespace plait::testing
