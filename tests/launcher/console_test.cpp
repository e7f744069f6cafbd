#include "launcher/run/console.h"

#include <cmath>

#include <gmock/gmock.h>

#include "data/words.h"
#include "kernels/registry.h"
#include "launcher/config/config.h"
#include "launcher/run/progress_lines.h"
#include "launcher/run/summary.h"
#include "launcher/training/compute.h"
#include "tests/support/program.h"

namespace plait::testing {
namespace {

using ::testing::AllOf;
using ::testing::ContainsRegex;
using ::testing::EndsWith;
using ::testing::HasSubstr;
using ::testing::Not;

void expect_to_fit(std::string_view text) {
  while (!text.empty()) {
    const std::string_view line = take_line(text);
    EXPECT_LE(line.size(), 80) << line;
  }
}

TEST(Console, AStepShowsHowTheModelLearnsAndHowFast) {
  StepMetrics metrics = {1, 5.54321, 0.5, 3e-4, 1024, 0.01234, 38'200'000};
  metrics.epoch = 0.25;
  // 2,048 tokens a step at 1,024 a second leave 99 x 2 s.
  RunSetup setup = {.steps = 100, .global_batch = 16, .sequence = 128};
  EXPECT_EQ(ProgressLines(setup).lines_for(metrics),
            "step   1/100  epoch 0.25  loss  5.5432  lr 3.00e-04  grad norm 0.500\n"
            "        1,024 tokens/s, 0.0123 TFLOPS, 38.2 MB, 3m18s left\n");
  setup.peak_tflops = 0.1;
  EXPECT_THAT(ProgressLines(setup).lines_for(metrics), HasSubstr("TFLOPS, 12.3% MFU, 38.2 MB"));
}

TEST(Console, TheLinesOfALongRunThatHasGoneWrongStillFit) {
  StepMetrics metrics = {999'999, 3.2e30,          4.5e25, 1e-12, 123'456'789,
                         1234.5,  141'000'000'000, 1e9,    true};
  metrics.epoch = 12345.678;
  const std::string lines =
      ProgressLines(
          {.steps = 9'000'000, .global_batch = 8192, .sequence = 8192, .peak_tflops = 2250})
          .lines_for(metrics);
  EXPECT_EQ(count_occurrences(lines, "\n"), 4);
  expect_to_fit(lines);
}

TEST(Console, AFastRunShowsRoundStepsAndEveryEvent) {
  ProgressLines lines({.steps = 2005, .global_batch = 2048});
  std::string log;
  for (Index step = 1; step <= 2005; ++step) {
    StepMetrics metrics = {.step = step, .tokens_per_s = 1e6, .skipped = step == 7};
    if (step == 13) metrics.val_loss = 2;
    if (step == 13) metrics.val_losses = {{"a.txt", 1.5}, {"b.txt", 2.5}};
    log += lines.lines_for(metrics);
  }
  EXPECT_EQ(count_occurrences(log, "/2005"), 200 + 4);
  EXPECT_EQ(count_occurrences(log, "tokens/s"), 20 + 2);
  EXPECT_THAT(log, AllOf(HasSubstr("skipped"), HasSubstr("validation loss 2.0000 at step 13\n"),
                         HasSubstr("2.5000 on b.txt\n"), EndsWith(" 0s left\n")));
}

TEST(Console, TheSummaryAveragesTheLastLossesAndNamesTheLowestValidation) {
  RunSummary summary;
  for (Index step = 1; step <= 20; ++step) {
    summary.note({.step = step,
                  .loss = 1.0 * step,
                  .lr = 1e-3,
                  .val_loss = 1 + std::abs(step - 7),
                  .epoch = step / 8.0});
  }
  EXPECT_EQ(summary.text(11, 1000, 125),
            "done    10 steps from step 11 on and 10,000 tokens in 2m05s, up to epoch 2.50\n"
            "loss    15.5000 in training, over the last 10 steps\n"
            "        14.0000 in validation, whose lowest was 1.0000 at step 7\n");
  EXPECT_THAT(next_commands("plait", "a", Prompting::chat), HasSubstr("pretrained=a --chat\n"));
  EXPECT_THAT(next_commands("plait", "a", Prompting::none), Not(HasSubstr("generate")));
}

TEST(Console, AJobThatChangedNoWeightIsNotDone) {
  RunSummary summary;
  summary.note({.step = 1, .loss = 1.0, .lr = 1e-3});
  summary.note({.step = 2, .loss = 1.0, .lr = 0});
  EXPECT_THAT(summary.text(1, 1000, 1), ::testing::StartsWith("done "));
  EXPECT_THAT(summary.text(2, 1000, 1), ::testing::StartsWith("ended "));
}

// The peaks are those of NVIDIA's data sheets, without sparsity.
TEST(Console, MfuNeedsAChipWhosePeakIsKnown) {
  const auto peak = [](const std::string& chip, DType precision = DType::bf16) {
    return peak_tflops({.description = "GPU 0, " + chip + " (sm_90, 85.0 GB)"}, precision);
  };
  EXPECT_EQ(peak("NVIDIA H100 80GB HBM3"), 989);
  EXPECT_EQ(peak("NVIDIA H200", DType::f32), 67);
  EXPECT_EQ(peak("NVIDIA A100-PCIE-40GB"), 312);
  for (const char* other : {"NVIDIA H100 PCIe", "NVIDIA H200 NVL", "NVIDIA RTX A1000", "NVIDIA L4",
                            "NVIDIA A100-SXM4-40GB MIG 1g.5gb"}) {
    EXPECT_EQ(peak(other), std::nullopt) << other;
  }
  EXPECT_EQ(peak_tflops({.description = "a cpu", .host_memory = true}, DType::f32), std::nullopt);
}

TEST(Console, AGpuIsKnownByItsDriverOrOnTheBus) {
  const ScratchFolder host;
  const auto add = [&](const std::string& slot, const char* vendor, const char* kind) {
    host.write("sys/bus/pci/devices/" + slot + "/vendor", vendor);
    host.write("sys/bus/pci/devices/" + slot + "/class", kind);
    return has_nvidia_gpu(host.path());
  };
  EXPECT_FALSE(has_nvidia_gpu(host.path()));
  EXPECT_FALSE(add("other-graphics", "0x8086\n", "0x030000\n"));
  EXPECT_FALSE(add("bridge", "0x10de\n", "0x060400\n"));
  EXPECT_TRUE(add("gpu", "0x10de\n", "0x030200\n"));
  host.write("sandbox/dev/nvidiactl", "");
  EXPECT_TRUE(has_nvidia_gpu(host / "sandbox"));
}

TEST(Console, AWholeRunFitsAndEndsInCommandsThatWork) {
  const ScratchFolder folder;
  std::filesystem::create_symlink(plait_command({}).front(), folder / "plait");
  const auto shell = [&](const std::string& script) {
    return run_command({"sh", "-ec", "cd \"$1\"\n" + script, "sh", folder.path()});
  };
  const std::string train =
      "./plait train model.layers=1 data.seq_len=16 data.validation=0.002 lora.rank=2 "
      "train.device=cpu train.exact=true \"output=runs/it's a run with a rather long name\" ";
  expect_to_fit(shell(train + "train.steps=2").out);
  const Outcome outcome = shell(train + "train.steps=3 optimizer.decay=constant");
  ASSERT_EQ(outcome.status, 0) << outcome.err;
  expect_to_fit(outcome.out);
  EXPECT_THAT(outcome.out, AllOf(ContainsRegex("step 3/3  epoch 0.00  loss .*  lr 3.00e-04"),
                                 HasSubstr("1 step from step 3 on and 256 tokens"),
                                 HasSubstr("over the last 3 steps"), Not(HasSubstr("MFU"))));
  const std::string_view heading = "Try next:\n";
  const Outcome next = shell(outcome.out.substr(outcome.out.find(heading) + heading.size()));
  EXPECT_EQ(next.status, 0) << next.err;
  EXPECT_THAT(next.out, HasSubstr("The"));
  EXPECT_TRUE(exists(folder / "runs/it's a run with a rather long name/report.html"));
}

TEST(Help, LeadsToTheKeysWhichAreAConfig) {
  for (const Command& help : {Command{"--help"}, {"train", "--help"}, {"eval", "--help"}}) {
    EXPECT_THAT(run_plait(help).out, HasSubstr("'plait help config'"));
  }
  const std::string keys = run_plait({"help", "config"}).out;
  EXPECT_THAT(keys, AllOf(HasSubstr("docs/config.md"), HasSubstr("\n  cooldown_steps: ~\n")));
  EXPECT_EQ(load_config(ScratchFolder().write("keys.yaml", keys), {}).train.steps, 100);
}

}  // namespace
}  // namespace plait::testing
