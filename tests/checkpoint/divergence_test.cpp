#include <cmath>

#include <gmock/gmock.h>

#include "tests/checkpoint/tiny_run.h"

namespace plait::testing {
namespace {

namespace fs = std::filesystem;
using ::testing::ElementsAre;
using ::testing::HasSubstr;

// Rewrites a checkpoint so that the embedding of `id` is finite until dropout scales it.
void poison_token(const fs::path& checkpoint, Index id) {
  const CheckpointIndex index = read_checkpoint_index(checkpoint);
  State state = read_state(checkpoint);
  std::fill_n(&state.at("tokens.weight")[id * 18], 18, 3.4e38F);
  std::vector<Parameter> tensors;
  for (const auto& [name, tensor] : index.tensors)
    tensors.push_back({name, tensor.rows, tensor.columns});
  std::vector<CheckpointPiece> pieces(tensors.size());
  for (std::size_t i = 0; i < pieces.size(); ++i)
    pieces[i] = {&tensors[i], StateKind::weight, tensors[i].whole()};
  const auto values = [&](const CheckpointPiece& piece, const Region&) {
    return state[piece.parameter->name];
  };
  write_checkpoint_index(checkpoint, index.info, {write_rank_file(checkpoint, 0, pieces, values)});
}

TEST(Divergence, ABadBatchIsSkippedOnAllRanksAndIsNoneEvenAtTheEnd) {
  const TinyRun run;
  // Only the first data rank of step 2 sees it.
  run.scratch().write("corpus.txt", run.scratch().read("corpus.txt").replace(50, 1, "?"));
  const Command settings = {"data.shuffle=false", "model.tie_embeddings=false",
                            "checkpoint.every=1", "checkpoint.keep=9", "parallel.data.zero=1"};
  run.train(0, {1, settings});
  poison_token(run.checkpoint(0), '?');
  run.train(2, layout(2, 2, 1, settings));
  run.train(3, layout(2, 2, 1, settings));

  const std::vector<StepMetrics> metrics = run.metrics();
  ASSERT_EQ(metrics.size(), 3);
  EXPECT_TRUE(!metrics[0].skipped && metrics[1].skipped && !metrics[2].skipped);
  EXPECT_TRUE(read_state(run.checkpoint(2)) == read_state(run.checkpoint(1)));
  EXPECT_EQ(Checkpoint(run.checkpoint(3)).info().adam_count, 2);
  EXPECT_EQ(Checkpoint(run.checkpoint(3)).info().samples, 18);
}

TEST(Divergence, NamesTheLastGoodCheckpointAndItsAdviceWorks) {
  const TinyRun straight;
  straight.train(6);
  struct Case {
    Index steps;
    const char* rate;
    const char* cause;
  };
  for (const auto& [steps, rate, cause] :
       {Case{20, "1e30", "not finite in steps 4 to 8"}, Case{5, "1e30", "the loss is not finite"},
        Case{3, "1e30", "the loss is not finite"}, Case{6, "300", "where guessing gives 5.56"}}) {
    SCOPED_TRACE(steps);
    const TinyRun run;
    run.train(2);
    const Job wrecking{
        2, {fmt::format("optimizer.lr={}", rate), "checkpoint.every=1", "checkpoint.keep=2"}};
    expect_error(run.attempt(steps, wrecking), 1,
                 {cause, "step-000002", "good", "lower optimizer.lr"});
    EXPECT_EQ(run.saved_step(), 2);
    EXPECT_THAT(run.checkpoints().back(), HasSubstr(".diverged"));
    run.train(6);
    expect_curve(run.metrics(), straight.metrics(), 6, 0);
  }
}

TEST(Divergence, WeightsThatAreNotFiniteAreNeverSaved) {
  for (const Index steps : {1, 9}) {
    const TinyRun run;
    const Job job{2, {"optimizer.lr=1e30", "optimizer.weight_decay=1e30", "checkpoint.every=1"}};
    expect_error(run.attempt(steps, job), 1,
                 {"step 1 ", "not saved", "not finite", "No checkpoint"});
    EXPECT_THAT(run.checkpoints(), ElementsAre());
  }
}

}  // namespace
}  // namespace plait::testing
