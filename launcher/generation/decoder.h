#pragma once

#include "launcher/model/model.h"
#include "launcher/training/compute.h"
#include "parallel/ranks/world.h"
#include "parallel/runtime/generator.h"

namespace plait {

// Tensor ranks share the model, and each data rank has all of it. Refuses pipeline and context
// ranks.
Layout generation_layout(const Config& config, int ranks, const ModelConfig& model);

// A model with its weights on the device, and room for texts of one shape.
class LoadedDecoder {
 public:
  // Collective. `advice` says what to do if the memory is too small.
  LoadedDecoder(const Config& config, const Model& model, const DecodingShape& shape,
                const Sampling& sampling, World& world, std::string_view advice);

  Generator& generator() { return generator_; }
  Index peak_memory() const { return compute_.device->peak_memory(); }

 private:
  Compute compute_;
  Executor executor_;
  Generator generator_;
};

}  // namespace plait
