// Multiple-choice tasks and `eval --per-record`, held to Transformers.

#include "tests/oracle/trained_objective.h"

namespace plait::testing {
namespace {

namespace fs = std::filesystem;
using ::testing::AllOf;
using ::testing::HasSubstr;

class Tasks : public TrainedObjective {
 protected:
  Command evaluating(const fs::path& file, const Command& more = {}) const {
    return joined({"eval", "model.pretrained=" + llama.string(), "data.tokenizer=bytes", "--json",
                   "data.tasks=[" + file.string() + "]", "--per-record", lines},
                  more);
  }

  // What a file of questions comes to.
  std::vector<Json> scored(const std::string& name, const std::string& text) const {
    write_file(scratch / name, text + "\n");
    run(evaluating(scratch / name));
    std::vector<Json> all = json_lines(lines);
    for (Json& line : all) line.erase("task");
    return all;
  }

  void expect_transformers_result(const Json& tasks) const {
    const Json& ours = tasks.at(questions.string());
    EXPECT_EQ(ours["questions"], 23);
    for (const char* key : {"accuracy", "accuracy_by_length"}) EXPECT_EQ(ours[key], expected[key]);
  }

  const fs::path questions = source_path("tests/oracle/questions/questions.jsonl");
  const Json expected = read_json(source_path("tests/oracle/questions/expected.json"));
  const fs::path lines = scratch / "records.jsonl";
};

TEST_F(Tasks, EachChoiceHasItsScoreAloneOnEveryLayout) {
  for (const auto& [layout, ranks] : {std::pair<Command, int>{{}, 1},
                                      {joined(two_by_two_by_two, {"parallel.data.zero=3"}), 8},
                                      {{"parallel.context.size=2", "data.seq_len=31"}, 4}}) {
    expect_transformers_result(Json::parse(run(evaluating(questions, layout), ranks).out)["tasks"]);
    const std::vector<Json> ours = json_lines(lines);
    ASSERT_EQ(ours.size(), expected["scores"].size());
    for (std::size_t question = 0; question < ours.size(); ++question) {
      EXPECT_LT(largest_difference(ours[question]["scores"].get<std::vector<float>>(),
                                   expected["scores"][question].get<std::vector<float>>()),
                2e-5);
    }
  }
}

TEST_F(Tasks, TrainingScoresTheWeightsThatItHasAndIsNotChangedByIt) {
  const std::string tasks = "data.tasks=[" + questions.string() + "]";
  const Command base = {"data.tokenizer=bytes", "train.exact=true", "optimizer.lr=0.05"};
  const std::string teacher =
      "distill.teacher=" + source_path("tests/oracle/models/llama").string();
  for (const auto& [more, ranks] :
       {std::pair<Command, int>{{"train.precision=bf16", "parallel.data.zero=1"}, 2},
        {joined(two_by_two_by_two, {"parallel.data.zero=3", "lora.rank=2", teacher}), 8}}) {
    fs::remove_all(scratch / "run");
    const Command train = training(llama, joined(base, more));
    run(train, ranks);
    const Json without = figures().back();
    fs::remove_all(scratch / "run");
    run(joined(train, {tasks, "train.eval_every=2"}), ranks);
    const std::vector<Json> steps = figures();
    EXPECT_EQ(steps.back()["state_hash"], without["state_hash"]);
    EXPECT_FALSE(steps[0].contains("tasks"));
    EXPECT_NE(steps[1].at("tasks"), steps[5].at("tasks"));
    const Outcome after = run({"eval", scratch / "run/config.yaml",
                               "parallel={data: {size: 1}, pipeline: {size: 1}, tensor: {size: 1}}",
                               "model.pretrained=" + (scratch / "run").string(), "--json"});
    EXPECT_EQ(steps.back()["tasks"], Json::parse(after.out)["tasks"]);
  }
  run({"report", scratch / "run", "--out", scratch / "report.html"});
  EXPECT_THAT(read_text(scratch / "report.html", max_json_bytes),
              HasSubstr("Accuracy by length on"));
  for (const auto& entry : fs::directory_iterator(scratch / "run")) {
    if (!entry.path().filename().string().starts_with("events")) continue;
    const InputFile events(entry.path());
    EXPECT_THAT(events.read(0, events.size()), HasSubstr("questions.jsonl/accuracy"));
  }
}

TEST_F(Tasks, ThePublishedSetsOwnColumnsMeanTheSame) {
  const std::vector<Json> plain =
      scored("plain.jsonl", R"({"context": "#$", "choices": [" %&", " (("], "answer": 1})");
  for (
      const auto& [name, text] :
      {std::pair{"hellaswag.jsonl",
                 R"({"ind": 4, "ctx": "#$", "endings": ["%&", "(("], "label": "1"})"},
       {"mmlu.json",
        R"([{"question": "#$", "subject": "x", "choices": ["%&", "(("], "answer": 1}])"},
       {"arc.jsonl",
        R"({"question": "#$", "choices": {"text": ["%&", "(("], "label": ["A", "B"]}, "answerKey": "B"})"},
       {"table.csv",
        "\xEF\xBB\xBFQuestion,Choices,Answer\r\n#$,\"[\"\"%&\"\", \"\"((\"\"]\",1.0\r"}}) {
    EXPECT_EQ(scored(name, text), plain) << name;
  }
}

TEST_F(Tasks, ABadQuestionIsRefusedWithItsPlace) {
  const std::string good = R"({"context": "#", "choices": ["$", "%"], "answer": 0})";
  for (const auto& [bad, cause] :
       {std::pair<std::string, std::string>{
            R"({"context": "#", "choices": ["$", "%"], "answer": 2})", "\"answer\" is 2"},
        {R"({"ctx": "#", "endings": ["$", "%"], "label": ""})", "\"label\""},
        {R"({"context": "#", "choices": ["$", ""], "answer": 0})", "choice 1"},
        {R"({"context": "#", "choices": ["$"], "answer": 0})", "\"choices\""},
        {R"({"context": "#", "options": ["$", "%"], "answer": 0})", "\"options\""},
        {R"({"choices": ["$", "%"], "answer": 0, "context": ")" + std::string(3000, '#') + "\"}",
         "2048"}}) {
    write_file(scratch / "bad.jsonl", fmt::format("{}\n{}\n", good, bad));
    EXPECT_THAT(refusal(evaluating(scratch / "bad.jsonl")),
                AllOf(HasSubstr("bad.jsonl:2"), HasSubstr(cause)));
  }
}

TEST_F(Tasks, PerRecordGivesEachRecordItsLossAloneAndItsPlace) {
  const std::vector<Json> asked = json_lines(questions);
  std::string records;
  for (const Json& question : asked) {
    const std::string choice = question["choices"][0];
    // The choice's last byte stands in for the end-of-text.
    if (choice.back() == '!')
      records += Json{{"prompt", question["context"]}, {"completion", choice}}.dump() + "\n";
    else
      records += R"({"prompt": "#", "completion": "$"})"
                 "\n";
  }
  write_file(scratch / "pairs.jsonl", records);
  const Command eval = {"eval",
                        "model.pretrained=" + llama.string(),
                        "data.tokenizer=bytes",
                        "data.end_of_text=33",
                        "data.train=" + (scratch / "pairs.jsonl").string(),
                        "data.validation=0.9",
                        "--per-record",
                        lines};
  run(eval, 2);
  int compared = 0;
  const std::vector<Json> ours = json_lines(lines);
  for (const Json& line : ours) {
    const std::size_t index = line["record"].get<std::size_t>() - 1;
    const std::string choice = asked.at(index)["choices"][0];
    if (choice.back() != '!') continue;
    ++compared;
    EXPECT_EQ(line["tokens"], choice.size());
    EXPECT_NEAR(line["loss"], -expected["scores"][index][0].get<double>() / choice.size(), 2e-5);
  }
  EXPECT_GT(compared, 0);
  EXPECT_GT(ours.front()["record"], 1);
  EXPECT_EQ(ours.back()["record"], asked.size());
}

TEST_F(Tasks, PerRecordReplacesNoOtherFile) {
  fs::copy(questions, lines);
  EXPECT_THAT(refusal(evaluating(questions)), HasSubstr("--per-record"));
  EXPECT_EQ(json_lines(lines), json_lines(questions));
}

}  // namespace
}  // namespace plait::testing
