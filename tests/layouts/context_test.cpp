// Context parallelism. The property tests draw it along with everything else.

#include <gmock/gmock.h>

#include "parallel/program/program.h"
#include "tests/layouts/harness/trial.h"
#include "tests/support/errors.h"
#include "tests/support/mpi/world.h"

namespace plait::testing {
namespace {

TEST(Context, NeitherTheSequenceNorTheHeadsNeedDivide) {
  ModelRequest request = small_model("llama", 0.1);
  request["heads"] = 9;
  request["kv_heads"] = 3;
  request["window"] = 4;
  const Trial trial = make_trial(request);
  for (const Layout& layout : {Layout{.context = 7},
                               {.tensor = 2, .zero = 3, .context = 4},
                               {.data = 2, .zero = 1, .context = 4}}) {
    EXPECT_EQ(differences_from_one_rank(on_layout(trial, layout, 3), world().group()), "")
        << layout.context;
  }
}

TEST(Context, AGrainKeepsAKeyValueHeadOnOneRank) {
  ModelRequest request = small_model("llama", 0.1);
  request["kv_heads"] = 3;
  Trial trial = on_layout(make_trial(request), {.context = 2}, 3);
  trial.workload.schedule = [](Schedule& s, const ScheduleOptions& options) {
    schedule_decoder(s, options);
    s["blocks.*.attention.core"].shard(Split::context, /*grain=*/3);
  };
  EXPECT_EQ(differences_from_one_rank(trial, world().group()), "");

  const Program program = compile_training(trial.workload, 1);
  std::vector<int> heads;
  for (const Instruction& instruction : program[Routine::evaluate]) {
    const auto* attention = std::get_if<kernel::FlashAttention>(std::get_if<Kernel>(&instruction));
    if (attention != nullptr) heads.push_back(attention->layout.heads);
  }
  EXPECT_THAT(heads, ::testing::AllOf(::testing::Contains(3), ::testing::Each(3)));
  trial.workload.layout.context = 4;
  EXPECT_THAT([&] { training_graph(trial.workload); }, refuses("grains of 3", "3 or fewer"));
}

TEST(Context, ARankMayHaveNoTokenThatCounts) {
  Trial trial = make_trial(small_model("gpt2", 0.1), 2);
  trial.counted_tokens = {2, 0};  // The last ones of each sample.
  for (const bool counts_every_token : {true, false}) {
    trial.workload.counts_every_token = counts_every_token;
    EXPECT_EQ(differences_from_one_rank(on_layout(trial, {.context = 3}, 1), world().group()), "");
  }
}

TEST(Context, ARankHoldsItsShareOfTheActivations) {
  const Trial trial = make_trial(
      {.type = "llama", .fields = {{"layers", 8}, {"hidden", 512}, {"heads", 8}, {"vocab", 256}}},
      1, 8192);
  const auto activations = [&](int context) {
    const Program program = compile_training(on_layout(trial, {.context = context}, 1).workload, 0);
    return static_cast<double>(memory_of(program, Allocation::Kind::scratch));
  };
  EXPECT_NEAR(4 * activations(4) / activations(1), 1, 0.15);
}

TEST(Context, TooManyRanksAreRefusedWithTheMostThatWork) {
  const auto refusal = [](int sequence, const Layout& layout, bool exact) {
    Trial trial = on_layout(make_trial(small_model("gpt2", 0), 1, sequence), layout, 1);
    trial.workload.summation.is_exact = exact;
    return [trial] { training_graph(trial.workload); };
  };
  EXPECT_THAT(refusal(11, {.tensor = 2, .context = 5}, false), refuses("4 heads", "4 or fewer"));
  EXPECT_THAT(refusal(3, {.context = 5}, false), refuses("3 tokens", "3 or fewer"));
  EXPECT_THAT(refusal(512, {.context = 3}, true), refuses("2 leaves", "2 or fewer"));
}

}  // namespace
}  // namespace plait::testing
