// Conversations through the whole program: preview, train, generate --chat and export.

#include <fmt/format.h>
#include <gmock/gmock.h>

#include "data/json.h"
#include "data/words.h"
#include "tests/support/program.h"

namespace plait::testing {
namespace {

namespace fs = std::filesystem;
using ::testing::AllOf;
using ::testing::Contains;
using ::testing::HasSubstr;

// With the bytes tokenizer, the byte 0 ends a turn.
constexpr std::string_view chat_template =
    "{% for m in messages %}{{ m.role[0] + ':' + m.content + '\\x00|' }}{% endfor %}"
    "{% if add_generation_prompt %}a:{% endif %}";

constexpr std::string_view chats = R"(
{"messages": [{"role": "user", "content": "hi"}, {"role": "assistant", "content": "yo"},
              {"role": "user", "content": "bye"}, {"role": "assistant", "content": "ciao"}]}
{"conversations": [{"from": "system", "value": "loud"}, {"from": "human", "value": "hi"}, {"from": "gpt", "value": "YO"}]}
{"instruction": "add", "input": "1+1", "output": "2"}
)";

class Chat : public ::testing::Test {
 protected:
  Outcome plait(const std::string& command, const Command& more, int ranks = 1) const {
    Command words = {command, "data.train=" + data.string(), "data.seq_len=40",
                     "train={device: cpu, threads: 1}",
                     "model={type: llama, layers: 2, hidden: 32, heads: 2}"};
    words.insert(words.end(), more.begin(), more.end());
    return run_plait(words, ranks);
  }

  ScratchFolder scratch;
  const fs::path data = scratch.write("chats.jsonl", chats);
  const std::string with_template =
      "data.chat_template=" + scratch.write("t.jinja", chat_template).string();
};

TEST_F(Chat, PreviewMarksTheAssistantsTokens) {
  const Outcome outcome = plait("preview", {with_template});
  EXPECT_THAT(outcome.out, AllOf(HasSubstr("u:hi\\x00|a:⟦yo\\x00⟧|u:bye\\x00|a:⟦ciao\\x00⟧|\n"),
                                 HasSubstr("s:loud\\x00|u:hi\\x00|a:⟦YO\\x00⟧|\n"),
                                 HasSubstr("u:add\n\n1+1\\x00|a:⟦2\\x00⟧|\n"),
                                 HasSubstr("64 tokens, of which 13 count; 3 records in 2 samples")))
      << outcome.err;
}

TEST_F(Chat, DocumentsAreWholeConversationsThoughEndOfTextEndsEachTurn) {
  const Outcome outcome =
      plait("preview", {with_template, "data={packing: documents, shuffle: false}", "--json"});
  const Json positions = parse_json(outcome.out, "the output")["samples"][0]["positions"];
  EXPECT_EQ(positions[26], 26);
  EXPECT_EQ(positions[27], 0);
}

TEST_F(Chat, SaysWhatIsWrongOrLeftOut) {
  const auto message = [&](const Command& more) { return plait("preview", more).err; };
  EXPECT_THAT(message({}), AllOf(HasSubstr("chats.jsonl:2"), HasSubstr("data.chat_template")));
  EXPECT_THAT(message({with_template, "data.seq_len=20"}),
              HasSubstr("1 of the 3 records of data.train is cut"));
  scratch.write(
      "chats.jsonl",
      R"({"prompt": "What is the first letter?", "completion": " It is the letter A, of course."})");
  EXPECT_THAT(message({"data.validation=" + data.string(), "data.packing=stream"}),
              HasSubstr("leaves out the last 16 of its 57"));
}

TEST_F(Chat, ATunedModelAnswersStopsAndKeepsItsCache) {
  const fs::path run = scratch / "run";
  const Outcome trained =
      plait("train", {with_template, "train={epochs: 80, global_batch: 2}", "optimizer.lr=0.01",
                      "data.end_of_text=1", "output=" + run.string()});
  ASSERT_EQ(trained.status, 0) << trained.err;
  ASSERT_EQ(run_plait({"export", run, scratch / "export"}).status, 0);
  EXPECT_EQ(scratch.read("export/chat_template.jinja"), chat_template);
  EXPECT_THAT(read_json(scratch / "export/config.json")["eos_token_id"], Contains(0));

  const auto generate = [&](const fs::path& model, const Command& more) {
    Command words = {"generate", "model.pretrained=" + model.string(), "train.device=cpu", "--chat",
                     "--temperature=0"};
    words.insert(words.end(), more.begin(), more.end());
    return words;
  };
  EXPECT_EQ(run_plait(generate(scratch / "export", {"--prompt=hi"})).out, "yo\n");
  EXPECT_EQ(run_plait(generate(run, {"--prompt=hi", "--system=loud"})).out, "YO\n");

  for (const int ranks : {1, 2}) {
    Command shell = {"sh", "-c", R"(printf 'hi\r\n\nbye' | "$@")", "-"};
    const Command program = plait_command(
        generate(run, {"--json", fmt::format("parallel.tensor.size={}", ranks)}), ranks);
    shell.insert(shell.end(), program.begin(), program.end());
    const Outcome outcome = run_command(shell);
    std::string_view lines = outcome.out;
    EXPECT_EQ(parse_json(take_line(lines), outcome.err)["text"], "yo");
    // "u:hi.|a:yo" has been through the model.
    EXPECT_EQ(
        parse_json(take_line(lines), outcome.err),
        Json::parse(
            R"({"ids": [99, 105, 97, 111, 0], "text": "ciao", "prompt_tokens": 21, "cached_tokens": 10})"));
    EXPECT_EQ(lines, "");
  }
}

}  // namespace
}  // namespace plait::testing
