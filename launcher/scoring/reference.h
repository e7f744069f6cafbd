#pragma once

// What an objective's `under_reference` values come to for each pair. They never change, so they
// are worked out before the model that trains is in memory, and kept in the run's folder.

#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <vector>

#include "core/device.h"
#include "data/dataset/blend.h"
#include "data/weights/checkpoint.h"
#include "launcher/model/model.h"
#include "parallel/ranks/world.h"

namespace plait {

// Where the reference comes from. Neither function is called unless it has to be.
struct Reference {
  std::function<std::uint64_t()> identity;  // Tells its weights from others.
  // It is quantized if the model's base is. Then it fits where that does, and margins start at 0.
  std::function<Network(Quantization)> load;
};

// `dpo.reference`, or else the model of `spec`, which is what a run begins with.
Reference reference_of(const ModelSpec& spec, const Vocabulary& vocabulary,
                       const Registry& registry, World& world);

// A hash of the weights that a run began with. Fresh weights are known by their seed.
std::uint64_t identity_of(const Origin& origin, std::uint64_t seed);

class ReferenceScores {
 public:
  ReferenceScores() = default;
  // Collective. Takes the scores that a run has stored, if it has. Otherwise it keeps `began_with`,
  // which any later ones must come from.
  ReferenceScores(const std::filesystem::path& file, std::optional<std::uint64_t> began_with,
                  ProcessGroup& world);

  // Whether some are stored, and this reference can be opened and is not theirs.
  bool are_of_another(const Reference& reference) const;

  // The positions of some data. None: all of it.
  struct Need {
    const Blend& data;
    std::optional<Range> positions = {};
  };
  // Collective. Scores what is needed and not yet known, with the objective, the layout and the
  // micro-batch of `workload`.
  void score(const std::vector<Need>& needs, const Reference& reference, Workload workload,
             Device& device, World& world);

  // The same data, whose batches have the scores.
  Blend attached_to(const Blend& data) const;
  // Unless the file has them all already.
  void write(const std::filesystem::path& file) const;

 private:
  std::vector<Index> missing_positions(const Samples& samples, Range positions) const;
  Network open(const Reference& reference, Quantization quantization);

  std::optional<std::uint64_t> identity_;
  // By the fingerprint of a source's tokens: [records, values], NaN where they are not yet known.
  std::map<std::uint64_t, std::shared_ptr<std::vector<float>>> by_source_;
  bool has_changed_ = false;
};

}  // namespace plait
