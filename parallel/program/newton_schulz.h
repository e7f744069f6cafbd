#pragma once

#include <array>

#include "parallel/program/routine_writer.h"

namespace plait {

// Orthogonalises a batch of matrices of one shape at once, and scales them to the size of AdamW's
// updates. Call `load` for all of them, then `iterate`, and then `results`.
class NewtonSchulz {
 public:
  NewtonSchulz(RoutineWriter& writer, Index rows, Index columns, Index batches, DType precision);

  // `matrices` are fp32, one below the other, and take the places from `first` on.
  void load(Index first, const Tensor& matrices) const;
  void iterate();
  Tensor results(Range places) const;

 private:
  static constexpr int iterations = 5;

  Tensor new_batch(Index rows, Index columns) const;

  RoutineWriter& writer_;
  Index rows_;
  Index batches_;
  DType precision_;
  std::array<double, iterations + 1> scales_;  // Before each iteration, and after the last.
  Tensor y_;
};

}  // namespace plait
