#pragma once

#include <optional>
#include <set>
#include <vector>

#include "core/graph/graph.h"
#include "parallel/optimizer/settings.h"
#include "parallel/program/program.h"

namespace plait {

// A rectangle of a parameter, stored row after row in a bucket.
struct Piece {
  int parameter = 0;
  Region region;
  Index offset = 0;      // In the bucket's elements, which for nf4 are its words.
  Index width = 0;       // Of a row, likewise.
  bool copy = false;     // A lower tensor rank holds it too.
  bool primary = false;  // It is no copy, and no lower pipeline rank holds it.

  Range elements() const { return {offset, offset + region.rows.size() * width}; }
};

// What the parameters of one bucket have in common.
struct BucketKind {
  static constexpr int vectors = -1;

  Storage storage;
  int unit = 0;                // ZeRO's, or `vectors` for biases and gains: small, and not decayed.
  std::set<int> stages;        // Those that use them.
  bool is_split = false;       // Among the tensor ranks.
  int group = data_axis;       // That of its replicas: experts have fewer than other weights.
  std::vector<int> summed_in;  // The other groups in which its gradient is partial.

  bool has_vectors() const { return unit == vectors; }
  bool is_trained() const { return storage.update != Storage::Update::none; }
  bool uses_muon() const { return storage.update == Storage::Update::muon; }
  auto operator<=>(const BucketKind&) const = default;
};

// Parameters that lie side by side in flat memory, and that data ranks reduce and gather as one.
// Every rank that holds a copy of them lays them out alike, so that the copies stay bit-equal.
struct Bucket : BucketKind {
  std::vector<Piece> pieces;
  // In elements, padded so that the data ranks' shards are equal and aligned. The padding may hold
  // anything.
  Index size = 0;
  Range own;             // The elements that this rank updates: all of them without ZeRO.
  Range own_parameters;  // Those of the parameters that lie wholly within `own`.
  int replica = 0;       // This rank's place in the `group`.
  int zero = 0;          // The ZeRO stage in effect: 0 with one replica.

  // Single rows, of int32 for nf4. ZeRO stages differ only in which of these hold just the own
  // elements.
  Tensor weights;    // What kernels read. Whole below stage 3.
  Tensor gradients;  // Whole below stage 2.
  Tensor master;     // The own weights, in full precision if checkpoints store them.
  std::vector<Slot> slots;

  Tensor own_part(const Tensor& flat) const {
    return flat.columns == size ? flat.slice_columns(own) : flat;
  }
  // The own weights that kernels read. Null if those are the master.
  Tensor rounded_weights() const {
    return weights.type != master.type ? own_part(weights) : Tensor{};
  }
  // With a row for each replica's shard.
  Tensor by_replica(const Tensor& whole) const {
    return whole.reshaped(size / own.size(), own.size());
  }
  // Transfers between a whole bucket and the replicas' shards.
  Transfer gather(const Tensor& flat, const Tensor& whole) const;
  Transfer gather_weights(const Tensor& whole) const;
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
  int zero =
      0;  // The ZeRO stage in effect: 0 with one replica. An expert bucket's may be 0 even so.
};

// Lays the buckets out, and adds their buffers, shards and groups to `program`. Without an
// optimizer, nothing is trained.
Buckets make_buckets(Program& program, const Graph& graph, int zero, DType precision,
                     const std::optional<OptimizerSettings>& optimizer);

}  // namespace plait
