#include "launcher/generation/decoder.h"

#include "core/error.h"
#include "launcher/config/resolve.h"
#include "launcher/training/workload.h"
#include "parallel/runtime/state.h"

namespace plait {
namespace {

Program decoding_program(const Config& config, const Model& model, const DecodingShape& shape,
                         const Compute& compute, World& world, std::string_view advice) {
  Workload workload =
      make_workload(config, model, generation_layout(config, world.size(), model.config),
                    compute.precision, hardware_of(*compute.device));
  workload.options.between_blocks = Sync::replicated;  // One token cannot be split among ranks.
  Program program = compile_decoding(workload, shape, world.rank());
  require_memory(program, *compute.device, world.group(), advice);
  return program;
}

}  // namespace

Layout generation_layout(const Config& config, int ranks, const ModelConfig& model) {
  if (config.parallel.pipeline > 1) {
    refuse("{} is {}, but generation has no pipeline. Set it to 1, and use tensor ranks.",
           config.name("parallel.pipeline.size"), config.parallel.pipeline);
  }
  if (config.parallel.context > 1) {
    refuse(
        "{} is {}, but generation does not split the context. Set it to 1, and use tensor ranks.",
        config.name("parallel.context.size"), config.parallel.context);
  }
  // Data ranks continue their own prompts at their own pace, so they cannot share weights.
  Config apart = config;
  apart.parallel.zero = 0;
  apart.parallel.expert = 1;
  return resolve_layout_for_any_batch(apart, ranks, model);
}

LoadedDecoder::LoadedDecoder(const Config& config, const Model& model, const DecodingShape& shape,
                             const Sampling& sampling, World& world, std::string_view advice)
    : compute_(open_compute(config, world, Use::generation)),
      executor_(decoding_program(config, model, shape, compute_, world, advice), *compute_.device,
                world.group()),
      generator_(executor_, shape, sampling) {
  load_state(executor_, StateKind::weight, model.weights);
}

}  // namespace plait
