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

Losses validation_in(std::string_view text) {
  Losses losses;
  for (const auto& [step, loss] : read(text).validation) losses.emplace_back(step, loss);
  return losses;
}

std::vector<Index> steps_averaged_in(std::string_view text) {
  std::vector<Index> counts;
  for (const LoggedLoss& entry : read(text).losses) counts.push_back(entry.steps_averaged);
  return counts;
}

std::string megatron_lines(std::initializer_list<int> steps) {
  std::string text;
  for (const int step : steps)
    text += fmt::format(" iteration {}/ 9000 | lm loss: 1.0E+01 |\n", step);
  return text;
}

// One run, as each trainer writes it: two steps, and a validation after the second.
constexpr const char* logs_of_one_run[] = {
    // Megatron-LM, under srun --label.
    "3: > building train, validation, and test datasets for GPT ...\n"
    "3:  [2026-02-01 09:00:01] iteration        1/       2 | consumed samples:   8 | elapsed time "
    "per iteration (ms): 90.1 | learning rate: 1.000000E-04 | global batch size:  8 | lm loss: "
    "1.050000E+01 | load_balancing_loss: 1.000000E+00 | loss scale: 1.0 | grad norm: 1.500 |\n"
    "3:  iteration        2/       2 | mtp_1 loss: 7.0E+00 | lm loss: 4.250000E+00 | loss scale: "
    "1.0 |\n"
    "3:  iteration        3/       2 | loss scale: 512.0 | number of skipped iterations:   1 |\n"
    "3:  validation loss at iteration 1 on test set | lm loss value: 8.000000E+00 |\n"
    "3:  validation loss at iteration 2 | lm loss value: 4.500000E+00 | lm loss PPL: 9.0E+01 |\n"
    "3:  validation loss at iteration 2 on validation set | lm loss value: 4.600000E+00 |\n",
    // Its golden values, in both forms.
    R"({
      "grad-norm": {"start_step": 1, "end_step": 2, "step_interval": 1, "values": {"1": 1.5}},
      "lm loss": {"start_step": 1, "end_step": 3, "step_interval": 1,
                  "values": {"1": 10.5, "2": 4.25, "3": "nan"}},
      "lm loss validation": {"values": {"1": "nan", "2": 4.5}}, "num-zeros": {"values": {"1": 7}}})",
    R"({"lm loss": {"start_step": 0, "end_step": 2, "step_interval": 1, "values": [10.5, 4.25]}, )"
    R"("grad-norm": {"start_step": 0, "end_step": 1, "step_interval": 1, "values": [1.5]}, )"
    R"("lm loss validation": {"values": {"2": 4.5}}})",
    // torchtitan, in colour, from two pipeline stages.
    "[rank0]:[titan] 2026-02-01 09:00:01,100 - root - INFO - Training starts at step 1\n"
    "[rank0]:[titan] 2026-02-01 09:00:02,100 - root - INFO - step:  1  loss: -1.0000  tps: 9\n"
    "[rank1]:[titan] 2026-02-01 09:00:02,100 - root - INFO - \033[31mstep:  1  \033[32mloss: "
    "10.5000"
    "  \033[38;2;180;60;0mgrad_norm:  1.5000  \033[36mmemory:  1.25GiB(1.58%)\033[39m\r\n"
    "[rank1]:[titan] 2026-02-01 09:00:03,100 - root - INFO - step:  2  loss:  4.2500  tps: 1,024\n"
    "[rank1]:[titan] 2026-02-01 09:00:04,100 - root - INFO - validate step:  2  loss:  4.5000  t\n",
    // llm.c on a GPU, in fp32, on a CPU, in PyTorch, and its main.log.
    "| val_loss_every        | 2     |\n"
    "step    1/2 | loss 10.500000 (+nanz)| norm 1.5000 (+nanz)| lr 3.00e-04 | 80.00 ms\n"
    "step    2/2 | loss 4.250000 (-1.00z)| norm 1.0000 (+0.10z)| lr 3.00e-04 | 80.00 ms\n"
    "val loss 4.500000\n",
    "step    1/2: train loss 10.500000 (40.0 ms, 100 tok/s)\n"
    "step    2/2: train loss 4.250000 (40.0 ms, 100 tok/s)\nval loss 4.500000\n",
    "step 0: train loss 10.500000 (took 900.0 ms)\nstep 1: train loss 4.250000 (took 900.0 ms)\n"
    "val loss 4.500000",
    "step    1/2 | train loss 10.500000 | norm 1.5000 | lr 1.00e-04 | (80.00 ms | 100 tok/s)\n"
    "step    2/2 | train loss 4.250000 | norm 1.0000 | lr 1.00e-04 | (80.00 ms | 100 tok/s)\n"
    "val loss 4.5\n",
    "s:0 trl:10.5000 lr:0.000300 norm:1.50\ns:1 trl:4.2500\ns:2 tel:4.5000\ns:2 eval:0.2500\n",
    // nanoGPT.
    "number of parameters: 0.80M\niter 0: loss 10.5000, time 900.00ms, mfu -100.00%\n"
    "iter 1: loss 4.2500, time 9.00ms, mfu -100.00%\nstep 2: train loss 4.1000, val loss 4.5000\n",
    // LLaMA-Factory, and its older form with nulls.
    R"({"current_steps": 1, "total_steps": 2, "loss": 10.5, "lr": 1e-4, "epoch": 0.5}
       {"current_steps": 2, "total_steps": 2, "loss": 4.25, "lr": 1e-4, "epoch": 1.0}
       {"current_steps": 2, "total_steps": 2, "eval_loss": 4.5, "epoch": 1.0}
       {"current_steps": 2, "total_steps": 2, "epoch": 1.0})",
    R"({"current_steps": 1, "loss": 10.5, "eval_loss": null, "learning_rate": 1e-4}
       {"current_steps": 2, "loss": 4.25, "eval_loss": null, "learning_rate": 1e-4}
       {"current_steps": 2, "loss": null, "eval_loss": 4.5, "learning_rate": null}
       {"current_steps": 3, "loss": null, "eval_loss": null, "learning_rate": null})",
    // Transformers, Plait, and two tables.
    R"({"log_history": [{"step": 1, "loss": 10.5}, {"step": 2, "loss": 4.25},
                        {"step": 2, "eval_loss": 4.5}]})",
    "{\"step\": 1, \"loss\": 10.5}\n{\"step\": 2, \"loss\": 4.25, \"val_loss\": 4.5}\n",
    "Step;Training Loss;Validation Loss\n1;10,5;No log\n2;4,25;4,5\n",
    "key,value,step\nloss,10.5,1\nlr,0.1,1\nloss,4.25,2\neval/loss,4.5,2\n",
};

TEST(LossLog, EveryTrainersLogOfOneRunGivesTheSameSteps) {
  int with_norms = 0;
  for (const char* text : logs_of_one_run) {
    EXPECT_EQ(losses_in(text), (Losses{{1, 10.5}, {2, 4.25}})) << text;
    EXPECT_EQ(validation_in(text), (Losses{{2, 4.5}})) << text;
    with_norms += read(text).losses.front().grad_norm == 1.5 ? 1 : 0;
  }
  EXPECT_EQ(with_norms, 7);
}

TEST(LossLog, AValidationBeforeTrainingIsAtStep0) {
  for (const char* text : {"val loss 9.000000\nstep 0: train loss 5.000000 (took 1.0 ms)\n",
                           "step 0: train loss 8.0000, val loss 9.0000\niter 0: loss 5.0000, t\n",
                           "s:0 tel:9.0000\ns:0 trl:5.0000\n"}) {
    EXPECT_EQ(validation_in(text), (Losses{{0, 9}})) << text;
    EXPECT_EQ(losses_in(text), (Losses{{1, 5}})) << text;
  }
}

TEST(LossLog, KnowsWhichStepsEachMeanCovers) {
  using ::testing::ElementsAre;
  EXPECT_THAT(steps_averaged_in(megatron_lines({10, 20, 30})), ElementsAre(10, 10, 10));
  EXPECT_THAT(steps_averaged_in(megatron_lines({1, 10, 20})), ElementsAre(1, 10, 10));
  EXPECT_THAT(steps_averaged_in(megatron_lines({510, 520})), ElementsAre(10, 10));
  EXPECT_THAT(steps_averaged_in(megatron_lines({501, 510, 520})), ElementsAre(1, 10, 10));
  EXPECT_THAT(steps_averaged_in("{\"current_steps\": 505, \"loss\": 2}\n"
                                "{\"current_steps\": 510, \"loss\": 1}"),
              ElementsAre(5, 5));
  for (const char* of_single_steps :
       {"step: 10  loss: 2.0\nstep: 20  loss: 1.0\n", "iter 10: loss 2.0,\niter 20: loss 1.0,\n",
        R"({"lm loss": {"values": {"5": 2.0, "10": 1.0}}})"}) {
    EXPECT_THAT(steps_averaged_in(of_single_steps), ElementsAre(1, 1));
  }
  EXPECT_EQ(losses_in(R"({"lm loss": {"start_step": 0, "step_interval": 5, "values": [3, 2]}})"),
            (Losses{{1, 3}, {6, 2}}));
}

TEST(LossLog, ANumberThatTheFilesEndCutsIsLeftOut) {
  const std::string first = "iteration 1/ 2 | lm loss: 1.234567E+01 |\n";
  for (const char* cut : {"1", "1.1", "1.123456", "1.123456E+0"}) {
    EXPECT_EQ(losses_in(first + "iteration 2/ 2 | lm loss: " + cut), (Losses{{1, 12.34567}}));
  }
  const LossLog log = read(first + "iteration 2/ 2 | lm loss: 9.123456E+00");
  EXPECT_EQ(log.losses.size(), 2);
  EXPECT_DOUBLE_EQ(log.rounding, 5e-6);
}

TEST(LossLog, AnOutputFolderStandsForItsLog) {
  const ScratchFolder folder;
  EXPECT_THAT([&] { read_loss_log(folder.path()); }, refuses("metrics.jsonl"));
  folder.write("a/main.log", "s:0 trl:5.0000\n");
  folder.write("b/trainer_log.jsonl", R"({"current_steps": 1, "loss": 5})");
  for (const char* name : {"a", "b"}) EXPECT_EQ(read_loss_log(folder / name).losses.at(0).loss, 5);
}

TEST(LossLog, EveryUsualFormGivesTheSameLosses) {
  for (const char* text : {
           "{\"step\": 1, \"loss\": 5.5}\n{\"step\": 1000, \"loss\": 4.25, \"val_loss\": 9}\n",
           "\xef\xbb\xbf{\"_step\":1000,\"train/loss\":4.25}\r\n\r\n{\"step\":1,\"loss\":\"5.5\"}",
           R"([{"step": 1, "loss": 5.5}, {"step": 1000, "loss": 4.25}])",
           "step,loss\n1,5.5\n1000,4.25",
           "1,5.5\n1000,4.25\n",
           "1 5.5\n1000 4.25\n",
           "# step loss\r\n   1  5.5 \r\n\r\n1000  4.25",
           "step loss\n1 5.5\n1000 4.25\n",
           "\"step\" \"loss\"\n1 5.5\n1000 4.25\n",
           "{\n\"step\": 1, \"loss\": 5.5\n}\n{\n\"step\": 1000, \"loss\": 4.25\n}",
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
  for (const char* text :
       {"step,loss\n1,NaN", "step,loss\n1,-nan", R"({"step": 1, "loss": "-Infinity"})",
        R"({"step": 1, "loss": null})", "s:0 trl:-nan\n", "step: 1  loss: inf\n",
        R"({"current_steps": 1, "loss": NaN, "lr": 0.1})"}) {
    EXPECT_TRUE(std::isnan(read(text).losses.at(0).loss)) << text;
  }
}

TEST(LossLog, WhatIsDamagedOrAmbiguousIsRefusedWithItsPlace) {
  const std::pair<const char*, const char*> cases[] = {
      {"", "no header"},
      {"step,val_loss\n1,5\n", "no header"},
      {"step,loss\n", "training loss"},
      {"step,a - loss,b - loss\n1,5,6", "'a - loss' and 'b - loss'"},
      {"step,loss\n1,5\n1,6", "log:3: step 1 "},
      {"step,loss\n1,5,5", "log:2: has 3 cells"},
      {"step,loss\n1.5,5", "log:2: the step is '1.5'"},
      {"step,loss\n1,five", "log:2: the loss is 'five'"},
      {"step,loss,note\n1,5,\"open\n2,4,\n", "log:2: a quote"},
      {"{\"step\": 1, \"loss\": 5}\n{\"step\": 2, \"lo", "log:2"},
      {"[rank0]: started\n", "Megatron-LM"},
      {"[rank0]: step:  1  loss: -1.0000\n", "LOG_RANK"},
      {"iter 0: loss 5.0,\nresuming\niter 0: loss 4.0,\n", "log:3: step 1 "},
      {R"({"lm loss": {"values": {"one": 5}}})", "'one'"},
      {"{\"loss\": 5}", "log:1: step is missing"},
      {"{\"step\": 1, \"loss\": [5]}", "log:1: loss is [5]"},
  };
  for (const auto& row : cases) {
    EXPECT_THAT([&] { read(row.first); }, refuses(row.second)) << row.first;
  }
}

}  // namespace
}  // namespace plait::testing
