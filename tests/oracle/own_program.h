#pragma once

// For tests of programs that add to Plait through the public headers.

#include <filesystem>
#include <string>
#include <vector>

#include <fmt/ranges.h>
#include <gmock/gmock.h>

#include "data/json.h"
#include "tests/oracle/checks.h"
#include "tests/support/program.h"

namespace plait::testing {

inline const Command two_by_two_by_two = {
    "parallel={pipeline: {size: 2}, tensor: {size: 2, grain: 8}}"};

class OwnProgram : public ::testing::Test {
 protected:
  // By default Plait's own.
  explicit OwnProgram(const std::string& name = plait_command({}).front())
      : program_(std::filesystem::path(PLAIT_OWN_PROGRAMS) / name) {}

  Outcome attempt(const Command& arguments, int ranks = 1) const {
    const Command command = joined({program_}, arguments);
    return run_command(ranks == 1 ? command : under_mpirun(ranks, command));
  }
  Outcome run(const Command& arguments, int ranks = 1) const {
    Outcome outcome = attempt(arguments, ranks);
    EXPECT_EQ(outcome.status, 0) << outcome.out << outcome.err;
    return outcome;
  }
  std::string refusal(const Command& arguments) const {
    const Outcome outcome = attempt(arguments);
    EXPECT_EQ(outcome.status, 2) << outcome.err;
    return outcome.err;
  }

  // Trains `model` as Transformers did, into the folder "run".
  Command training(const std::filesystem::path& model, const Command& more = {}) const {
    return joined(training_arguments(model, scratch / "run"), more);
  }

  void expect_parity(Command arguments) const {
    arguments[0] = "parity";
    EXPECT_THAT(run(joined(arguments, two_by_two_by_two), 8).out, ::testing::HasSubstr("\nMATCH"));
  }

  // Of every token of the prompts in `answers`.
  void expect_logits(const std::filesystem::path& answers, const Command& model,
                     int ranks = 1) const {
    const std::filesystem::path file = scratch / "logits.safetensors";
    Command command =
        joined({"generate", "train.device=cpu", "--max-new-tokens=0", "--logits=" + file.string(),
                fmt::format("parallel.tensor.size={}", ranks)},
               model);
    const Json expected = read_json(answers / "expected.json");
    for (const Json& prompt : expected["prompts"]) {
      command.push_back(
          fmt::format("--prompt-ids={}", fmt::join(prompt.get<std::vector<int>>(), ",")));
    }
    run(command, ranks);
    EXPECT_LT(largest_difference(logits_in(file), expected_logits(answers, "loaded")),
              logit_tolerance);
  }

  const std::filesystem::path llama = source_path("tests/oracle/models/llama_grouped_biased");
  ScratchFolder scratch;

 private:
  std::filesystem::path program_;
};

}  // namespace plait::testing
