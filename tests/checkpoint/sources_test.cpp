// Weighted sources through the whole program.

#include <cmath>
#include <numeric>
#include <set>

#include <fmt/ranges.h>
#include <gmock/gmock.h>

#include "data/json.h"
#include "data/weights/checkpoint.h"
#include "data/words.h"
#include "tests/checkpoint/tiny_run.h"

namespace plait::testing {
namespace {

namespace fs = std::filesystem;
using ::testing::AllOf;
using ::testing::ContainsRegex;
using ::testing::HasSubstr;

std::vector<Json> logged(const TinyRun& run) {
  std::vector<Json> lines;
  const std::string metrics = run.scratch().read("run/metrics.jsonl");
  for (std::string_view rest = metrics; !rest.empty();) {
    lines.push_back(parse_json(take_line(rest), "metrics.jsonl"));
  }
  return lines;
}

// Paths are relative, as users write them.
class Sources : public ::testing::Test {
 protected:
  Sources() {
    fs::current_path(folder.path());
    write_text("a.txt", 8 * 20 + 1);
    write_text("b.txt", 8 * 10 + 1);
    write_text("c.txt", 8 * 10 + 1);
  }
  ~Sources() override { fs::current_path(original_); }

  std::string write_text(const std::string& name, Index bytes) const {
    std::string text;
    for (int n = 0; std::ssize(text) < bytes; ++n) text += fmt::format("{}{}", n * n, name);
    text.resize(bytes);
    folder.write(name, text);
    return text;
  }

  static Json json_of(const std::string& command, const Command& more, int ranks = 1) {
    const TinyRun run;
    const Outcome outcome =
        run_plait(joined({command, "--json"}, run.arguments(4, {1, more})), ranks);
    EXPECT_EQ(outcome.status, 0) << outcome.err;
    return parse_json(outcome.out, command);
  }

  const ScratchFolder folder;

 private:
  fs::path original_ = fs::current_path();
};

constexpr const char* three_to_one = "data.train=[{path: a.txt, weight: 3}, b.txt]";

TEST_F(Sources, ValidationIsPackedByItsOwnKindInTrainingAsInEval) {
  folder.write("template.jinja",
               "{% for m in messages %}{{ m.role }}:{{ m.content }};{% endfor %}"
               "{% if add_generation_prompt %}assistant:{% endif %}");
  folder.write("chats.jsonl", R"({"messages": [{"role": "user", "content": "a"},)"
                              R"( {"role": "assistant", "content": "b"}]})");
  const Command data = {"data={train: chats.jsonl, validation: a.txt, seq_len: 24}",
                        "data.chat_template=template.jinja"};
  const TinyRun run;
  run.train(1, {1, data});
  const Json result = json_of("eval", joined(data, {"model.pretrained=" + run.folder().string()}));
  EXPECT_NEAR(run.metrics().at(0).val_loss.value_or(0), result["loss"], 1e-6);
}

// With a rate of 0, a step of one sample has that sample's loss, whenever it comes. So the losses
// show which samples the program has read.
class ObservedSources : public Sources {
 protected:
  static Job observing(const Command& more) {
    return {1, joined({"optimizer.lr=0", "model.dropout=0", "train.global_batch=1"}, more)};
  }

  // Each letter of `turns` takes the next sample of that file, in the file's own order.
  static void expect_turns(const TinyRun& run, std::string_view turns) {
    const std::vector<StepMetrics> steps = run.metrics();
    ASSERT_EQ(steps.size(), turns.size());
    for (const char letter : std::set(turns.begin(), turns.end())) {
      const TinyRun alone;
      alone.train(std::ranges::count(turns, letter),
                  observing({fmt::format("data.train={}.txt", letter), in_order}));
      std::vector<double> expected, actual;
      for (const StepMetrics& step : alone.metrics()) expected.push_back(step.loss);
      for (const StepMetrics& step : steps) {
        if (turns[step.step - 1] == letter) actual.push_back(step.loss);
      }
      EXPECT_EQ(actual, expected) << letter;
    }
  }

  static constexpr const char* in_order = "data.shuffle=false";
};

TEST_F(ObservedSources, GoOnFromWhereTheyWereAsWeightsAndTheListChange) {
  const TinyRun run;
  const auto go_on = [&](Index steps, const Command& more) {
    return run.attempt(steps, observing(joined({in_order}, more)));
  };
  const std::string allowed = "checkpoint.allow_changed_data=true";
  go_on(3, {"data.train=a.txt"});
  expect_error(go_on(6, {three_to_one}), 2, {"b.txt", "tokens", allowed});
  EXPECT_THAT(go_on(6, {three_to_one, allowed}).out, HasSubstr("1 new source"));
  go_on(11, {"data.train=[{path: a.txt, weight: 0.75}, {path: b.txt, weight: 0.25}]"});
  EXPECT_THAT(go_on(15, {"data.train=[{path: b.txt, weight: 3}, a.txt]"}).out,
              AllOf(HasSubstr("weights"), HasSubstr("changed")));
  go_on(22, {"data.train=[b.txt, {path: a.txt, weight: 0}]"});
  expect_error(go_on(24, {"data.train=a.txt"}), 2, {"lacks", "b.txt", "weight of 0"});
  go_on(24, {"data.train=a.txt", allowed});
  // At 3 to 1, the lighter source has the second of every four samples.
  expect_turns(run, std::string("aaa") + "abaaabaa" + "babb" + "bbbbbbb" + "aa");
}

TEST_F(ObservedSources, KeepTheirPlaceWhenOneIsAddedAsTheSequenceGrows) {
  const TinyRun run;
  run.train(6, observing({"model.type=llama", "data.train=a.txt"}));
  run.train(7, observing({"model.type=llama", three_to_one, "data.seq_len=16",
                          "checkpoint.allow_changed_data=true"}));
  // Six samples of 8 tokens are three of 16.
  const std::vector<SavedSource> sources = Checkpoint(run.checkpoint(7)).info().sources;
  EXPECT_EQ(sources.at(0).start, 3);
  EXPECT_EQ(sources.at(1).start, 0);
}

TEST_F(ObservedSources, KeepTheirShuffledOrderWhenTheyChangePlaces) {
  const std::string only_c = "data.train=[{path: b.txt, weight: 0}, c.txt]";
  const TinyRun whole, moved, first;
  whole.train(10, observing({only_c}));
  moved.train(3, observing({only_c}));
  moved.train(6, observing({"data.train=[c.txt, {path: b.txt, weight: 0}]"}));
  moved.train(8, observing({"data.train=c.txt", "checkpoint.allow_changed_data=true"}));
  moved.train(10, observing({"data.train=c.txt"}));
  expect_curve(moved.metrics(), whole.metrics(), 10, 0);
  first.train(10, observing({"data.train=c.txt"}));
  EXPECT_FALSE(std::ranges::equal(first.metrics(), whole.metrics(), {}, &StepMetrics::loss,
                                  &StepMetrics::loss));
}

TEST_F(Sources, AThousandKeepTheirSharesAcrossAResumeOnAnotherLayout) {
  constexpr Index sources = 1000, batch = 120, steps = 25;
  std::vector<double> weights;
  std::vector<std::string> entries;
  for (Index i = 0; i < sources; ++i) {
    weights.push_back(i % 100 == 0 ? 200 : 1 + i % 7);
    entries.push_back(fmt::format("{{path: {0}, weight: {1}}}", i, weights.back()));
    write_text(std::to_string(i), 8 * (3 + i % 5) + 1);
  }
  const Command data = {fmt::format("data.train=[{}]", fmt::join(entries, ",")), "train.exact=true",
                        fmt::format("train.global_batch={}", batch)};

  const Json samples =
      json_of("preview", joined(data, {fmt::format("--samples={}", steps * batch)}))["samples"];
  ASSERT_EQ(samples.size(), steps * batch);
  const double total = std::accumulate(weights.begin(), weights.end(), 0.0);
  std::vector<Index> counts(sources);
  double worst = 0;
  Index prefix = 0;
  for (const Json& sample : samples) {
    ++prefix;
    ++counts.at(std::stoi(sample["source"].get<std::string>()));
    for (Index i = 0; i < sources; ++i) {
      worst = std::max(worst, std::abs(counts[i] - prefix * weights[i] / total));
    }
  }
  EXPECT_LT(worst, 2);

  // Those very samples, as the records of one file, are what the run must have trained on.
  std::string records;
  for (const Json& sample : samples) {
    for (const Json& id : sample["inputs"]) records += id.get<char>();
    records += sample["targets"].back().get<char>();
    records += '\0';
  }
  folder.write("previewed.txt", records);
  const TinyRun previewed;
  previewed.train(steps, {1, joined(data, {"data={train: previewed.txt, packing: records, "
                                           "shuffle: false}"})});

  const TinyRun whole, resumed;
  // Far fewer descriptors than sources.
  const Outcome outcome = run_command(
      joined({"sh", "-c", "ulimit -n 256 && exec \"$@\"", "sh"}, whole.command(steps, {1, data})));
  ASSERT_EQ(outcome.status, 0) << outcome.err;
  expect_curve(whole.metrics(), previewed.metrics(), steps, 1e-5);
  resumed.train(11, layout(2, 1, 1, joined(data, {"parallel.data.zero=3"})));
  resumed.train(steps, layout(1, 2, 2, data));
  expect_curve(resumed.metrics(), whole.metrics(), steps, 0);
  EXPECT_EQ(logged(resumed).back().at("state_hash"), logged(whole).back().at("state_hash"));
}

TEST_F(Sources, ValidationGivesEachOnesLossUnderItsPathAsWritten) {
  const std::string a = write_text("a.txt", 330), b = write_text("b\".txt", 170);
  write_text("tiny.txt", 20);
  folder.write("a-end.txt", a.substr(330 - 33));
  folder.write("b-end.txt", b.substr(170 - 17));
  const Command data = {"data.train=[{path: ./a.txt, weight: 0.1}, 'b\".txt', tiny.txt]",
                        "data.validation=0.1"};
  const TinyRun run;
  EXPECT_THAT(run.train(2, layout(2, 1, 1, data)).err,
              AllOf(HasSubstr("tiny.txt"), HasSubstr("no validation")));
  // Its config.yaml has absolute paths.
  ASSERT_EQ(run_plait({"train", run.folder() / "config.yaml", "train.steps=3"}).status, 0);
  EXPECT_FALSE(logged(run).front().contains("val_losses"));
  const Json last = logged(run).back();

  const Command trained = {"model.pretrained=" + run.folder().string()};
  const double on_a = json_of("eval", joined(trained, {"data.validation=a-end.txt"}))["loss"];
  const double on_b = json_of("eval", joined(trained, {"data.validation=b-end.txt"}))["loss"];
  ASSERT_EQ(last.at("val_losses").size(), 2);
  EXPECT_NEAR(last["val_losses"].at("./a.txt"), on_a, 1e-5);
  EXPECT_NEAR(last["val_losses"].at("b\".txt"), on_b, 1e-5);
  EXPECT_NEAR(last["val_loss"], (32 * on_a + 16 * on_b) / 48, 1e-5);

  EXPECT_NEAR(json_of("eval", joined(trained, data))["losses"].at("./a.txt"), on_a, 1e-5);
  const Json of_files =
      json_of("eval", joined(trained, {three_to_one, "data.validation=[a-end.txt, b-end.txt]"}));
  EXPECT_NEAR(of_files["losses"].at("b-end.txt"), on_b, 1e-5);
  EXPECT_EQ(of_files["tokens"], 48);

  const Command check = joined(data, {"train.steps=3", "--against=" + run.folder().string()});
  EXPECT_EQ(json_of("parity", check)["match"], true);
}

TEST_F(Sources, AnEpochIsAllTheirSamplesAndTheStartShowsHowOftenEachIsRead) {
  const TinyRun run;
  const Command arguments = {run.scratch() / "tiny.yaml", three_to_one, "train.epochs=4"};
  const Outcome outcome =
      run_plait(joined({"train", "output=" + run.folder().string()}, arguments));
  // Four times 20 + 10 samples, of which 90 and 30.
  EXPECT_EQ(run.metrics().size(), 120 / 6);
  const auto has_table = AllOf(ContainsRegex("75.00% +4.50 +161  a.txt\n"),
                               ContainsRegex("25.00% +3.00 +81  b.txt\n"));
  EXPECT_THAT(outcome.out, has_table);
  EXPECT_THAT(run_plait(joined({"preview"}, arguments)).out,
              AllOf(has_table, HasSubstr("sample 2, places 0 to 7, from b.txt")));
  EXPECT_EQ(run_plait(joined({"plan"}, arguments)).status, 0);
}

TEST_F(Sources, AreEachPackedAsTheyWouldBeAlone) {
  std::string chats, records;
  for (int n = 0; n < 12; ++n) {
    chats += fmt::format("{{\"instruction\": \"{}\", \"output\": \"{}\"}}\n", n, n * n);
    records += fmt::format("{{\"text\": \"r{}\"}}\n", n * n);
  }
  folder.write("chats.jsonl", chats);
  folder.write("records.jsonl", records);
  folder.write("t.jinja", "{% for m in messages %}{{ m.content + '\\x00' }}{% endfor %}");
  for (const std::string packing : {"auto", "stream", "documents", "records"}) {
    const Command common = {"data={chat_template: t.jinja, shuffle: false, validation: 0.4}",
                            "data.packing=" + packing};
    const Command both =
        joined(common, {"data.train=[{path: chats.jsonl, weight: 1}, records.jsonl]"});
    const Json samples = json_of("preview", joined(both, {"--samples=4"}))["samples"];
    const Json losses = json_of("eval", both)["losses"];
    for (const auto& [first, name] : {std::pair{0, "chats.jsonl"}, {1, "records.jsonl"}}) {
      const Command alone = joined(common, {fmt::format("data.train={}", name)});
      Json expected = json_of("preview", alone)["samples"];
      for (Json& sample : expected) sample["source"] = name;
      EXPECT_EQ(Json({samples.at(first), samples.at(first + 2)}), expected) << packing;
      EXPECT_NEAR(losses.at(name), json_of("eval", alone)["loss"], 1e-5) << packing;
    }
    EXPECT_EQ(json_of("parity", joined(both, {"--against=single"}), 2)["match"], true) << packing;
  }
}

TEST_F(Sources, GoOnAsManyTokensInAtAnotherLength) {
  const TinyRun run;
  const Command data = {three_to_one, "model={type: llama, hidden: 24}"};
  run.train(2, {1, data});
  run.train(3, {1, joined(data, {"data.seq_len=4"})});
  const std::vector<SavedSource> saved = Checkpoint(run.checkpoint(3)).info().sources;
  ASSERT_EQ(saved.size(), 2);
  EXPECT_EQ(saved[0].start, 2 * 9);
  EXPECT_EQ(saved[1].start, 2 * 3);
}

TEST_F(Sources, ThatNoRunCouldHaveSavedMakeACheckpointDamaged) {
  const TinyRun run;
  run.train(1, {1, {three_to_one}});
  edit_index(run.checkpoint(1), "\"start\":0", "\"start\":7");
  expect_error(run.attempt(2, {1, {three_to_one}}), 2, {"damaged", "start"});
}

}  // namespace
}  // namespace plait::testing
