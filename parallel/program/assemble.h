#pragma once

#include <optional>
#include <vector>

#include "core/graph/emitter.h"
#include "parallel/layout.h"
#include "parallel/optimizer/settings.h"
#include "parallel/program/program.h"
#include "parallel/program/stage_writer.h"

// Turns the code of a rank's stages into its whole program, with its memory planned.

namespace plait {

struct BatchCode {
  // The rank's stages, in order. Without those for training, the program only evaluates.
  std::vector<StageCode> training;
  std::vector<StageCode> evaluation;
  Weaves weaves;
  BatchSpec spec;
  OptimizerSettings optimizer;
};

// Every pipeline rank's actions, transfers included. They are worked out together, so a caller that
// assembles many ranks makes this once.
struct PipelineActions {
  PipelineActions(const Layout& layout, int micro_batches, bool weaves);

  int micro_batches;
  ActionLists training;
  ActionLists evaluation;
};

// A training program whose weights another program reads. The two number their parameters alike.
struct Lender {
  Graph graph;
  std::optional<OptimizerSettings> optimizer = {};  // None if it does not train.
};

Program assemble(const Graph& graph, const Layout& layout, int rank, const BatchCode& code,
                 const PipelineActions& actions, const std::optional<Lender>& lender = {});

struct DecodingCode {
  StageCode prefill;
  StageCode decode;
  BatchSpec prefill_spec;
};

Program assemble(const Graph& graph, const Layout& layout, int rank, const DecodingCode& code,
                 const std::optional<Lender>& lender = {});

}  // namespace plait
