#pragma once

#include <filesystem>
#include <functional>
#include <map>
#include <string>
#include <vector>

#include "data/weights/checkpoint_file.h"
#include "launcher/run/metrics.h"
#include "tests/support/program.h"

namespace plait::testing {

// Overrides, and the number of ranks that they need.
struct Job {
  int ranks = 1;
  Command overrides;
};

Job layout(int data, int pipeline, int tensor, const Command& more = {});

// Every tensor of a checkpoint, moments included, by name.
using State = std::map<std::string, std::vector<float>>;
State read_state(const std::filesystem::path& checkpoint);

// Writes one rank's file of a checkpoint, and returns its manifest.
using BlockValues = std::function<std::vector<float>(const CheckpointPiece&, const Region&)>;
std::string write_rank_file(const std::filesystem::path& folder, int rank,
                            const std::vector<CheckpointPiece>& pieces, const BlockValues& values);

// Makes `body`, a JSON object less its checksum and closing brace, the checkpoint's index.
void write_index_text(const std::filesystem::path& checkpoint, const std::string& body);
// Edits the index, and keeps its checksum right.
void edit_index(const std::filesystem::path& checkpoint, std::string_view from,
                std::string_view to);

// Every file below `folder`, by its path, with its bytes.
std::map<std::string, std::string> files_in(const std::filesystem::path& folder);

// Returns early if `process` ends.
void await(const std::function<bool()>& condition, const Process& process);

constexpr Index endless = 1'000'000;

// A run folder for a model of awkward sizes that trains in milliseconds. It has dropout, its
// warm-up ends at step 7, and its first epoch within step 7.
class TinyRun {
 public:
  TinyRun();

  const ScratchFolder& scratch() const { return scratch_; }
  std::filesystem::path folder() const { return scratch_ / "run"; }
  std::filesystem::path checkpoint(Index step) const;

  // What follows `plait train`.
  Command arguments(Index steps, const Job& job = {}) const;
  Command command(Index steps, const Job& job = {}) const;
  Outcome attempt(Index steps, const Job& job = {}) const {
    return run_command(command(steps, job));
  }
  // Expects it to succeed.
  Outcome train(Index steps, const Job& job = {}) const;

  // Writes a tokenizer of 258 ids beside the run, and returns the override that names it.
  std::string with_tokenizer() const;

  std::vector<StepMetrics> metrics() const;
  // That of the newest checkpoint, or 0.
  Index saved_step() const;
  // The names in the run folder that belong to checkpoints, whole or not, in order.
  std::vector<std::string> checkpoints() const;
  // Returns early if `process` ends.
  void await_step(Index step, const Process& process) const;

 private:
  ScratchFolder scratch_;
};

// Expects one line for each of `steps` steps, with the numbers of `expected`.
void expect_curve(const std::vector<StepMetrics>& actual, const std::vector<StepMetrics>& expected,
                  Index steps, double tolerance);

// Expects that status, and one error message that has all of `parts`.
void expect_error(const Outcome& outcome, int status, const std::vector<std::string>& parts);

}  // namespace plait::testing
