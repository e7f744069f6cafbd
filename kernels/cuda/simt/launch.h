#pragma once

// A kernel's body is a lambda or a small struct that every thread calls.

#include "kernels/cuda/queue.h"
#include "kernels/cuda/simt/matrix.h"

namespace plait::cuda {

#ifdef __CUDACC__
template <int most_threads, int least_blocks, class Body>
__global__ __launch_bounds__(most_threads,
                             least_blocks) void entry(const __grid_constant__ Body body) {
  body();
}
#else
template <int most_threads, int least_blocks, class Body>
constexpr HostEntry entry = {[](const void* body) { (*static_cast<const Body*>(body))(); },
                             sizeof(Body), most_threads};
#endif

// `least_blocks` must fit a multiprocessor at once, which bounds the registers. 0 lets nvcc choose.
template <int most_threads, int least_blocks = 0, class Body>
void launch(Queue& queue, const Grid& grid, const Body& body) {
  queue.run(reinterpret_cast<const void*>(&entry<most_threads, least_blocks, Body>), grid, &body);
}

PLAIT_DEVICE Index thread_in_grid() { return block_index() * thread_count() + thread_index(); }

template <class Visit>
struct EachVec {
  Index rows;
  Index vecs;  // Per row.
  Visit visit;

  PLAIT_DEVICE void operator()() const {
    const Index row = thread_in_grid() / vecs;
    if (row < rows) visit(row, (thread_in_grid() - row * vecs) * vec_size);
  }
};

// Gives each vector of `shape` a thread, which calls visit(row, column).
template <class Visit>
void for_each_vec(Queue& queue, const Tensor& shape, const Visit& visit) {
  constexpr int threads = 256;
  const Index vecs = vecs_in(shape.columns);
  launch<threads>(queue, {divide_up(shape.rows * vecs, threads), threads},
                  EachVec<Visit>{shape.rows, vecs, visit});
}

// Kernels that reduce along rows give each row a block, whose threads take its vectors in turn.
constexpr int most_row_threads = 512;

inline Grid block_per_row(const Tensor& shape) {
  const Index vecs = vecs_in(shape.columns);
  const Index turns = divide_up(vecs, most_row_threads);
  const auto threads = static_cast<int>(round_up(divide_up(vecs, turns), warp_size));
  return {shape.rows, threads, reduction_bytes};
}

// Calls visit(column) for each of this thread's vectors in a row of `columns`.
template <class Visit>
PLAIT_DEVICE void for_own_vecs(Index columns, Visit visit) {
  for (Index c = thread_index() * vec_size; c < columns; c += thread_count() * vec_size) {
    visit(c);
  }
}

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

template <class Visit>
struct VecOfHead {
  int padded_width;
  Visit visit;

  PLAIT_DEVICE void operator()(Index row, int column) const {
    visit(row, column / padded_width, column % padded_width);
  }
};

// For rows of so many heads: gives a thread to each vector of a head's first `width` columns, which
// calls visit(row, head, the column within the head).
template <class Visit>
void for_each_vec_of_heads(Queue& queue, Index rows, Index heads, Index width, const Visit& visit) {
  const auto padded_width = static_cast<int>(round_up(width, vec_size));
  for_each_vec(queue, Tensor{.rows = rows, .columns = heads * padded_width},
               VecOfHead<Visit>{padded_width, visit});
}

template <class Visit>
struct EachElement {
  Index rows;
  Index columns;
  Visit visit;

  PLAIT_DEVICE void operator()() const {
    const Index row = thread_in_grid() / columns;
    if (row < rows) visit(row, thread_in_grid() - row * columns);
  }
};

// Gives each element a thread, which calls visit(row, column).
template <class Visit>
void for_each_element(Queue& queue, Index rows, Index columns, const Visit& visit) {
  constexpr int threads = 256;
  launch<threads>(queue, {divide_up(rows * columns, threads), threads},
                  EachElement<Visit>{rows, columns, visit});
}

}  // namespace plait::cuda
