#pragma once

#include <future>
#include <optional>
#include <string>

#include "data/dataset/blend.h"

namespace plait {

// Reads one rank's rows of each step's batch, a step ahead of their use, on another thread.
class BatchReader {
 public:
  // `rows` lies within the global batch.
  BatchReader(Blend data, Index global_batch, Range rows);
  BatchReader(const BatchReader&) = delete;
  BatchReader& operator=(const BatchReader&) = delete;

  // The rows of the global batch that starts at `position`. They stay valid until the next call.
  // A fault in the data is thrown only when its batch is asked for.
  const Batch& read(Index position);

  // What to tell the user, if the corpus has changed under the run or the batch at `position`
  // cannot be read. Otherwise that batch is in memory, and `read(position)` cannot fail.
  std::optional<std::string> find_fault(Index position);

 private:
  void prefetch(Index position);

  Blend data_;
  Index global_batch_;
  Range rows_;
  Batch current_;
  Batch next_;
  std::size_t checks_ = 0;
  Index next_position_ = -1;
  std::shared_future<void> next_is_ready_;  // last, so that it is waited for before the rest goes
};

}  // namespace plait
