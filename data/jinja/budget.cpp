#include "data/jinja/budget.h"

#include "core/error.h"

namespace plait::jinja {
namespace {

thread_local Budget* current = nullptr;

}  // namespace

Budget::Budget(Index steps, Index bytes) : step_limit_(steps), byte_limit_(bytes) {
  if (!current) current = this;
}

Budget::~Budget() {
  if (current == this) current = nullptr;
}

void Budget::spend(Index steps) {
  if (!current) return;
  current->steps_ += steps;
  if (current->steps_ > current->step_limit_) {
    refuse("takes more than the limit of {} steps.", current->step_limit_);
  }
}

void Budget::allocate(Index count, Index bytes_each) {
  if (!current) return;
  Index bytes = 0;
  if (__builtin_mul_overflow(count, bytes_each, &bytes) ||
      bytes > current->byte_limit_ - current->bytes_) {
    refuse("makes more than the limit of {} MiB of text and values.", current->byte_limit_ >> 20);
  }
  current->bytes_ += bytes;
  spend(1);
}

}  // namespace plait::jinja
