#pragma once

#include <string_view>

#include "launcher/config/config.h"
#include "parallel/ranks/world.h"
#include "parallel/runtime/generator.h"
#include "schedules/compile.h"

namespace plait {

// Tensor ranks share the model, and each data rank has all of it. Refuses pipeline and context
// ranks.
Layout generation_layout(ParallelConfig parallel, int ranks, const ModelConfig& model,
                         const KeyPlaces& keys);

// A network, and where it is to run.
struct Inference {
  Workload workload;  // On a `generation_layout`.
  ParameterReader weights;
  Device& device;
  World& world;
};

// A network with its weights on the device, and a KV cache for texts of one shape.
class LoadedDecoder {
 public:
  // Collective. `advice` says what to do if the memory is too small.
  LoadedDecoder(const Inference& inference, const DecodingShape& shape, const Sampling& sampling,
                std::string_view advice);

  Generator& generator() { return generator_; }

 private:
  Executor executor_;
  Generator generator_;
};

}  // namespace plait
