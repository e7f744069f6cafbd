#include <algorithm>
#include <utility>

#include "schedules/passes/code_passes.h"

namespace plait {
namespace {

class Replayer {
 public:
  explicit Replayer(StageCode& code)
      : code_(code), facts_(code.buffers.size()), replayed_(code.forward.size()) {
    for (std::size_t index = 0; index < code.forward.size(); ++index) {
      const Step& step = code.forward[index];
      for_each_tensor(step, [&](const Tensor& tensor, Access access) {
        if (access == Access::read) return note_use(tensor, step.checkpoint);
        facts_[tensor.buffer].writers.push_back(index);
        facts_[tensor.buffer].dropped = step.repeatable || step.checkpoint >= 0;
      });
    }
    for (const Tensor& output : code.outputs) note_use(output, -1);
  }

  void run() {
    for (Step& step : std::exchange(code_.backward, {})) {
      for_each_tensor(step, [&](Tensor& tensor, Access access) {
        if (access == Access::read) read_rebuilt_value(tensor, step.block);
      });
      code_.backward.push_back(step);
    }
  }

 private:
  struct Facts {
    std::vector<std::size_t> writers;  // Forward steps.
    bool dropped = false;
    BufferId rebuilt = no_buffer;
  };

  // What leaves a checkpointed module is kept: the next one is rebuilt from it.
  void note_use(const Tensor& tensor, int checkpoint) {
    Facts& facts = facts_[tensor.buffer];
    if (!facts.dropped) return;
    const Step& writer = code_.forward[facts.writers.back()];
    facts.dropped = writer.repeatable || writer.checkpoint == checkpoint;
  }

  void read_rebuilt_value(Tensor& tensor, int block) {
    const Facts& facts = facts_[tensor.buffer];
    if (!facts.dropped) return;
    for (const std::size_t writer : facts.writers) replay(writer, block);
    tensor.buffer = facts.rebuilt;
  }

  void replay(std::size_t index, int block) {
    if (replayed_[index]) return;
    replayed_[index] = true;
    Step step = code_.forward[index];
    step.block = block;
    for_each_tensor(step, [&](Tensor& tensor, Access) {
      // A fused kernel may read what it has written itself.
      Facts& facts = facts_[tensor.buffer];
      if (std::ranges::count(facts.writers, index) == 0) return read_rebuilt_value(tensor, block);
      if (facts.rebuilt == no_buffer) facts.rebuilt = code_.add(code_.buffers[tensor.buffer]);
      tensor.buffer = facts.rebuilt;
    });
    code_.backward.push_back(step);
  }

  StageCode& code_;
  std::vector<Facts> facts_;    // By buffer.
  std::vector<bool> replayed_;  // By forward step.
};

}  // namespace

void recompute(StageCode& code) { Replayer(code).run(); }

void mark_cheap_steps_repeatable(StageCode& code) {
  for (Step& step : code.forward) {
    const auto* kernel = std::get_if<Kernel>(&step.work);
    step.repeatable |= std::get_if<kernel::Normalize>(kernel) != nullptr ||
                       std::get_if<kernel::Activate>(kernel) != nullptr;
  }
}

}  // namespace plait
