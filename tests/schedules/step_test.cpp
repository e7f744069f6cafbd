// What a training step does, and what it spares, read from its compiled program.

#include <gmock/gmock.h>

#include "parallel/program/program.h"
#include "tests/layouts/harness/trial.h"

namespace plait::testing {
namespace {

using ::testing::ElementsAre;

// Three blocks of 36 features, and one micro-batch on each data rank.
Workload small(const std::string& type, const Layout& layout = {}) {
  return on_layout(make_trial(small_model(type, 0.1), 2 * layout.data), layout, 2).workload;
}

int count_kernels(const Program& program, std::string_view name) {
  return std::ranges::count_if(program[Routine::gradients], [&](const Instruction& instruction) {
    const auto* kernel = std::get_if<Kernel>(&instruction);
    return kernel != nullptr && name_of(*kernel) == name;
  });
}

std::vector<Transfer> transfers_along(const Program& program, int axis,
                                      Routine routine = Routine::gradients) {
  std::vector<Transfer> transfers;
  for (const Instruction& instruction : program[routine]) {
    const auto* start = std::get_if<StartTransfer>(&instruction);
    if (start != nullptr && start->group == axis) transfers.push_back(start->transfer);
  }
  return transfers;
}

// Among the tensor ranks, of values with so many columns.
int count_meetings(const Program& program, Index columns, Routine routine = Routine::gradients) {
  return std::ranges::count(transfers_along(program, tensor_axis, routine), columns,
                            [](const Transfer& transfer) { return transfer.output.columns; });
}

TEST(Step, TensorRanksMeetFourTimesABlockAndNeverGatherLogits) {
  const Program program = compile_training(small("gpt2", {.tensor = 3}), 0);
  // And once each for the embedding and the head, and for the loss's three numbers a token.
  EXPECT_EQ(count_meetings(program, 36), 4 * 3 + 2);
  EXPECT_EQ(count_meetings(program, 3), 1);
  EXPECT_EQ(transfers_along(program, tensor_axis).size(), 15);
}

TEST(Step, AParallelBlockMeetsOnceInEachPass) {
  Workload workload = small("gptj", {.tensor = 3});
  for (const int rank : {0, 2}) {
    const Program program = compile_training(workload, rank);
    EXPECT_EQ(count_meetings(program, 36, Routine::evaluate), 3 + 1);
    EXPECT_EQ(count_meetings(program, 36), 2 * 3 + 2);
    EXPECT_EQ(count_meetings(compile_decoding(workload, {}, rank), 36, Routine::decode), 3 + 1);
  }
  // Each all-reduce becomes a gather and a scatter, and the backward pass gathers its input again.
  workload.options.between_blocks = Sync::sequence;
  EXPECT_EQ(count_meetings(compile_training(workload, 0), 36, Routine::evaluate), 2 * (3 + 1));
}

TEST(Step, OnlyPartialSumsWithNoOtherUseAreAddedBeforeTheirReduction) {
  const auto meetings = [](bool used_twice) {
    Workload workload = small("gpt2", {.tensor = 2});
    workload.model = [=](const Scope& scope, Value ids) {
      const Value x = scope.call("tokens", Embedding{101, 12}, ids);
      const Value a = scope.call("a", Linear{12}, x);
      Value sum = a + x + scope.call("b", Linear{12}, x) + scope.call("c", Linear{12}, x);
      if (used_twice) sum = sum + activate(a, Activation::relu);
      return scope.call("head", Linear{101}, sum);
    };
    workload.schedule = [](Schedule& s, const ScheduleOptions&) {
      s["{a,b,c}"].shard(Split::input);
    };
    return count_meetings(compile_training(workload, 0), 12, Routine::evaluate);
  };
  EXPECT_EQ(meetings(false), 1);
  EXPECT_EQ(meetings(true), 2);
}

TEST(Step, NoBiasActivationDropoutOrResidualRunsAlone) {
  for (const double recompute : {0.0, 1.0}) {
    for (const Layout& layout : {Layout{}, Layout{.tensor = 2}}) {
      Workload workload = small("gpt2", layout);
      workload.options.recompute = recompute;
      workload.options.between_blocks = Sync::sequence;
      const Program program = compile_training(workload, 0);
      EXPECT_EQ(count_kernels(program, "column_sum"), 0);
      EXPECT_EQ(count_kernels(program, "activate"), 0);
      EXPECT_EQ(count_kernels(program, "activate_backward"), 0);
      EXPECT_EQ(count_kernels(program, "sum_normalize_backward"), 7);
    }
  }
  const Program program = compile_training(small("gpt2"), 0);
  EXPECT_EQ(count_kernels(program, "sum_normalize"), 7);
  EXPECT_EQ(count_kernels(program, "sum"), 1);  // Of the tokens and their positions.
  EXPECT_EQ(count_kernels(compile_training(small("llama"), 0), "activate_backward"), 0);
}

// Ranks with unequal shards may add up a product's columns in different orders.
TEST(Step, ABiasThatAllTensorRanksHoldIsNeverSummedInsideAShardsProduct) {
  const auto fused = [](const Layout& layout) {
    Workload workload = small("gpt2", layout);
    workload.model = [](const Scope& scope, Value ids) {
      const Value x = scope.call("tokens", Embedding{101, 13}, ids);
      return scope.call("head", Linear{.outputs = 101, .bias = false},
                        scope.call("a", Linear{12}, x));
    };
    workload.schedule = [](Schedule& s, const ScheduleOptions&) { s["a"].shard(Split::input); };
    return count_kernels(compile_training(workload, 0), "matmul_column_sum");
  };
  EXPECT_EQ(fused({}), 1);
  EXPECT_EQ(fused({.tensor = 2}), 0);
}

TEST(Step, TheLossIsOneKernelUnlessTheVocabularyIsSplit) {
  const auto kernels = [](const Layout& layout) {
    const Program program = compile_training(small("gpt2", layout), 0);
    return count_kernels(program, "loss") + count_kernels(program, "loss_statistics");
  };
  EXPECT_EQ(kernels({}), 1);
  EXPECT_EQ(kernels({.tensor = 2}), 2);
}

TEST(Step, NothingButTheLossIsCleared) {
  for (const char* type : {"gpt2", "llama"}) {
    for (int zero = 0; zero <= 3; ++zero) {
      Workload workload = small(type, {.data = 2, .zero = zero});
      workload.global_batch *= 3;
      EXPECT_EQ(count_kernels(compile_training(workload, 0), "zero"), 1) << type << zero;
    }
  }
}

TEST(Step, AShardsFirstReductionNeedsNoCopy) {
  Workload workload = small("llama", {.data = 2, .zero = 2});
  EXPECT_EQ(count_kernels(compile_training(workload, 0), "copy"), 0);
  workload.global_batch *= 2;
  // One for each bucket: the embedding, three blocks, the head, and the vectors.
  EXPECT_EQ(count_kernels(compile_training(workload, 0), "copy"), 6);
}

TEST(Step, AGatherCopiesOnlyTheParameterThatStraddlesTheShards) {
  ModelRequest request = small_model("gpt2", 0);
  request["hidden"] = 32;
  request["heads"] = 4;
  const Workload workload = on_layout(make_trial(request, 2), {.data = 2, .zero = 3}, 1).workload;
  // In units of 32 x 32, a block's matrices are 3, 1, 4 and 4 long, and each rank holds 6.
  constexpr Index unit = 32 * 32;
  const auto read_in_place = [&](int rank) {
    std::vector<Range> ranges;
    const Program program = compile_training(workload, rank);
    for (const Transfer& gather : transfers_along(program, data_axis, Routine::evaluate)) {
      if (gather.output.size() == 12 * unit) ranges.push_back(gather.read_in_place);
    }
    return ranges;
  };
  EXPECT_EQ(read_in_place(0), std::vector(3, Range{0, 4 * unit}));
  EXPECT_EQ(read_in_place(1), std::vector(3, Range{2 * unit, 6 * unit}));
}

TEST(Step, RecomputeRunsItsShareOfBlocksAgain) {
  Workload workload = small("gpt2");
  for (const auto& [fraction, again] : {std::pair{0.0, 0}, {0.3, 1}, {0.5, 2}, {1.0, 3}}) {
    workload.options.recompute = fraction;
    EXPECT_EQ(count_kernels(compile_training(workload, 0), "flash_attention"), 3 + again);
  }
}

TEST(Step, AttentionsDropoutIsStoredUpToSixtyFourTimesTheHeadSize) {
  Workload workload = small("llama");  // Its heads have 4 features.
  workload.tuning.stores_attention_dropout = true;
  std::vector<int> draws;
  for (const int sequence : {16, 15 * 16, 16 * 16}) {
    workload.sequence = sequence;
    draws.push_back(count_kernels(compile_training(workload, 0), "draw_dropout"));
  }
  EXPECT_THAT(draws, ElementsAre(3, 3, 0));
}

TEST(Step, OnlyFlashAttentionKeepsMemoryLinearInTheSequence) {
  const auto growth = [](bool flash) {
    Workload workload = small("llama");
    workload.options.attention.flash = flash;
    workload.tuning.stores_attention_dropout = true;
    const auto scratch_bytes = [&](int sequence) -> double {
      workload.sequence = sequence;
      return memory_of(compile_training(workload, 0), Allocation::Kind::scratch);
    };
    return scratch_bytes(10000) / scratch_bytes(1000);
  };
  EXPECT_LT(growth(true), 10.5);
  EXPECT_GT(growth(false), 90);
}

}  // namespace
}  // namespace plait::testing
