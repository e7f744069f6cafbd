#include "data/logs/loss_log.h"

#include <cmath>

#include "tests/support/errors.h"
#include "tests/support/scratch_folder.h"

namespace plait::testing {
namespace {

using Losses = std::vector<std::pair<Index, double>>;

LossLog read(std::string_view text) {
  const ScratchFolder folder;
  return read_loss_log(folder.write("log", text));
}

Losses losses_in(std::string_view text) {
  Losses losses;
  for (const LoggedLoss& entry : read(text).losses) losses.emplace_back(entry.step, entry.loss);
  return losses;
}

TEST(LossLog, EveryUsualFormGivesTheSameLosses) {
  for (const char* text : {
           "{\"step\": 1, \"loss\": 5.5}\n{\"step\": 1000, \"loss\": 4.25, \"val_loss\": 9}\n",
           "\xef\xbb\xbf{\"_step\":1000,\"train/loss\":4.25}\r\n\r\n{\"step\":1,\"loss\":\"5.5\"}",
           R"([{"step": 1, "loss": 5.5}, {"step": 1000, "loss": 4.25}])",
           "step,loss\n1,5.5\n1000,4.25",
           "1,5.5\n1000,4.25\n",
           "\xef\xbb\xbfLoss , Step\r\n\r\n5.5 , 1.0\r\n,\r\n4.25e0 , 1000.0\r\n",
           "sep=;\nMy run;;\n\nStep;Train Loss;\n1;5,5;\n1.000;4,25;\n",
           "step\tval_loss\tloss\n1\t9\t5.5\n2\t9\t\n1\u202f000\t\t4.25\n",
           "step,note,loss\n1,\"a, \"\"b\"\"\nc\",\"5.5\"\nstep,note,loss\n\"1,000\",5\" disk,4.25",
           "Wall time,Step,Value\n17.5,1,5.5\n18.5,1000,4.25\n",
           "Step,train/global_step,\"a - loss\",a - loss__MIN\n0,1,\"5.5\",9\n1,1000,4.25,9\n",
           "run_id,key,value,step\nr,loss,5.5,1\nr,eval_loss,9,1\nr,loss,4.25,1000\n",
       }) {
    EXPECT_EQ(losses_in(text), (Losses{{1, 5.5}, {1000, 4.25}})) << text;
  }
}

TEST(LossLog, TransformersLossesAreRoundedMeansAndItsSummaryIsNoStep) {
  const LossLog log = read(R"({
    "global_step": 25, "log_history": [
      {"step": 10, "loss": 5.5123, "grad_norm": 1.5}, {"step": 10, "eval_loss": 9},
      {"step": 15, "loss": 4.25}, {"step": 25, "train_loss": 5, "train_runtime": 1}]})");
  ASSERT_EQ(log.losses.size(), 2);
  EXPECT_EQ(log.losses[0].grad_norm, 1.5);
  EXPECT_EQ(log.losses[0].steps_averaged, 10);
  EXPECT_EQ(log.losses[1].steps_averaged, 5);
  EXPECT_DOUBLE_EQ(log.rounding, 5e-5);
  EXPECT_EQ(read("step,loss\n1,5.512345314025879").rounding, 0);
}

TEST(LossLog, ALossThatIsNotFiniteStaysInTheLog) {
  for (const char* text : {"step,loss\n1,NaN", R"({"step": 1, "loss": null})"}) {
    EXPECT_TRUE(std::isnan(read(text).losses.at(0).loss)) << text;
  }
}

TEST(LossLog, WhatIsDamagedOrAmbiguousIsRefusedWithItsPlace) {
  const std::pair<const char*, const char*> cases[] = {
      {"", "no header with a step and a loss"},
      {"step,val_loss\n1,5\n", "no header with a step and a loss"},
      {"step,loss\n", "no step with a training loss"},
      {"step,a - loss,b - loss\n1,5,6", "log:1: both 'a - loss' and 'b - loss'"},
      {"step,loss\n1,5\n1,6", "log:3: step 1 has the loss 6 here, and 5 earlier"},
      {"step,loss\n1,5,5", "log:2: has 3 cells"},
      {"step,loss\n1.5,5", "log:2: the step is '1.5'"},
      {"step,loss\n1,five", "log:2: the loss is 'five'"},
      {"step,loss,note\n1,5,\"open\n2,4,\n", "log:2: a quote is never closed"},
      {"{\"step\": 1, \"loss\": 5}\n{\"step\": 2, \"lo", "log:2"},
      {"{\"loss\": 5}", "log:1: step is missing"},
      {"{\"step\": 1, \"loss\": [5]}", "log:1: loss is [5]"},
  };
  for (const auto& row : cases) {
    EXPECT_THAT([&] { read(row.first); }, refuses(row.second)) << row.first;
  }
}

}  // namespace
}  // namespace plait::testing
