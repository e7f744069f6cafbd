#include "kernels/cuda/own/diagonal.h"
#include "kernels/cuda/simt/launch.h"

namespace plait::cuda::own {
namespace {

template <class T>
void add_to_each(Queue& queue, const Tensor& squares, float value) {
  const auto x = Matrix<T>::of(squares);
  for_each_octet(queue, squares.slice_columns({0, 1}), [=] PLAIT_LAMBDA(Index row, Index) {
    T& element = x.at(row, row % x.columns);
    element = narrow<T>(widen(element) + value);
  });
}

}  // namespace

void add_to_diagonals(Queue& queue, const Tensor& x, float value) {
  with_element(x.type, [&]<class T>(T) { add_to_each<T>(queue, x, value); });
}

}  // namespace plait::cuda::own
