#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "core/range.h"

namespace plait {

// Assigns an endless sequence of samples to sources, in proportion to their weights. Any position
// can be looked up directly, and in every prefix each source is within 1.7 samples of its share.
//
// The sources are the leaves of a Huffman tree. Of the first n samples that reach a fork, its
// lighter side gets its share of n, rounded. So a fork errs by at most half a sample, of which a
// leaf inherits its own part. On the way up from a leaf, a Huffman tree's weights grow at least
// like the Fibonacci numbers, whose reciprocals sum to 3.36. Users' loss curves depend on every
// choice.
class Interleaving {
 public:
  // No weight is negative, and one is above 0.
  explicit Interleaving(std::span<const double> weights);

  // The weights, scaled to a sum of 1. They alone decide the sequence.
  const std::vector<double>& shares() const { return shares_; }

  struct Turn {
    Index source = 0;
    Index earlier = 0;  // How many turns that source has had before.
  };
  Turn at(Index position) const;

  // How many of the first `samples` each source gives.
  std::vector<Index> counts(Index samples) const;

 private:
  // Nodes are numbered with the sources first, then the forks, and the root last.
  struct Fork {
    Index light = 0;
    Index heavy = 0;
    std::uint64_t light_share = 0;  // In units of 2^-64, so that no build rounds differently.

    Index light_count(Index samples) const;
  };

  std::vector<double> shares_;
  std::vector<Fork> forks_;
};

}  // namespace plait
