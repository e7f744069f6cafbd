#pragma once

#include <string>
#include <vector>

#include "core/communicator.h"
#include "data/dataset/blend.h"
#include "data/weights/checkpoint.h"
#include "launcher/config/config.h"
#include "launcher/model/network.h"

namespace plait {

// Carries a run's place in each of its sources from one job to the next. A source is known by its
// tokens, so it may move, be renamed, or stand elsewhere in the list.
class DataPosition {
 public:
  // Collective. Refuses ranks whose data differ.
  DataPosition(const DataSpec& spec, const Network& network, Blend data, ProcessGroup& world);

  // Has each source go on from where `saved` left it, and returns the position of the next sample.
  // Refuses other data, unless the config allows it. Adds lines on what changes to `notes`.
  Index resume(const DataSpec& spec, const Network& network, const CheckpointInfo& saved,
               const std::string& checkpoint, std::string& notes);

  const Blend& data() const { return data_; }
  // Fills in what a checkpoint says of the data.
  void describe(CheckpointInfo& info) const;

 private:
  Blend data_;
  std::vector<std::uint64_t> fingerprints_;  // By source.
  std::vector<SampleOrder> orders_;
};

}  // namespace plait
