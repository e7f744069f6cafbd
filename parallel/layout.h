#pragma once

#include "core/mesh.h"

namespace plait {

enum class PipelineOrder { gpipe, one_f_one_b, interleaved, zero_bubble };

// How the ranks of a job divide the work.
struct Layout {
  int data = 1;
  int pipeline = 1;
  int tensor = 1;
  int zero = 0;  // The ZeRO stage, 0 to 3.
  PipelineOrder order = PipelineOrder::one_f_one_b;
  int chunks = 1;  // Stages per pipeline rank.
  int context = 1;
  int expert = 1;  // It divides data x context.

  Mesh mesh() const { return {data, pipeline, tensor, context, expert}; }
  MeshRank at(int rank) const { return {mesh(), rank}; }
  int ranks() const { return mesh().ranks(); }
  int replicas() const { return at(0).replicas(); }
  int stages() const { return pipeline * chunks; }
  bool transfers_in_passes() const { return tensor > 1 || context > 1 || expert > 1; }

  // Without a pipeline there is no bubble for chunks or split backward passes to fill.
  Layout simplified() const {
    return pipeline > 1 ? *this
                        : Layout{.data = data,
                                 .tensor = tensor,
                                 .zero = zero,
                                 .context = context,
                                 .expert = expert};
  }
};

}  // namespace plait
