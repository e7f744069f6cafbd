#pragma once

#include "kernels/cuda/simt/launch.h"

namespace plait::cuda::own {

template <class Visit>
struct OctetOfHead {
  int padded_width;
  Visit visit;

  PLAIT_DEVICE void operator()(Index row, int column) const {
    visit(row, column / padded_width, column % padded_width);
  }
};

// For rows of so many heads: gives a thread to each octet of a head's first `width` columns, which
// calls visit(row, head, the column within the head).
template <class Visit>
void for_each_octet_of_heads(Queue& queue, Index rows, Index heads, Index width,
                             const Visit& visit) {
  const auto padded_width = static_cast<int>(round_up(width, octet_size));
  for_each_octet(queue, Tensor{.rows = rows, .columns = heads * padded_width},
                 OctetOfHead<Visit>{padded_width, visit});
}

}  // namespace plait::cuda::own
