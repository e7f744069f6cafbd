#pragma once

#include "parallel/runtime/trainer.h"
#include "schedules/compile.h"

namespace plait {

// An evaluation program on its device, with the largest micro-batch that the workload allows and
// that fits.
class Scorer {
 public:
  // Collective.
  Scorer(Workload workload, const ParameterReader& weights, Device& device, ProcessGroup& world);
  // For a workload that has a lender.
  Scorer(Workload workload, const Executor& lender);

  Trainer& trainer() { return trainer_; }

 private:
  Executor executor_;
  Trainer trainer_;
};

}  // namespace plait
