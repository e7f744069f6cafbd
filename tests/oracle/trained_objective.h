#pragma once

// For tests that hold an objective's runs to PyTorch's.

#include "core/file.h"
#include "data/words.h"
#include "tests/oracle/own_program.h"

namespace plait::testing {

inline std::vector<Json> json_lines(const std::filesystem::path& file) {
  const std::string text = read_text(file, max_json_bytes);
  std::vector<Json> lines;
  for (std::string_view rest = text; !rest.empty();) lines.push_back(Json::parse(take_line(rest)));
  return lines;
}

class TrainedObjective : public OwnProgram {
 protected:
  using OwnProgram::OwnProgram;

  // The run's metrics, without what depends on the machine.
  std::vector<Json> figures() const {
    std::vector<Json> lines = json_lines(scratch / "run/metrics.jsonl");
    for (Json& line : lines) {
      for (const char* key : {"tokens_per_s", "tflops", "peak_memory_bytes"}) line.erase(key);
    }
    return lines;
  }

  void expect_curve_on_one_rank_and_across_a_resume(const Command& train,
                                                    const std::filesystem::path& answers) {
    run(train);
    expect_curve(scratch / "run", answers);
    std::filesystem::remove_all(scratch / "run");
    run(joined(joined(train, two_by_two_by_two), {"train.steps=5", "parallel.data.zero=3"}), 8);
    run(joined(train, {"parallel.context.size=2"}), 2);
    expect_curve(scratch / "run", answers);
  }

  void expect_same_bits_on_eight_ranks(Command train) {
    train.emplace_back("train.exact=true");
    run(train);
    const std::vector<Json> expected = figures();
    ASSERT_TRUE(expected.back().contains("state_hash"));
    std::filesystem::remove_all(scratch / "run");
    run(joined(train, two_by_two_by_two), 8);
    EXPECT_EQ(figures(), expected);
  }
};

}  // namespace plait::testing
