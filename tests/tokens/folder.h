#pragma once

#include <gmock/gmock.h>

#include "data/json.h"
#include "data/words.h"
#include "tests/support/program.h"

namespace plait::testing {

// Runs the program in a folder, and with a cache, of its own.
class InFolder : public ::testing::Test {
 protected:
  void copy_in(std::string_view source) const {
    std::filesystem::copy(source_path(source), folder.path(),
                          std::filesystem::copy_options::recursive);
  }

  Outcome attempt(const Command& arguments, int ranks = 1) const {
    Command command = {"env", "-C", folder.path(), "PLAIT_CACHE=cache"};
    for (const std::string& word : plait_command(arguments, ranks)) command.push_back(word);
    return run_command(command);
  }

  Outcome plait(const Command& arguments, int ranks = 1) const {
    const Outcome outcome = attempt(arguments, ranks);
    EXPECT_EQ(outcome.status, 0) << outcome.err;
    return outcome;
  }

  // A metric of each step.
  std::vector<double> logged(const char* key, const std::string& run) const {
    std::vector<double> all;
    const std::string lines = folder.read(run + "/metrics.jsonl");
    for (std::string_view rest = lines; !rest.empty();) {
      all.push_back(parse_json(take_line(rest), "metrics.jsonl")[key]);
    }
    return all;
  }
  std::vector<double> losses(const std::string& run = "run") const { return logged("loss", run); }

  ScratchFolder folder;
};

}  // namespace plait::testing
