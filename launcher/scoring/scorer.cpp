#include "launcher/scoring/scorer.h"

#include "parallel/runtime/state.h"
#include "schedules/planning/fit.h"

namespace plait {

Scorer::Scorer(Workload workload, const ParameterReader& weights, Device& device,
               ProcessGroup& world)
    : executor_(compile_to_fit(compile_evaluation, workload, device, world), device, world),
      trainer_(executor_, workload.sequence, workload.global_batch, workload.optimizer) {
  load_state(executor_, StateKind::weight, weights);
}

Scorer::Scorer(Workload workload, const Executor& lender)
    : executor_(
          compile_to_fit(compile_evaluation, workload, lender.device(), lender.group(world_group)),
          lender),
      trainer_(executor_, workload.sequence, workload.global_batch, workload.optimizer) {}

}  // namespace plait
