// `train.sample_prompts`, held to Transformers and to `generate` on the checkpoint.

#include "data/weights/checkpoint.h"
#include "tests/oracle/trained_objective.h"

namespace plait::testing {
namespace {

namespace fs = std::filesystem;
using ::testing::AllOf;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::Not;

class SamplePrompts : public TrainedObjective {
 protected:
  Command sampling(const fs::path& model, const Command& more = {}) const {
    return joined(training(model, {"data.tokenizer=bytes", prompts, "train.eval_every=2"}), more);
  }

  std::vector<int> steps() const {
    std::vector<int> all;
    for (const Json& line : json_lines(samples)) all.push_back(line["step"]);
    return all;
  }

  // The last two lines are what `generate` makes of the last checkpoint.
  void expect_generates_answers(const Command& more = {}) const {
    const Json theirs =
        Json::parse(run(joined({"generate", "model.pretrained=" + (scratch / "run").string(),
                                "train.device=cpu", "--temperature=0", "--json", "--prompt=)",
                                "--prompt=#$%& ("},
                               more))
                        .out);
    const std::vector<Json> lines = json_lines(samples);
    ASSERT_GE(lines.size(), 2);
    for (const int prompt : {0, 1}) {
      EXPECT_EQ(lines[lines.size() - 2 + prompt]["ids"], theirs["ids"][prompt]);
      EXPECT_EQ(lines[lines.size() - 2 + prompt]["text"], theirs["text"][prompt]);
    }
  }

  // The first is the models' own second prompt, the id 41.
  const std::string prompts = R"x(train.sample_prompts=[")", "#$%& ("])x";
  const fs::path samples = scratch / "run/samples.jsonl";
  const fs::path experts = source_path("tests/oracle/models/mixtral");
  const std::string tensor = "parallel.tensor={size: 2, grain: 8}";
};

TEST_F(SamplePrompts, AreTransformersAnswersOnEveryLayoutThatGenerates) {
  for (const auto& [model, layout, ranks] :
       {std::tuple<fs::path, Command, int>{llama, {}, 1},
        {llama, {"parallel.data.zero=1"}, 2},
        {llama, {"parallel.data.zero=2"}, 2},
        {llama, {tensor, "parallel.data.zero=3", "parallel.tensor.sequence_parallel=true"}, 4},
        {experts, {"parallel.expert.size=2", "parallel.data.zero=3"}, 4}}) {
    SCOPED_TRACE(fmt::format("{}", layout));
    fs::remove_all(scratch / "run");
    const Outcome outcome = run(sampling(model, layout), ranks);
    expect_curve(scratch / "run", model);
    ASSERT_THAT(steps(), ElementsAre(2, 2, 4, 4, 6, 6));
    std::vector<int> ids = json_lines(samples)[4]["ids"];
    ids.resize(4);
    EXPECT_EQ(Json(ids), read_json(model / "expected.json")["ids"]["trained"][1]);
    expect_generates_answers();
    // Most of these models' tokens are control characters.
    EXPECT_THAT(outcome.out, AllOf(HasSubstr("#$%& ("), HasSubstr("\\x")));
    EXPECT_TRUE(std::ranges::none_of(outcome.out, [](unsigned char byte) {
      return byte < ' ' && byte != '\n' && byte != '\t';
    }));
  }
}

TEST_F(SamplePrompts, LeaveTheExactModesBitsAlone) {
  const std::string teacher =
      "distill.teacher=" + source_path("tests/oracle/models/llama").string();
  const std::string bf16 = "train.precision=bf16";
  for (const auto& [more, ranks] :
       {std::pair<Command, int>{{bf16, "parallel.data.zero=1"}, 2},
        {{tensor, "parallel.data.zero=3", "lora={rank: 2, dropout: 0.1}", teacher}, 4}}) {
    SCOPED_TRACE(fmt::format("{}", more));
    const Command train = sampling(llama, joined({"train.exact=true", "optimizer.lr=0.02"}, more));
    fs::remove_all(scratch / "run");
    run(joined(train, {"train.sample_prompts=[]"}), ranks);
    const std::vector<Json> without = figures();
    ASSERT_TRUE(without.back().contains("state_hash"));
    EXPECT_FALSE(fs::exists(samples));
    fs::remove_all(scratch / "run");
    run(train, ranks);
    EXPECT_EQ(figures(), without);
    expect_generates_answers(more[0] == bf16 ? Command{bf16} : Command{});
  }
}

TEST_F(SamplePrompts, FollowAResumeEvenOnALayoutThatCannotGenerate) {
  run(sampling(llama, {"checkpoint={every: 2, keep: 3}"}));
  const std::string whole = scratch.read("run/samples.jsonl");
  const auto lose_last_checkpoint = [&] {
    ASSERT_GT(fs::remove_all(checkpoints_in(scratch / "run").front()), 0);
  };
  lose_last_checkpoint();
  run(sampling(llama));
  EXPECT_EQ(scratch.read("run/samples.jsonl"), whole);
  for (const char* key : {"parallel.pipeline", "parallel.context"}) {
    lose_last_checkpoint();
    EXPECT_THAT(run(sampling(llama, {std::string(key) + ".size=2"}), 2).err,
                AllOf(HasSubstr("train.sample_prompts"), HasSubstr(key)));
    EXPECT_THAT(steps(), ElementsAre(2, 2, 4, 4));
  }
}

TEST_F(SamplePrompts, SpareAUsersOwnFile) {
  const std::string own = "{\"step\": 9, \"prompt\": \"mine\"}\n";
  fs::create_directories(scratch / "run");
  write_file(samples, own);
  EXPECT_THAT(refusal(sampling(llama)), HasSubstr("samples.jsonl"));
  run(sampling(llama, {"train.sample_prompts=[]", "train.steps=2"}));
  EXPECT_THAT(refusal(sampling(llama)), HasSubstr("samples.jsonl"));
  EXPECT_EQ(scratch.read("run/samples.jsonl"), own);
}

TEST_F(SamplePrompts, UseTheChatTemplateAndEndWithTheTurn) {
  const fs::path chats = scratch.write("chats.jsonl", R"x({"instruction": ")", "output": "yes"}
{"instruction": "#$%& (", "output": "no"})x");
  const fs::path chat_template = scratch.write(
      "t.jinja",
      "{% for m in messages %}{{ m.role[0] + ':' + m.content + '\\x00|' }}{% endfor %}"
      "{% if add_generation_prompt %}a:{% endif %}");
  const Command train = {"train",
                         "data={seq_len: 20, end_of_text: 1}",
                         "data.train=" + chats.string(),
                         "data.chat_template=" + chat_template.string(),
                         "model={type: gpt2, layers: 1, hidden: 32, heads: 2}",
                         "train={device: cpu, threads: 1, steps: 80, global_batch: 2}",
                         "optimizer.lr=0.01",
                         "output=" + (scratch / "run").string()};
  const Outcome too_long = attempt(joined(train, {"train.sample_prompts=[abcdefghijklmnopqrst]"}));
  EXPECT_THAT(too_long.err, AllOf(HasSubstr("train.sample_prompts"), HasSubstr("20 positions")));
  EXPECT_THAT(too_long.out, Not(HasSubstr("loss")));
  run(joined(train, {prompts}));
  EXPECT_EQ(scratch.read("run/samples.jsonl"),
            R"x({"step": 80, "prompt": ")", "text": "yes", "ids": [121, 101, 115, 0]}
{"step": 80, "prompt": "#$%& (", "text": "no", "ids": [110, 111, 0]}
)x");
  expect_generates_answers({"--chat"});
}

}  // namespace
}  // namespace plait::testing
