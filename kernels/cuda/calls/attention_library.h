#pragma once

#include <string>

#include "kernels/cuda/calls/attention_call.h"

namespace plait::cuda {

// cuDNN's attention, behind an interface that keeps its frontend in one file.
// Where a graph has fewer queries than keys, the last query is at the last key.
class AttentionLibrary {
 public:
  struct Answer {
    Index workspace_bytes = 0;
    std::string refusal;  // Why the library declines the graph. Empty if it does not.
  };

  virtual ~AttentionLibrary() = default;

  virtual int version() const = 0;  // Of the library that was loaded, such as 91500.
  // Validates the graph and asks the heuristics. Quick, and needs no GPU.
  virtual Answer inspect(const AttentionGraph& graph) = 0;
  // Compiles the graph's kernels, which takes seconds the first time.
  virtual Answer build(const AttentionGraph& graph) = 0;
  virtual void attend(const AttentionCall& call, void* workspace) = 0;
};

}  // namespace plait::cuda
