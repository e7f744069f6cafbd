#include "launcher/generation/decoder.h"

#include "core/error.h"
#include "launcher/config/resolve.h"
#include "parallel/runtime/state.h"
#include "schedules/planning/fit.h"

namespace plait {
namespace {

Program decoding_program(const Inference& inference, const DecodingShape& shape,
                         std::string_view advice) {
  Program program = compile_decoding(inference.workload, shape, inference.world.rank());
  require_memory(program, inference.device, inference.world.group(), advice);
  return program;
}

}  // namespace

Layout generation_layout(ParallelConfig parallel, int ranks, const ModelConfig& model,
                         const KeyPlaces& keys) {
  if (parallel.pipeline > 1) {
    refuse("{} is {}, but generation has no pipeline. Set it to 1, and use tensor ranks.",
           keys.name("parallel.pipeline.size"), parallel.pipeline);
  }
  if (parallel.context > 1) {
    refuse(
        "{} is {}, but generation does not split the context. Set it to 1, and use tensor ranks.",
        keys.name("parallel.context.size"), parallel.context);
  }
  // Data ranks continue their own prompts at their own pace, so they cannot share weights.
  parallel.zero = 0;
  parallel.expert = 1;
  return resolve_layout(parallel, ranks, model, keys);
}

LoadedDecoder::LoadedDecoder(const Inference& inference, const DecodingShape& shape,
                             const Sampling& sampling, std::string_view advice)
    : executor_(decoding_program(inference, shape, advice), inference.device,
                inference.world.group()),
      generator_(executor_, shape, sampling) {
  load_state(executor_, StateKind::weight, inference.weights);
}

}  // namespace plait
