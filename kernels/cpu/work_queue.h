#pragma once

#include <atomic>

#include "core/range.h"

namespace plait::cpu {

class Worker;

// Where one worker lays out pieces of its work for others that have finished theirs. Cores differ
// in speed, by design or because they are shared, and equal shares would all wait for the slowest.
class alignas(128) Offer {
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

  // Runs pieces until the offer closes. Returns at once if it is not open.
  void help(const Worker& helper);

 private:
  bool run_next(const Worker& runner);

  // Whoever has taken a piece may read this: it stays until that piece has run.
  Pieces pieces_ = {};
  std::atomic<Index> untaken_ = 0;
  std::atomic<Index> unfinished_ = 0;
  std::atomic<bool> open_ = false;
};

}  // namespace plait::cpu
