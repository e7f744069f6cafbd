#pragma once

#include <deque>
#include <map>
#include <span>
#include <vector>

#include "core/graph/stage_code.h"
#include "parallel/pipeline/orders.h"
#include "parallel/program/bucket_traffic.h"

namespace plait {

// By the stages of the forward pass and of the backward pass.
using Weaves = std::map<std::pair<int, int>, Weave>;

// Writes a pipeline rank's action list out as instructions: a copy of a stage's steps for each
// micro-batch, with temporaries of its own, and the transfers between them. The list's steady state
// becomes a loop.
class StageWriter {
 public:
  // `chunks` are the rank's stages in order. `caches` are shared by all routines, and grow to suit.
  StageWriter(RoutineWriter& writer, const Buckets& buckets, std::span<const StageCode> chunks,
              std::vector<Tensor>& caches);

  // Returns where each action went.
  std::vector<ActionSpan> write(const std::vector<Action>& actions, const Weaves& weaves = {});

  // The program's tensor for one that a stage's code names.
  Tensor bind(const Action& action, Tensor tensor);

 private:
  // A forward or a backward pass that is being written.
  struct OpenPass {
    Action action;
    BucketTraffic::Pass buckets;
    std::deque<RoutineWriter::Pending> transfers;
  };

  const StageCode& code_of(const Action& action) const;
  std::span<const Step> steps_of(const Action& action) const;
  std::span<const Tensor> payload_of(const Action& action) const;

  std::pair<int, int> instance_of(const Action& action) const;

  void write_each(std::span<const Action> actions, const Weaves& weaves);
  void compute(const Action& action, const Weaves& weaves);
  void write_steps(OpenPass& pass, Range indices);
  void launch(const Action& action, Kernel kernel, Range counted);
  void transfer(const Action& action);
  void finish_all(std::vector<RoutineWriter::Pending>& transfers);
  Tensor storage_of(const Action& action, BufferId id);

  RoutineWriter& writer_;
  std::span<const StageCode> chunks_;
  std::vector<Tensor>& caches_;
  BucketTraffic traffic_;
  std::vector<ActionSpan> spans_;
  int repeated_micro_batches_ = 0;                // Those of the loop's unwritten turns.
  std::map<int, std::vector<BufferId>> derived_;  // By stage.
  // By `instance_of`.
  std::map<std::pair<int, int>, std::vector<BufferId>> temporaries_;
  std::map<std::pair<int, int>, std::vector<RoutineWriter::Pending>> activation_receives_;
  std::map<std::pair<int, int>, std::vector<RoutineWriter::Pending>> gradient_receives_;
  std::vector<RoutineWriter::Pending> sends_;
};

}  // namespace plait
