// Runs on 8 ranks.

#include "launcher/parity/parity.h"

#include <cmath>

#include <fmt/format.h>

#include "parallel/ranks/tree.h"
#include "tests/layouts/harness/faults.h"
#include "tests/support/errors.h"
#include "tests/support/mpi/world.h"
#include "tests/support/program.h"
#include "tests/support/scratch_folder.h"

namespace plait::testing {
namespace {

using ::testing::AllOf;
using ::testing::ContainsRegex;
using ::testing::HasSubstr;
using ::testing::Not;
using Tamper = std::function<void(Program&)>;

// A batch of 6, which the baseline's 8 data ranks do not divide. The text is one that never
// changes, as the built-in corpus does with every edit of the manual.
Verdict check(const std::string& against, std::vector<std::string> overrides = {},
              const Tamper& tamper = {}) {
  overrides.insert(overrides.begin(),
                   {"model.layers=3", "model.hidden=36", "model.heads=3", "model.dropout=0.1",
                    "data.seq_len=11", "parallel.pipeline.size=2", "parallel.tensor.size=2",
                    "train.steps=4", "train.global_batch=6", "train.device=cpu", "train.threads=1",
                    "data.train=" + source_path("LICENSE").string()});
  return check_parity(load_config("", overrides), make_registry(), world(), against,
                      [&](const Workload& workload, int rank) {
                        Program program = compile_training(workload, rank);
                        if (tamper) tamper(program);
                        return program;
                      });
}

std::string first_fault(const Verdict& verdict) {
  const std::vector<GradientDifference> faulty = verdict.faulty_gradients();
  return faulty.empty() ? "" : faulty[0].parameter;
}

TEST(Parity, MatchesEveryBaseline) {
  for (const char* baseline : {"zero3", "zero2", "zero1", "ddp", "single"}) {
    const Verdict verdict = check(baseline);
    EXPECT_TRUE(verdict.match()) << to_text(verdict);
    EXPECT_EQ(verdict.steps.size(), 4);
    // Per block, 10 tensors and 6 parts of the QKV. Then two embeddings and the last norm.
    EXPECT_EQ(verdict.gradients.size(), 3 * 16 + 4);
    EXPECT_THAT(to_json(verdict),
                AllOf(HasSubstr(R"("match":true)"), HasSubstr(R"("first_step":null)"),
                      HasSubstr(R"("module":null)"), HasSubstr(R"("parameters":[])")));
  }
}

TEST(Parity, HoldsInBf16AndWithTheFastSoftmax) {
  for (const char* option : {"train.precision=bf16", "attention.fast_softmax=true"}) {
    const Verdict verdict = check("zero3", {option, "parallel.data.zero=2", "train.steps=15"});
    EXPECT_TRUE(verdict.match()) << to_text(verdict);
  }
}

TEST(Parity, HoldsWhereEachQuerySeesOneKeyAndSoHasNoGradient) {
  for (const char* option : {"data.seq_len=1", "model.window=1"}) {
    const Verdict verdict = check("single", {option});
    EXPECT_TRUE(verdict.match()) << to_text(verdict);
  }
}

TEST(Parity, HoldsOnContextRanks) {
  for (const char* mode : {"train.exact=false", "train.exact=true"}) {
    const Verdict verdict =
        check("zero3", {"parallel.context.size=2", "model.heads=6", "data.seq_len=300",
                        "train.steps=1", "train.micro_batch=1", mode});
    EXPECT_TRUE(verdict.match()) << to_text(verdict);
  }
}

std::vector<std::string> sparse(std::vector<std::string> more) {
  more.insert(more.begin(), {"model.type=mixtral", "model.experts=13", "parallel.expert.size=2"});
  return more;
}

TEST(Parity, HoldsOnExpertRanks) {
  for (const char* mode : {"train.exact=false", "train.exact=true"}) {
    const Verdict verdict = check("zero3", sparse({mode}));
    EXPECT_TRUE(verdict.match()) << to_text(verdict);
  }
}

// In bf16 a few tokens of every step are a rounding away from another expert.
TEST(Parity, TakesNoNearTieForAFault) {
  const Verdict verdict = check("zero3", sparse({"train.precision=bf16", "data.seq_len=32"}));
  EXPECT_TRUE(verdict.match()) << to_text(verdict);
}

TEST(Parity, HoldsForAdaptersOnPackedRecords) {
  const Verdict verdict =
      check("zero3", {"lora={rank: 3, dropout: 0.1}", "data={packing: records, end_of_text: 32}"});
  EXPECT_TRUE(verdict.match()) << to_text(verdict);
  // Each block's four linear layers have an A and a B, and that of the QKV has three parts.
  EXPECT_EQ(verdict.gradients.size(), 3 * 10);
}

TEST(Parity, NamesTheTensorAfterAMissingReduction) {
  const Verdict verdict = check("zero3", {"train.micro_batch=3"}, [](Program& program) {
    // After blocks.2's two in the forward pass and the head's comes that of mlp.up's input.
    const bool last_stage = program.here.index(pipeline_axis) == 1;
    if (last_stage) drop_reduction(program, "tensor", 3);
  });
  EXPECT_EQ(verdict.first_step(), 1);
  EXPECT_THAT(first_fault(verdict), HasSubstr("blocks.2.mlp_norm")) << to_text(verdict);
  EXPECT_THAT(to_json(verdict), HasSubstr(R"("module":"blocks.2.mlp.up")")) << to_text(verdict);
}

TEST(Parity, NamesAGradientScaledByTheDataSize) {
  // Adam hides the scale, so the losses agree.
  const Verdict verdict = check(
      "ddp", {}, [](Program& program) { double_gradient(program, "blocks.1.mlp.down.weight"); });
  EXPECT_THAT(to_json(verdict), AllOf(HasSubstr(R"("match":false)"), HasSubstr(R"("first_step":1)"),
                                      HasSubstr(R"("module":"blocks.1.mlp.down")"),
                                      HasSubstr(R"("parameters":["blocks.1.mlp.down.weight"])")));
}

TEST(Parity, ComparesTheFirstGradientsThatThereAre) {
  // A step takes 66 tokens, so the first lies within the prompt.
  const ScratchFolder folder;
  const std::string pairs =
      folder.write("pairs.jsonl", fmt::format(R"({{"prompt": "{}", "completion": "{}"}})",
                                              std::string(80, 'p'), std::string(200, 'c')));
  const Verdict verdict = check("single", {"data.train=" + first_text(world().group(), pairs),
                                           "data={shuffle: false, packing: stream}"});
  EXPECT_TRUE(verdict.match()) << to_text(verdict);
  EXPECT_EQ(verdict.gradient_step, 2);
}

TEST(Parity, NamesATiedWeightLeftUnsummed) {
  const Verdict verdict =
      check("single", {}, [](Program& program) { drop_reduction(program, "tied", 0); });
  EXPECT_THAT(to_text(verdict), ContainsRegex("MISMATCH[^\n]*step 1:[^\n]*backward[^\n]* tokens"));
}

// Changes each kernel of a kind in the second pipeline stage. Its first attention is that of
// blocks.2.
template <class K>
Tamper in_last_stage(const std::function<void(K&)>& change) {
  return [=](Program& program) {
    if (program.here.index(pipeline_axis) == 0) return;
    for (Instruction& instruction : program[Routine::gradients]) {
      if (auto* kernel = std::get_if<K>(std::get_if<Kernel>(&instruction))) change(*kernel);
    }
  };
}

TEST(Parity, DoesNotFollowAChoiceThatIsNoNearTie) {
  // Each token's experts are those that the first token would choose.
  const Verdict verdict =
      check("zero3", sparse({}), in_last_stage<kernel::ChooseExperts>([](auto& k) {
              k.ranked = k.probabilities;
              k.ranked.stride = 0;
            }));
  EXPECT_THAT(to_text(verdict), ContainsRegex("forward[^\n]* blocks...mlp.router"));
}

TEST(Parity, BlamesEachFaultOnItsOwnModuleInBothModes) {
  using namespace kernel;
  const std::pair<Tamper, std::string> faults[] = {
      {in_last_stage<FlashAttention>([](auto& k) { k.softmax_options.visibility.window = 10; }),
       "forward[^\n]* blocks.2.attention.core."},
      {in_last_stage<FlashAttention>([](auto& k) { k.softmax_options.scale *= 1.1F; }),
       "forward[^\n]* blocks.2.attention.core."},
      {in_last_stage<FlashAttention>([](auto& k) { ++k.softmax_options.first_dropout_head; }),
       "forward[^\n]* blocks.2.attention.core."},
      {in_last_stage<FlashAttentionBackward>(
           [](auto& k) { std::swap(k.k_gradient, k.v_gradient); }),
       "backward[^\n]* blocks.2.attention.core."},
      {in_last_stage<MatmulActivateBackward>(
           [](auto& k) { k.activate.function = Activation::silu; }),
       "backward[^\n]* blocks.2.mlp."},
      {in_last_stage<LossStatistics>([](auto& k) { ++k.first_id; }), "forward[^\n]* head."},
      {in_last_stage<Loss>([](auto& k) { ++k.first_id; }), "backward[^\n]* head."}};
  for (const char* mode : {"train.exact=false", "train.exact=true"}) {
    for (const auto& [tamper, blame] : faults) {
      EXPECT_THAT(to_text(check("zero3", {mode, "train.steps=1"}, tamper)),
                  ContainsRegex("MISMATCH[^\n]*" + blame))
          << mode;
    }
  }
}

TEST(Parity, InTheExactModeNoBitDiffers) {
  for (const char* precision : {"train.precision=fp32", "train.precision=bf16"}) {
    const Verdict verdict = check("zero3", {"train.exact=true", precision});
    EXPECT_EQ(verdict.gradient_tolerance, 0);
    EXPECT_THAT(to_text(verdict),
                AllOf(HasSubstr("MATCH:"), HasSubstr("4 steps"), HasSubstr("exactly 0"),
                      HasSubstr("the run's attention kernel"), Not(HasSubstr("coarse"))));
  }
}

TEST(Parity, ABf16MatchSaysThatItIsCoarseAndTheExactModeFindsWhatItMisses) {
  const Tamper slightly_off =
      in_last_stage<kernel::FlashAttention>([](auto& k) { k.softmax_options.scale *= 1.1F; });
  EXPECT_THAT(to_text(check("zero3", {"train.precision=bf16"}, slightly_off)),
              AllOf(HasSubstr("\nMATCH"), HasSubstr("coarse"), HasSubstr("train.exact")));
  EXPECT_THAT(to_json(check("zero3", {"train.precision=bf16", "train.exact=true"}, slightly_off)),
              HasSubstr(R"("module":"blocks.2.attention.core")"));
}

TEST(Parity, FindsAFaultThatStartsAfterTheFirstStep) {
  const Verdict verdict = check("zero3", {"optimizer.lr=0.003"}, [](Program& program) {
    program[Routine::update].erase(program[Routine::update].begin());
  });
  EXPECT_EQ(verdict.first_step(), 2);
  EXPECT_EQ(verdict.gradient_step, 2);
  EXPECT_NE(first_fault(verdict), "");
}

TEST(Parity, SharedSeedsFail) {
  EXPECT_EQ(check("zero3", {"parallel.tensor.dropout_seeds=shared"}).first_step(), 1);
}

TEST(Parity, PerRankSeedsAreCheckedWithoutDropoutAndAgainstTheSpreadOfSeeds) {
  const Verdict verdict = check("zero3", {"parallel.tensor.dropout_seeds=per_rank"});
  EXPECT_TRUE(verdict.match()) << to_text(verdict);
  EXPECT_THAT(to_text(verdict), HasSubstr("differ by design"));
  EXPECT_GT(verdict.seeds.value_or(SeedSpread{}).from_baseline, 1e-5);
}

TEST(Parity, AlignsALogByStepNumber) {
  const std::vector<StepComparison> steps = check("single").steps;
  const ScratchFolder folder;
  const auto log_of = [&](double loss_of_step_4) {
    return folder.write("log.csv", fmt::format("step,loss\n2,{}\n4,{}\n9,1.0\n",
                                               steps[1].loss.baseline, loss_of_step_4));
  };
  const Verdict same = check(log_of(steps[3].loss.baseline));
  EXPECT_TRUE(same.match());
  EXPECT_EQ(same.steps.size(), 2);
  EXPECT_EQ(check(log_of(steps[3].loss.baseline + 1e-3)).first_step(), 4);
}

TEST(Parity, AllowsALogTheDriftThatOneRoundingCauses) {
  // Without warm-up, this learning rate amplifies rounding until the layouts visibly part.
  const std::vector<std::string> unstable = {"optimizer.lr=0.1", "train.steps=25"};
  const Verdict direct = check("single", unstable);
  ASSERT_GT(direct.max_loss_difference(), 1e-4);
  std::string log = "step,loss\n";
  for (const StepComparison& step : direct.steps) {
    log += fmt::format("{},{}\n", step.step, step.loss.baseline);
  }
  const ScratchFolder folder;
  const Verdict verdict = check(folder.write("log.csv", log), unstable);
  EXPECT_TRUE(verdict.match()) << to_text(verdict);
  EXPECT_THAT(to_text(verdict), HasSubstr("repeated"));
}

TEST(Parity, ComparesTransformersMeansWithMeans) {
  const std::vector<StepComparison> steps = check("single").steps;
  const ScratchFolder folder;
  const auto mean = [&](int last) {
    return (steps[last - 2].loss.run + steps[last - 1].loss.run) / 2;
  };
  const Verdict verdict = check(folder.write(
      "trainer_state.json",
      fmt::format(
          R"({{"log_history": [{{"step": 2, "loss": {:.4f}}}, {{"step": 4, "loss": {:.4f}}}]}})",
          mean(2), mean(4))));
  EXPECT_TRUE(verdict.match()) << to_text(verdict);
}

TEST(Parity, TakesMegatronsSecondLineAsOneStepOrAsTheMeanOfTwo) {
  const std::vector<StepComparison> steps = check("single").steps;
  const ScratchFolder folder;
  const auto log_of = [&](double second) {
    std::string log;
    for (const StepComparison& step : steps) {
      log += fmt::format(" iteration {}/ 4 | lm loss: {:.6E} |\n", step.step,
                         step.step == 2 ? second : step.loss.baseline);
    }
    return folder.write("megatron.out", log);
  };
  const double first = steps[0].loss.baseline;
  const double second = steps[1].loss.baseline;
  EXPECT_TRUE(check(log_of(second)).match());
  EXPECT_TRUE(check(log_of((first + second) / 2)).match());
  EXPECT_EQ(check(log_of((first + 3 * second) / 4)).first_step(), 2);
}

TEST(Parity, AlignsNanoGptsStepsAndShowsItsValidationLosses) {
  const std::vector<std::string> validating = {"data.validation=0.02"};
  const std::vector<StepComparison> steps = check("single", validating).steps;
  std::string log = "step 0: train loss 9.0000, val loss 9.5000\n";
  for (const StepComparison& step : steps) {
    log += fmt::format("iter {}: loss {:.4f}, time 1.00ms\n", step.step - 1, step.loss.baseline);
  }
  log += "step 4: train loss 8.0000, val loss 8.5000\nstep 8: train loss 7.0000, val loss 7.5000\n";
  const ScratchFolder folder;
  const Verdict verdict = check(folder.write("nanogpt.out", log), validating);
  EXPECT_TRUE(verdict.match()) << to_text(verdict);
  ASSERT_EQ(verdict.validation.size(), 2);
  // Fresh weights give every byte about the same chance.
  EXPECT_NEAR(verdict.validation[0].loss.run, std::log(256), 0.05);
  EXPECT_LT(verdict.validation[1].loss.run, verdict.validation[0].loss.run);
  EXPECT_THAT(to_text(verdict), AllOf(HasSubstr("9.500000"), HasSubstr("8.500000")));
  EXPECT_THAT(to_text(check(folder.write("other.out", "iter 0: loss 1.0000, time 1.00ms\n"))),
              HasSubstr("last micro-batch"));
}

TEST(Parity, ALogWithNoStepInCommonIsAnError) {
  const ScratchFolder folder;
  EXPECT_THAT([&] { check(folder.write("late.csv", "step,loss\n50,2.5\n")); },
              refuses("late.csv", "in common"));
  EXPECT_THAT([&] { check("zero4"); }, refuses("'zero4'", "zero3"));
}

}  // namespace
}  // namespace plait::testing
