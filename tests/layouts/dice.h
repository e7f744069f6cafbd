#pragma once

// Seeded draws for the property tests. PLAIT_DRAWS=500 makes a long run.

#include <cstdlib>
#include <random>

#include "parallel/layout.h"
#include "tests/support/mpi/world.h"

namespace plait::testing {

class Dice {
 public:
  explicit Dice(int seed) : engine_(seed) {}

  int from(int low, int high) { return low + static_cast<int>(engine_() % (high - low + 1)); }
  bool flip() { return from(0, 1) == 1; }
  template <class T>
  T pick(std::initializer_list<T> choices) {
    return choices.begin()[from(0, static_cast<int>(choices.size()) - 1)];
  }

 private:
  std::mt19937 engine_;
};

inline int draws(int usual) {
  const char* asked = std::getenv("PLAIT_DRAWS");
  return asked != nullptr ? std::atoi(asked) : usual;
}

// Half have context ranks, if `most_context` allows. Context x tensor is at most 4 heads.
inline Layout draw_layout(Dice& dice, int most_context = 4) {
  Layout layout;
  const bool splits_context = most_context > 1 && dice.flip();
  do {
    layout = {.data = dice.from(1, 4), .pipeline = dice.from(1, 4), .tensor = dice.from(1, 4)};
    layout.context = splits_context ? dice.from(2, most_context) : 1;
  } while (layout.ranks() > world().size() || layout.ranks() == 1 ||
           layout.context * layout.tensor > 4);
  layout.zero = dice.from(0, 3);
  layout.order = static_cast<PipelineOrder>(dice.from(0, 3));
  if (layout.order == PipelineOrder::interleaved) layout.chunks = dice.from(1, 3);
  return layout;
}

// The same, with expert ranks.
inline Layout draw_sparse_layout(Dice& dice, int most_context = 4) {
  Layout layout;
  do {
    layout = draw_layout(dice, most_context);
    layout.expert = dice.from(2, 4);
  } while (layout.replicas() % layout.expert != 0);
  return layout;
}

}  // namespace plait::testing
