#include <regex>

#include <fmt/format.h>
#include <gmock/gmock.h>

#include "launcher/report/chart.h"
#include "launcher/report/short_names.h"
#include "tests/support/program.h"
#include "tests/support/scratch_folder.h"

namespace plait::testing {
namespace {

using ::testing::AllOf;
using ::testing::Contains;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::Not;
using ::testing::SizeIs;
using Words = std::vector<std::string>;

// What the pattern's group holds, at each match.
Words matches(const std::string& text, const std::string& pattern) {
  const std::regex expression(pattern);
  return {std::sregex_token_iterator(text.begin(), text.end(), expression, 1), {}};
}

Words chart_titles(const std::string& page) { return matches(page, "aria-label=\"([^\"]*)\""); }

std::string chart(const std::string& page, const std::string& title) {
  const std::size_t start = page.find("aria-label=\"" + title + "\"");
  if (start == std::string::npos) throw std::runtime_error("The page has no chart of " + title);
  return page.substr(start, page.find("</figure>", start) - start);
}

// From the bottom up.
Words vertical_labels(const std::string& chart) { return matches(chart, "\"end\">([-0-9][^<]*)<"); }

class Report : public ::testing::Test {
 protected:
  // A flat loss of 2, but for `spike` at the middle step.
  std::string write_run(const std::string& name, int steps, double spike, std::string_view config) {
    std::string lines;
    for (int step = 1; step <= steps; ++step) {
      lines += fmt::format(R"({{"step": {}, "loss": {}, "grad_norm": 1}})"
                           "\n",
                           step, step == steps / 2 ? spike : 2);
    }
    return write_metrics(name, lines, config);
  }

  std::string write_metrics(const std::string& name, std::string_view lines,
                            std::string_view config = "") {
    if (!config.empty()) folder.write(name + "/config.yaml", config);
    return folder.write(name + "/metrics.jsonl", lines).parent_path();
  }

  std::string page_for(Words arguments) {
    arguments.insert(arguments.begin(), {"report", "--out", folder / "page.html"});
    const Outcome outcome = run_plait(arguments);
    EXPECT_EQ(outcome.status, 0) << outcome.err;
    return folder.read("page.html");
  }

  const ScratchFolder folder;
};

TEST_F(Report, ShowsTheLossDifferenceAndOnlyTheKeysThatDiffer) {
  folder.write("a/resolved.json", R"({"train.threads": "2"})");
  folder.write("b/resolved.json", R"({"train.threads": "4"})");
  const std::string page =
      page_for({write_run("a", 10, 2, "train:\n  seed: 1\n  threads: auto\n"),
                write_run("b", 10, 2.25, "train:\n  seed: 1\n  threads: auto\n"),
                folder.write("theirs.csv", "step,loss\n3,1.5\n99,9")});
  EXPECT_THAT(page, AllOf(HasSubstr("<td>0.25</td>"), HasSubstr("<td>0.5</td>"),
                          HasSubstr("<td>train.threads</td><td>auto (2)</td><td>auto (4)</td>"),
                          Not(HasSubstr("train.seed"))));
}

TEST_F(Report, ShowsAValidationLossAtAStepThatHasNoTrainingLoss) {
  const std::string page = page_for({folder.write(
      "trainer_state.json",
      R"({"log_history": [{"step": 2, "loss": 3.5}, {"step": 3, "eval_loss": 2.5625}]})")});
  EXPECT_THAT(page, AllOf(HasSubstr("<td>2</td><td>0</td><td>3.5000</td><td>2.5625</td>"),
                          HasSubstr("<figcaption>Validation loss")));
}

TEST_F(Report, NamesAndValuesStayText) {
  const std::string page = page_for(
      {write_run("<b>\"'&", 1, 2, "<b>: <b>"), write_run("b", 0, 2, ""),
       write_metrics("c",
                     R"({"step": 1, "loss": 1, "<b>_loss": 1, "val_losses": {"<b>/<b>": 1}})")});
  EXPECT_THAT(page, AllOf(HasSubstr("&lt;b&gt;&quot;&#39;&amp;"), Not(HasSubstr("<b>")),
                          Not(HasSubstr("nan"))));
}

TEST_F(Report, ALongRunStaysSmallAndKeepsItsSpike) {
  const std::string page = page_for({write_run("long", 100'000, 7.125, "")});
  EXPECT_LT(page.size(), 200'000);
  EXPECT_THAT(page, HasSubstr("from 2 to 7.125"));
}

TEST_F(Report, TakesATildeThatNoShellHasExpanded) {
  write_run("a", 2, 2, "");
  const Outcome outcome =
      run_command({"env", "HOME=" + folder.path().string(), plait_command({}).front(), "report",
                   "~/a", "--out=~/page.html"});
  EXPECT_EQ(outcome.status, 0) << outcome.err;
  EXPECT_TRUE(exists(folder / "page.html"));
}

TEST_F(Report, RefusesAMissingRunAndNeverOverwritesData) {
  const std::string run = write_run("a", 2, 2, "");
  EXPECT_EQ(run_plait({"report", folder / "none", "--out", folder / "page.html"}).status, 2);
  EXPECT_EQ(run_plait({"report", run, "--out", run + "/metrics.jsonl"}).status, 2);
}

TEST_F(Report, GivesTheBestValidationLossAndDrawsItWithTheTrainingLoss) {
  const std::string page = page_for({write_metrics("a", R"({"step": 1, "loss": 4, "val_loss": 3.5}
      {"step": 2, "loss": 3, "val_loss": 2.25}
      {"step": 3, "loss": 2, "val_loss": null}
      {"step": 5, "loss": 1, "val_loss": 2.75})")});
  EXPECT_THAT(page, AllOf(HasSubstr("<th>Best validation loss</th><th>Best at step</th>"),
                          HasSubstr("<td>2.7500</td><td>2.2500</td><td>2</td>")));
  // Step 2 is a quarter of the way from pixel 66 to pixel 540.
  EXPECT_THAT(chart(page, "Loss"), AllOf(HasSubstr("a, step 2: 3\na, validation, step 2: 2.25\n"),
                                         HasSubstr("cx=\"184.5\"")));
}

TEST_F(Report, RunsWithOneBatchSizeShareAnAxisOfTokens) {
  const std::string config = "{data: {seq_len: 500}, train: {global_batch: 8}}";
  const std::string page = page_for({write_run("a", 5, 2, config), write_run("b", 3, 2, config)});
  EXPECT_THAT(page, AllOf(HasSubstr("<td>20,000</td><td>5</td>"), Not(HasSubstr("by tokens"))));
  // 10,000 tokens are 2.5 steps: 3/8 of the way from pixel 66 to pixel 540.
  EXPECT_THAT(matches(chart(page, "Loss"), "x=\"(\\d+)[^>]*>10k<"), ElementsAre("243"));
}

TEST_F(Report, CountsTokensAcrossAChangeOfTheBatch) {
  const std::string run = write_metrics("a", R"({"step": 1, "loss": 4, "batch_tokens": 100}
      {"step": 2, "loss": 3, "batch_tokens": 100}
      {"step": 3, "loss": 2, "batch_tokens": 400, "val_loss": 2.5})",
                                        "{data: {seq_len: 50}, train: {global_batch: 8}}");
  const std::string page = page_for({run, folder.write("theirs.csv", "step,loss\n1,5\n2,4")});
  EXPECT_THAT(chart(page, "Loss by tokens"),
              AllOf(HasSubstr("a, token 200: 3\n"), HasSubstr("a, validation, token 600: 2.5\n"),
                    Not(HasSubstr("theirs"))));
  EXPECT_THAT(chart(page_for({run}), "Loss"), Not(HasSubstr("tokens")));
}

TEST_F(Report, ARunLogsTheTokensOfEachBatch) {
  const std::string run = folder / "run";
  for (const Words& part : {Words{"train.steps=1", "train.global_batch=2"},
                            Words{"train.steps=2", "train.global_batch=5"}}) {
    const Outcome outcome =
        run_plait({"train", "model={type: gpt2, layers: 1, hidden: 16, heads: 2}",
                   "data.seq_len=16", "train.device=cpu", "output=" + run, part[0], part[1]});
    ASSERT_EQ(outcome.status, 0) << outcome.err;
  }
  EXPECT_THAT(page_for({run}), HasSubstr("<td>112</td><td>2</td>"));  // (2 + 5) x 16
}

TEST_F(Report, DrawsTheSizeOfTheDifferenceByDecades) {
  const std::string baseline = write_run("a", 3, 2, "");
  const std::string other = write_metrics("b", R"({"step": 1, "loss": 2}
      {"step": 2, "loss": 2.000001}
      {"step": 3, "loss": 1.99})");
  const std::string sizes = chart(page_for({baseline, other}), "Size of that difference");
  EXPECT_THAT(vertical_labels(sizes), ElementsAre("1e-6", "1e-5", "0.0001", "0.001", "0.01"));
  EXPECT_THAT(sizes, AllOf(HasSubstr("b, step 3: 0.01\n"), Not(HasSubstr("step 1"))));
  EXPECT_THAT(chart_titles(page_for({baseline, baseline})),
              AllOf(Contains("Loss minus that of a"), Not(Contains("Size of that difference"))));
}

TEST_F(Report, DrawsEachTermOfTheLossAndTheExpertsLoad) {
  const std::string page = page_for(
      {write_run("dense", 2, 2, ""),
       write_metrics("sparse", R"({"step": 1, "loss": 2, "z_loss": 0.5, "expert_load": 1.75}
           {"step": 2, "loss": 2, "z_loss": null, "gate_loss": 0.125, "val_loss": 3})")});
  EXPECT_THAT(matches(chart(page, "z_loss"), "<title>([^<]*)"),
              ElementsAre("sparse, step 1: 0.5\n"));
  EXPECT_THAT(chart(page, "gate_loss"), HasSubstr("sparse, step 2: 0.125\n"));
  EXPECT_THAT(chart(page, "expert_load"), HasSubstr("sparse, step 1: 1.75\n"));
  EXPECT_THAT(chart_titles(page), Not(Contains("val_loss")));
}

TEST_F(Report, ListsAThousandSourcesAndDrawsTheWorstSix) {
  std::string lines;
  for (const int step : {1, 2}) {
    std::string losses;
    for (int i = 0; i < 1000; ++i) {
      losses += fmt::format(R"({}"/data/s{}.txt": {})", i == 0 ? "" : ", ", i, i + step);
    }
    lines += fmt::format("{{\"step\": {}, \"loss\": 2, \"val_losses\": {{{}}}}}\n", step, losses);
  }
  const std::string page = page_for({write_metrics("a", lines)});
  EXPECT_THAT(matches(page, "title=\"(/data/s\\d+.txt)"), SizeIs(1000));
  EXPECT_THAT(page, HasSubstr(">s7.txt</span></td><td>9.0000 <small>best 8.0000 at step 1<"));
  EXPECT_THAT(matches(page, "aria-label=\"s(\\d+)"),
              ElementsAre("999", "998", "997", "996", "995", "994"));
  EXPECT_LT(page.size(), 200'000);
}

TEST_F(Report, RefusesSourcesLossesThatAreNoObject) {
  const std::string run = write_metrics("a", R"({"step": 1, "loss": 2, "val_losses": [1]})");
  const Outcome outcome = run_plait({"report", run, "--out", folder / "page.html"});
  EXPECT_EQ(outcome.status, 2);
  EXPECT_THAT(outcome.err, HasSubstr("metrics.jsonl:1: val_losses is [1]"));
}

TEST_F(Report, ARunThatBlewUpDoesNotFlattenTheLosses) {
  const std::string sound = write_metrics("sound", R"({"step": 1, "loss": 5, "lr": 1}
      {"step": 4, "loss": 2, "lr": 1})");
  const std::string hot = write_metrics("hot", R"({"step": 1, "loss": 5, "lr": 60}
      {"step": 2, "loss": 1}
      {"step": 3, "loss": 3e9}
      {"step": 4, "loss": null, "tokens_per_s": 1, "skipped": true})");
  const std::string page = page_for({sound, hot});
  EXPECT_THAT(matches(page, "(\\w+) blew up"), ElementsAre("hot"));
  EXPECT_THAT(page, HasSubstr("<td>4</td><td>1</td><td>not finite</td>"));
  EXPECT_THAT(vertical_labels(chart(page, "Loss")), ElementsAre("1", "2", "3", "4", "5"));
  EXPECT_EQ(vertical_labels(chart(page, "Learning rate")).back(), "60");
  EXPECT_EQ(vertical_labels(chart(page_for({hot}), "Loss")).back(), "10");
}

TEST_F(Report, AStepInWhichNoTokenCountsIsNoBlowUp) {
  const std::string page = page_for({write_metrics("a", R"({"step": 1, "loss": 5}
      {"step": 2, "loss": null, "tokens_per_s": null, "skipped": true})")});
  EXPECT_THAT(page, AllOf(HasSubstr("<td>0</td><td>5.0000</td>"), Not(HasSubstr("blew up"))));
}

TEST_F(Report, TheFirstReleasesMetricsGiveEveryChartThatTheyHaveNumbersFor) {
  const std::string page = page_for({source_path("tests/launcher/first-release/metrics.jsonl")});
  EXPECT_THAT(chart_titles(page),
              ElementsAre("Loss", "Loss after the first fifth", "Gradient norm", "Learning rate",
                          "Throughput, tokens/s", "Peak memory of the largest rank, GB"));
  EXPECT_THAT(page, AllOf(HasSubstr(">first-release</span>"), Not(HasSubstr("&ndash;"))));
}

TEST(ShortNames, KeepWhatTellsThePathsApart) {
  EXPECT_THAT(short_names({"/runs/a/", "/x/b", "/y/./b", "/runs/a", "c", "z/c", "/"}),
              ElementsAre("a", "x/b", "y/b", "a (2)", "c", "z/c", "/"));
}

TEST(ChartAxis, LabelsRoundValuesInOneStyle) {
  const auto labels = [](const ChartAxis& axis) {
    Words words;
    for (const Tick& tick : axis.ticks()) words.push_back(tick.label);
    return words;
  };
  EXPECT_THAT(labels({0, 1, false, 0, 1500}), ElementsAre("0", "500", "1,000", "1,500"));
  EXPECT_THAT(labels({0, 1, false, 0, 15'000}), ElementsAre("0", "5k", "10k", "15k"));
  EXPECT_THAT(labels({0, 1, false, 0, 1.6e9}), ElementsAre("0", "500M", "1B", "1.5B"));
  EXPECT_THAT(labels({0, 1, false, 0, 1.6e-4}), ElementsAre("0", "5e-5", "1e-4", "1.5e-4"));
  EXPECT_THAT(labels({0, 1, true, 0, 1.5}), ElementsAre("1", "2", "5", "10", "20"));
}

}  // namespace
}  // namespace plait::testing
