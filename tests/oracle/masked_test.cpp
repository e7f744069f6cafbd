// The masked objective in the whole program. A decoder can learn it too, if less well.

#include <cmath>
#include <string>
#include <string_view>
#include <vector>

#include <gmock/gmock.h>

#include "data/json.h"
#include "data/words.h"
#include "tests/support/program.h"

namespace plait::testing {
namespace {

using ::testing::AllOf;
using ::testing::DoubleNear;
using ::testing::Each;
using ::testing::HasSubstr;
using ::testing::Pointwise;

class MaskedObjective : public ::testing::Test {
 protected:
  Outcome attempt(const std::string& command, const Command& more, int ranks = 1) const {
    Command arguments = {command,
                         source_path("tests/oracle/train.yaml"),
                         "model={type: llama, layers: 2, hidden: 16, dropout: 0.1}",
                         "data.train=" + source_path("tests/oracle/tokens.bin").string(),
                         "data.tokenizer=" + source_path("tests/oracle/roberta").string(),
                         "data.validation=0.4",
                         "train={objective: masked, threads: 1, eval_every: 2}"};
    arguments.insert(arguments.end(), more.begin(), more.end());
    return run_plait(arguments, ranks);
  }

  Outcome train(const std::string& run, Command more, int ranks = 1) const {
    more.push_back("output=" + (folder / run).string());
    return attempt("train", more, ranks);
  }

  std::vector<double> logged(const std::string& run, const char* key) const {
    std::vector<double> values;
    const std::string lines = folder.read(run + "/metrics.jsonl");
    for (std::string_view rest = lines; !rest.empty();) {
      const Json step = parse_json(take_line(rest), "metrics.jsonl");
      if (step.contains(key)) values.push_back(step[key]);
    }
    return values;
  }

  ScratchFolder folder;
};

TEST_F(MaskedObjective, ResumingOnAnotherLayoutChangesNoLoss) {
  ASSERT_EQ(train("whole", {}).status, 0);
  ASSERT_EQ(train("resumed", {"train.steps=2"}).status, 0);
  ASSERT_EQ(train("resumed", {"parallel.tensor.size=2", "train.micro_batch=1"}, 4).status, 0);
  ASSERT_EQ(logged("whole", "loss").size(), 6);
  for (const char* key : {"loss", "val_loss"}) {
    EXPECT_THAT(logged("resumed", key), Pointwise(DoubleNear(1e-5), logged("whole", key)));
  }
}

TEST_F(MaskedObjective, EveryValidationAndEvalMakeTheSameDraw) {
  ASSERT_EQ(train("run", {"optimizer.lr=0"}).status, 0);
  const auto evaluate = [&](const std::string& key, int ranks) {
    const Command more = {"model.pretrained=" + (folder / "run").string(), key, "--json"};
    return parse_json(attempt("eval", more, ranks).out, "the output")["loss"].get<double>();
  };
  const double loss = evaluate("train.global_batch=6", 2);
  ASSERT_EQ(logged("run", "val_loss").size(), 3);
  EXPECT_THAT(logged("run", "val_loss"), Each(DoubleNear(loss, 1e-6)));
  EXPECT_GT(std::abs(evaluate("train.seed=1", 1) - loss), 1e-4);
}

TEST_F(MaskedObjective, AResumeRefusesAnotherObjectiveOrSeedUnlessChangedDataIsAllowed) {
  ASSERT_EQ(train("run", {"train.steps=2"}).status, 0);
  for (const char* change : {"train.objective=causal", "train.seed=1"}) {
    const Outcome outcome = train("run", {change});
    EXPECT_EQ(outcome.status, 2);
    EXPECT_THAT(outcome.err, AllOf(HasSubstr("train.objective masked with train.seed 0"),
                                   HasSubstr("allow_changed_data")));
  }
  EXPECT_THAT(train("run", {"train.steps=3", "data.seq_len=12"}).out,
              HasSubstr("data.seq_len was 19 and is now 12"));
  EXPECT_EQ(train("run", {"train.objective=causal", "checkpoint.allow_changed_data=true"}).status,
            0);
}

TEST_F(MaskedObjective, RefusesATokenizerWithoutAMaskAndASampleWithoutText) {
  const Outcome bytes = train("run", {"data.tokenizer=bytes"});
  EXPECT_EQ(bytes.status, 2);
  EXPECT_THAT(bytes.err, HasSubstr("data.tokenizer"));
  EXPECT_THAT(train("run", {"data.seq_len=2"}).err, HasSubstr("data.seq_len is 2"));
}

}  // namespace
}  // namespace plait::testing
