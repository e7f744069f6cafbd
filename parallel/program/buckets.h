#pragma once

#include <optional>
#include <vector>

#include "core/graph/graph.h"
#include "parallel/optimizer/settings.h"
#include "parallel/program/program.h"

namespace plait {

// A rectangle of a parameter, stored row after row in a bucket.
struct Piece {
  int parameter = 0;
  Region region;
  Index offset = 0;      // In elements.
  bool primary = false;  // No lower tensor or pipeline rank holds it.

  Range elements() const { return {offset, offset + region.size()}; }
};

// Parameters that lie side by side in flat memory, and that data ranks reduce and gather as one.
// Every rank that holds a copy of them lays them out alike, so that the copies stay bit-equal.
struct Bucket {
  std::vector<Piece> pieces;
  // In elements, padded so that the data ranks' shards are equal and aligned. The padding may hold
  // anything.
  Index size = 0;
  Range own;             // The elements that this rank updates: all of them without ZeRO.
  Range own_parameters;  // Those of the parameters that lie wholly within `own`.
  bool vectors = false;  // Biases and gains: small, and not decayed.
  bool trained = false;
  bool in_base = false;  // These two are as in a Parameter.
  std::optional<DType> narrow_type;
  std::vector<int> summed_in;  // The groups besides data's in which its gradient is partial.

  // Single rows. ZeRO stages differ only in which of these hold just the own elements.
  Tensor weights;    // What kernels read. Whole below stage 3.
  Tensor gradients;  // Whole below stage 2.
  Tensor master;     // The own weights, in full precision if checkpoints store them.
  std::vector<Slot> slots;

  Tensor own_part(const Tensor& flat) const {
    return flat.columns == size ? flat.slice_columns(own) : flat;
  }
  // Transfers between a whole bucket and the data ranks' shards.
  Transfer gather(const Tensor& whole) const;
  Transfer reduce(const Tensor& whole) const;
};

// Where a rank keeps the parameters of its pipeline stages.
struct Buckets {
  struct Home {
    int bucket = -1;  // -1: not on this rank.
    Range elements;
  };

  std::vector<Bucket> list;
  std::vector<Home> homes;      // By parameter.
  std::vector<ValueId> values;  // Of the parameters that have a home here.
  int zero = 0;                 // The ZeRO stage in effect.
};

// Lays the buckets out, and adds their buffers, shards and groups to `program`. Without an
// optimizer, nothing is trained.
Buckets make_buckets(Program& program, const Graph& graph, int zero, DType precision,
                     const std::optional<OptimizerSettings>& optimizer);

}  // namespace plait
