#include "kernels/cpu/team.h"

#include <stdexcept>

#ifdef __x86_64__
#include <xmmintrin.h>
#endif

#include <thread>

#include "kernels/host/memory.h"

namespace plait::cpu {
namespace {

// Arithmetic on denormal numbers can take a hundred times longer, and small probabilities and
// Adam's second moments produce them. The rest of the program keeps the thread's own setting.
class FlushedDenormals {
#ifdef __x86_64__
 public:
  FlushedDenormals() { _mm_setcsr(saved_ | flush_results | flush_operands); }
  ~FlushedDenormals() { _mm_setcsr(saved_); }

 private:
  static constexpr unsigned flush_results = 1U << 15;
  static constexpr unsigned flush_operands = 1U << 6;
  unsigned saved_ = _mm_getcsr();
#endif
};

}  // namespace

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

float* Worker::take(Index floats) {
  constexpr Index cache_line = 16;
  const Index taken = round_up(floats, cache_line);
  if (taken > end_ - next_) throw std::logic_error("A CPU kernel was launched but not prepared.");
  next_ += taken;
  return next_ - taken;
}

void Team::reserve(Index floats) {
  if (floats <= floats_) return;
  for (auto& scratch : scratch_) scratch = allocate_aligned(floats * sizeof(float));
  floats_ = floats;
}

int Team::workers_for(Index cycles) const {
  constexpr Index worth_a_thread = 10'000;
  return std::clamp<Index>(cycles / worth_a_thread, 1, scratch_.size());
}

Worker Team::worker(int index, int count) const {
  return {index, count, static_cast<float*>(scratch_[index].get()), floats_, queues_[index]};
}

void Team::run(int count, const void* job, void (*call)(const void*, Worker&)) const {
  const auto work = [&](int index) {
    [[maybe_unused]] const FlushedDenormals flushed;
    Worker own = worker(index, count);
    call(job, own);
    queues_[index].close();
    for (int step = 1; step < count; ++step) {
      queues_[(index + step) % count].steal(worker(index, count));
    }
  };
  if (count == 1) return work(0);
  // Always the whole team: OpenMP ends and restarts threads when a team's size changes.
#pragma omp parallel for schedule(static, 1) num_threads(scratch_.size())
  for (int index = 0; index < count; ++index) work(index);
}

}  // namespace plait::cpu
