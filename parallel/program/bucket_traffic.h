#pragma once

#include <span>
#include <vector>

#include "core/graph/stage_code.h"
#include "parallel/program/buckets.h"
#include "parallel/program/routine_writer.h"

namespace plait {

// A run of steps that needs a bucket's unsharded weights or gradients. Under ZeRO-3 (FSDP) an
// all-gather precedes it, and from ZeRO-2 on a reduce-scatter follows it.
struct Visit {
  int bucket = 0;
  int first_step = 0;
  int last_step = 0;
};

// Writes the data ranks' traffic around the steps of a routine: ZeRO-3's gathers one visit ahead of
// their use, and each gradient's reduction as soon as it is complete, to overlap with what follows.
class BucketTraffic {
 public:
  struct InFlight {
    int bucket = 0;
    Tensor whole;
    RoutineWriter::Pending pending;
    bool adds_to_shard = false;  // Of a reduction whose result is left in `whole`.
  };

  // The state of a forward or backward pass while it is written. Weaving keeps two open.
  struct Pass {
    std::vector<Visit> weight_visits;
    std::vector<Visit> gradient_visits;
    std::vector<Visit> closing;     // The gradient visits, by their last step.
    std::vector<InFlight> gathers;  // By weight visit.
    // Into the three lists of visits, since steps come in rising order.
    std::size_t next_weight = 0;
    std::size_t next_gradient = 0;
    std::size_t next_closing = 0;
  };

  BucketTraffic(RoutineWriter& writer, const Buckets& buckets);

  // Announces steps that the routine will run, so that a gradient's last visit is known.
  void expect(std::span<const Step> steps, const StageCode& code);

  Pass begin(std::span<const Step> steps, const StageCode& code);
  void before_step(Pass& pass, int step);
  void after_step(Pass& pass, int step);
  // Waits for every reduction.
  void finish();

  // Where a parameter's elements are during a visit, as one row.
  Tensor weight(int parameter) const;
  Tensor gradient(int parameter) const;

  // Notes that a kernel is about to add to a parameter's gradient. True if it is the first, and so
  // finds nothing there to add to.
  bool starts_gradient(int parameter);

 private:
  InFlight start_gather(int bucket);
  void close_gradient_visit(int bucket);

  RoutineWriter& writer_;
  const Buckets& buckets_;
  std::vector<Tensor> weights_;    // By bucket: whole, during a visit.
  std::vector<Tensor> gradients_;  // By bucket: whole, during a visit.
  std::vector<bool> started_;      // By parameter: its place in `gradients_` has been written.
  std::vector<bool> reduced_;      // By bucket, in the whole routine.
  std::vector<int> gradient_visits_left_;  // By bucket, in the whole routine.
  std::vector<InFlight> reductions_;
};

}  // namespace plait
