#pragma once

#include <atomic>
#include <memory>
#include <vector>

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

// The share of `count` items that `part` gets, cut only at multiples of `unit`.
constexpr Range aligned_shard_of(Index count, Index unit, Index parts, Index part) {
  const Range units = shard_of(divide_up(count, unit), parts, part);
  return {std::min(units.begin * unit, count), std::min(units.end * unit, count)};
}

// One thread's place in a job, and its scratch memory.
class Worker {
 public:
  Worker(int index, int count, float* scratch, Index floats, WorkQueue& queue)
      : index_(index), count_(count), next_(scratch), end_(scratch + floats), queue_(&queue) {}

  int index() const { return index_; }
  int count() const { return count_; }

  Range share(Index items, Index unit = 1) const {
    return aligned_shard_of(items, unit, count_, index_);
  }

  // The next floats of the scratch, on a cache line of their own. They keep their contents from
  // one job to the next, and a copy of the worker gives back what is taken from the copy.
  float* take(Index floats);

  // Calls job(piece, runner) for each piece below `count`, and returns when all have run. This
  // worker runs the first. Any other may run on one that has finished its own part, and `runner`
  // then has that one's scratch. So a piece's result must not depend on who runs it, or when.
  template <class Job>
  void run_stealable(Index count, const Job& job) const {
    const auto call = [](const void* erased, Index piece, Worker runner) {
      (*static_cast<const Job*>(erased))(piece, runner);
    };
    queue_->run({count, &job, call}, *this);
  }

 private:
  int index_;
  int count_;
  float* next_;
  float* end_;
  WorkQueue* queue_;
};

// The threads of one device. How work is cut depends on sizes alone, never on timing, so that
// results have the same bits in every run.
class Team {
 public:
  explicit Team(int threads) : scratch_(threads), queues_(threads) {}

  // Grows every thread's scratch to at least this size.
  void reserve(Index floats);

  // How many workers are worth waking for a job that takes one core about so many cycles.
  int workers_for(Index cycles) const;
  Worker worker(int index, int count) const;

  // Calls job(worker) once for each of `count` workers, with denormal numbers flushed to zero.
  template <class Job>
  void run(int count, const Job& job) const {
    run(count, &job,
        [](const void* erased, Worker& worker) { (*static_cast<const Job*>(erased))(worker); });
  }

 private:
  void run(int count, const void* job, void (*call)(const void*, Worker&)) const;

  std::vector<std::shared_ptr<void>> scratch_;
  Index floats_ = 0;
  mutable std::vector<WorkQueue> queues_;
};

}  // namespace plait::cpu
