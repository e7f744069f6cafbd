#include <algorithm>
#include <deque>
#include <functional>
#include <span>
#include <utility>

#include "schedules/passes/code_passes.h"

namespace plait {
namespace {

bool is_transfer(const Step& step) { return std::holds_alternative<Transfer>(step.work); }

bool is_product(const Step& step) {
  return !is_transfer(step) && matmul_in(std::get<Kernel>(step.work)) != nullptr;
}

// Whether either step writes a buffer that the other uses.
bool conflict(const Step& first, const Step& second) {
  bool found = false;
  for_each_tensor(first, [&](const Tensor& x, Access of_x) {
    for_each_tensor(second, [&](const Tensor& y, Access of_y) {
      found |= x.buffer == y.buffer && (of_x != Access::read || of_y != Access::read);
    });
  });
  return found;
}

// Whether the step only adds to parameters' gradients, so that no other step waits for it.
bool only_feeds_optimizer(const Step& step, const StageCode& code) {
  bool only = !is_transfer(step) && !step.runs_at_once;
  for_each_tensor(step, [&](const Tensor& tensor, Access access) {
    only = only && (access == Access::read || code.has_role(tensor, Buffer::Role::gradient));
  });
  return only;
}

bool only_copies(const Step& step, const StageCode& code) {
  const auto* any = std::get_if<Kernel>(&step.work);
  bool only = !step.runs_at_once && (std::get_if<kernel::Zero>(any) != nullptr ||
                                     std::get_if<kernel::Copy>(any) != nullptr ||
                                     std::get_if<kernel::GatherRouted>(any) != nullptr);
  for_each_tensor(step, [&](const Tensor& tensor, Access) {
    only = only && code.has_role(tensor, Buffer::Role::temporary);
  });
  return only;
}

class Overlapper {
 public:
  Overlapper(const StageCode& code, bool defers) : code_(code), defers_(defers) {}

  std::vector<Step> run(std::span<const Step> steps) && {
    for (std::size_t index = 0; index < steps.size(); ++index) {
      const Step& step = steps[index];
      note_block(step.block);
      if (defers_ && only_feeds_optimizer(step, code_)) {
        deferred_.push_back(step);
        continue;
      }
      while (std::ranges::any_of(deferred_, std::bind_front(conflict, std::cref(step)))) release();
      if (is_transfer(step)) {
        add_transfer(step, steps.subspan(index + 1));
      } else {
        done_.push_back(step);
      }
    }
    while (!deferred_.empty()) release();
    return std::move(done_);
  }

 private:
  // A step holds its operands' memory while it waits, so none waits for more than a block.
  void note_block(int block) {
    if (block == block_) return;
    while (!deferred_.empty() && deferred_.front().block != block_) release();
    block_ = block;
  }

  void release() {
    done_.push_back(deferred_.front());
    deferred_.pop_front();
  }

  // Copies that pack or pad a transfer's input move up with its start. Ranks differ in those, and
  // must still agree on what the transfer passes. Returns whether that is any product.
  bool insert_start(Step start) {
    start.phase = Step::Phase::start;
    std::deque<Step> moved = {start};
    Index place = std::ssize(done_);
    // A transfer holds its buffers, so at most two are in flight. The weave's Clock relies on that.
    for (int finishes = 0; place > 0 && !start.runs_at_once; --place) {
      const Step& before = done_[place - 1];
      finishes += before.phase == Step::Phase::finish ? 1 : 0;
      if (before.phase == Step::Phase::start || finishes > 1) break;
      if (std::ranges::none_of(moved, std::bind_front(conflict, std::cref(before)))) continue;
      if (!only_copies(before, code_)) break;
      moved.push_front(before);
      done_.erase(done_.begin() + place - 1);
    }
    const bool passes_product = std::any_of(done_.begin() + place, done_.end(), is_product);
    done_.insert(done_.begin() + place, moved.begin(), moved.end());
    return passes_product;
  }

  void add_transfer(Step step, std::span<const Step> later) {
    bool is_hidden = insert_start(step) || step.runs_at_once;
    // If another transfer comes before the next product, all but one are left to hide that.
    const auto next = std::ranges::find_if(later, [&](const Step& other) {
      return is_transfer(other) || (is_product(other) && !only_feeds_optimizer(other, code_));
    });
    const bool takes_all = !is_hidden && (next == later.end() || !is_transfer(*next));
    while (!deferred_.empty() && (takes_all || !is_hidden)) {
      is_hidden = is_product(deferred_.front());
      release();
    }
    step.phase = Step::Phase::finish;
    done_.push_back(step);
  }

  const StageCode& code_;
  bool defers_;
  std::vector<Step> done_;
  std::deque<Step> deferred_;
  int block_ = -1;
};

}  // namespace

void overlap_transfers(StageCode& code, bool defers) {
  for (std::vector<Step>* pass : {&code.forward, &code.backward, &code.weight_backward}) {
    *pass = Overlapper(code, defers && std::ranges::any_of(*pass, is_transfer)).run(*pass);
  }
}

}  // namespace plait
