#pragma once

#include <map>
#include <string>

#include "parallel/runtime/executor.h"

namespace plait {

// Where one rank's steps spend their time, for `train.profile`.
class Profile {
 public:
  // Collective, so that all ranks' clocks start together.
  explicit Profile(Executor& executor);
  Profile(const Profile&) = delete;
  Profile& operator=(const Profile&) = delete;
  ~Profile() { executor_.observe({}); }

  // Only what runs between these two is counted.
  void begin_step();
  void end_step(double seconds);

  // Time per operation and per wait, the costliest first, with the FLOP/s achieved.
  std::string table() const;
  // Collective. Every rank's first steps, as a file that Perfetto opens.
  std::string trace() const;

 private:
  struct Total {
    Index calls = 0;
    double seconds = 0;
    double flops = 0;
  };

  void add(const Instruction& instruction, double start, double end);

  Executor& executor_;
  double epoch_ = 0;
  Index steps_ = 0;
  double seconds_ = 0;
  std::map<std::string, Total> totals_;
  std::string events_;
};

}  // namespace plait
