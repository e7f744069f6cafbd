#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "data/dataset/interleaving.h"
#include "data/dataset/samples.h"

namespace plait {

struct Source {
  std::string name;  // Empty for the only source of data that has no weights.
  Samples samples;
  double weight = 1;
  Index start = 0;  // The samples that it had given when the present weights took effect.
};

// The endless sequence of samples that training reads: those of its sources, interleaved by weight.
// A position in it counts the samples that all the sources have given, so any rank of any layout
// can read any sample. Positions begin at the sum of the sources' starts.
class Blend {
 public:
  explicit Blend(std::vector<Source> sources);
  explicit Blend(Samples only) : Blend(std::vector<Source>{{"", std::move(only)}}) {}

  const std::vector<Source>& sources() const { return sources_; }
  const std::vector<double>& shares() const { return interleaving_.shares(); }
  bool has_weights() const { return !sources_.front().name.empty(); }
  Index first_position() const { return first_position_; }

  // The samples and the tokens that the sources have, together. The former make one epoch.
  Index count() const;
  Index tokens() const;

  struct Place {
    const Source& source;
    Index position = 0;  // In that source's own sequence.
  };
  Place at(Index position) const;
  // How many samples each source has given before `position`.
  std::vector<Index> given_before(Index position) const;

  // Fills one row of the batch for each position.
  void read(Range positions, Batch& batch) const;
  // The sum of those rows' loss mask.
  Index counted_tokens(Range positions) const;

  // What to tell the user, if any file has changed since it was opened.
  std::optional<std::string> find_change() const;

 private:
  std::vector<Source> sources_;
  Interleaving interleaving_;
  Index first_position_ = 0;
};

// One fingerprint for those of several sources. A single source keeps its own.
std::uint64_t joint_fingerprint(const std::vector<std::uint64_t>& fingerprints);

}  // namespace plait
