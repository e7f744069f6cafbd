#pragma once

#include <atomic>

#include "core/range.h"

namespace plait::cpu {

class Worker;

// Work stealing: the pieces of one worker's share, which idle workers may take. Cores differ
// in speed, by design or because they are shared, and equal shares would all wait for the slowest.
class alignas(128) WorkQueue {
 public:
  struct Pieces {
    Index count;
    const void* job;
    void (*call)(const void* job, Index piece, Worker runner);
  };

  // The owner runs the first piece and as many more as it can take. Returns when all have run.
  void run(const Pieces& pieces, const Worker& owner);
  // The owner's part of the job is over.
  void close();

  // Runs pieces until the queue closes. Returns at once if it is not open.
  void steal(const Worker& thief);

 private:
  bool run_next(const Worker& runner);

  // Whoever has taken a piece may read this: it stays until that piece has run.
  Pieces pieces_ = {};
  std::atomic<Index> untaken_ = 0;
  std::atomic<Index> unfinished_ = 0;
  std::atomic<bool> open_ = false;
};

}  // namespace plait::cpu
