#pragma once

#include "kernels/cuda/simt/launch.h"

namespace plait::cuda::own {

template <class Term>
struct AddTerms {
  Index count;
  Term term;
  double* total;

  PLAIT_DEVICE void operator()() const {
    double sum = 0;
    for (Index i = thread_index(); i < count; i += thread_count()) sum += term(i);
    sum = reduce_block(sum, Add{});
    if (thread_index() == 0) *total += sum;
  }
};

// total += term(0) + ... + term(count - 1), in one block.
template <class Term>
void add_terms(Queue& queue, const Tensor& total, Index count, const Term& term) {
  constexpr int threads = 1024;
  const auto needed = static_cast<int>(std::min<Index>(threads, round_up(count, warp_size)));
  launch<threads>(queue, {1, needed, reduction_bytes},
                  AddTerms<Term>{count, term, total.data<double>()});
}

}  // namespace plait::cuda::own
