#pragma once

#include <string>
#include <string_view>
#include <vector>

#include <sys/types.h>

#include "tests/support/scratch_folder.h"

namespace plait::testing {

using Command = std::vector<std::string>;

inline Command joined(Command first, const Command& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

struct Outcome {
  int status = 0;  // 128 + the signal, if one ended it.
  std::string out;
  std::string err;
};

// A program that runs beside the test, and is ended with the object.
class Process {
 public:
  explicit Process(const Command& command);
  Process(const Process&) = delete;
  Process& operator=(const Process&) = delete;
  ~Process();

  pid_t id() const { return id_; }
  std::vector<pid_t> children() const;
  bool running() const;
  // What it has written to standard error so far.
  std::string err() const { return folder_.read("err"); }
  Outcome wait();

 private:
  ScratchFolder folder_;
  pid_t id_ = 0;
};

inline Outcome run_command(const Command& command) { return Process(command).wait(); }

// `command` on that many ranks, whoever the user is and however few the cores.
Command under_mpirun(int ranks, const Command& command);

int count_occurrences(std::string_view text, std::string_view part);

}  // namespace plait::testing
