#include "kernels/cpu/work_queue.h"

#include <thread>

#include "kernels/cpu/team.h"

namespace plait::cpu {

void WorkQueue::run(const Pieces& pieces, const Worker& owner) {
  if (pieces.count == 0) return;
  pieces_ = pieces;
  unfinished_ = pieces.count - 1;
  untaken_ = pieces.count - 1;
  open_ = true;
  pieces.call(pieces.job, 0, owner);
  while (run_next(owner)) {
  }
  // Yielding lets the other thread finish, should the two share a core.
  while (unfinished_ > 0) std::this_thread::yield();
}

void WorkQueue::close() {
  if (open_) open_ = false;  // Most jobs queue nothing, and then write no shared cache line.
}

void WorkQueue::steal(const Worker& thief) {
  while (open_) {
    if (!run_next(thief)) std::this_thread::yield();
  }
}

bool WorkQueue::run_next(const Worker& runner) {
  if (untaken_ <= 0) return false;
  const Index untaken = untaken_--;
  if (untaken <= 0) return false;
  pieces_.call(pieces_.job, pieces_.count - untaken, runner);
  --unfinished_;
  return true;
}

}  // namespace plait::cpu
