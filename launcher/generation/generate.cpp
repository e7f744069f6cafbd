#include "launcher/generation/generate.h"

#include <algorithm>
#include <functional>
#include <numeric>

#include "core/clock.h"
#include "core/units.h"
#include "data/json.h"
#include "parallel/ranks/tree.h"
#include "parallel/runtime/state.h"
#include "schedules/planning/fit.h"

namespace plait {
namespace {

constexpr double seconds_between_notes = 10;

// Collective over the tensor ranks. The program for as many of the batch's first prompts as fit,
// to which the batch is cut. One prompt is known to fit.
Program compile_what_fits(const Inference& inference, const Executor& weights,
                          const GenerationRequest& request, std::span<const Index>& batch) {
  const Device& device = inference.device;
  // Other programs use a host's memory too, and ranks ask for theirs at different times.
  const Index room = device.available_memory() / (device.capabilities().host_memory ? 2 : 1);
  while (true) {
    Program program = compile_decoding(inference.workload, shape_of(request, batch),
                                       inference.world.rank(), WeightsFrom::borrowed);
    const bool fits =
        all_reduce(weights.group(tensor_axis), program.memory_bytes <= room, std::logical_and());
    if (fits || batch.size() == 1) return program;
    batch = batch.first(batch.size() / 2);
  }
}

// Collective. Each rank has only its own prompts' ids, and its own measurements.
Generation merged(const Generation& mine, ProcessGroup& world) {
  const Json message = {mine.seconds, mine.prompt_seconds, mine.peak_memory_bytes, mine.ids};
  Generation all = mine;
  for (const std::string& text : world.exchange(message.dump())) {
    const Json theirs = Json::parse(text);
    all.seconds = std::max<double>(all.seconds, theirs[0]);
    all.prompt_seconds = std::max<double>(all.prompt_seconds, theirs[1]);
    all.peak_memory_bytes = std::max<Index>(all.peak_memory_bytes, theirs[2]);
    for (std::size_t prompt = 0; prompt < all.ids.size(); ++prompt) {
      if (!theirs[3][prompt].empty()) theirs[3][prompt].get_to(all.ids[prompt]);
    }
  }
  return all;
}

}  // namespace

Generation generate(const Inference& inference, const GenerationRequest& request) {
  World& world = inference.world;
  const Workload& workload = inference.workload;
  const std::vector<Prompt>& prompts = request.prompts;

  const Index longest = std::ranges::max_element(prompts, {}, &Prompt::positions) - prompts.begin();
  require_memory(compile_decoding(workload, shape_of(request, {&longest, 1}), world.rank()),
                 inference.device, world.group(),
                 fmt::format("{} needs that alone. Use more tensor ranks, or fewer new tokens.",
                             prompts[longest].place));
  // The smallest program holds the weights, and each batch's program borrows them.
  Executor weights(compile_decoding(workload, {}, world.rank()), inference.device, world.group());
  load_state(weights, StateKind::weight, inference.weights);

  Generation result{.ids = std::vector<TokenIds>(prompts.size())};
  world.group().exchange("");  // So that no rank's time includes another's loading.
  const Index data_ranks = workload.layout.data;
  const Index data_rank = workload.layout.at(world.rank()).index(data_axis);
  Index done = 0;
  double last_note = seconds_now();
  for (const PromptBatch& wanted : batches_of(request, inference.device, data_rank, data_ranks)) {
    for (std::span<const Index> rest = wanted; !rest.empty();) {
      if (seconds_now() - last_note > seconds_between_notes) {
        world.reporter().note("About {} of {} are done.", format_count(done * data_ranks),
                              counted(std::ssize(prompts), "prompt"));
        last_note = seconds_now();
      }
      std::span<const Index> batch = rest;
      Executor executor(compile_what_fits(inference, weights, request, batch), weights);
      Generator generator(executor, shape_of(request, batch), request.sampling);
      const double start = seconds_now();
      result.prompt_seconds += decode_batch(generator, request, batch, result.ids);
      result.seconds += seconds_now() - start;
      done += std::ssize(batch);
      rest = rest.subspan(batch.size());
    }
  }
  result.peak_memory_bytes = inference.device.peak_memory();
  return merged(result, world.group());
}

std::vector<std::vector<float>> logits_of_prompts(const Inference& inference,
                                                  const std::vector<Prompt>& prompts) {
  World& world = inference.world;
  // Each has a program of its own length, since an encoder would see any padding.
  const auto program_for = [&](const Prompt& prompt, WeightsFrom weights) {
    Workload workload = inference.workload;
    workload.sequence = std::ssize(prompt.ids);
    Program program = compile_logits(workload, world.rank(), weights);
    require_memory(
        program, inference.device, world.group(),
        fmt::format("{} needs that. Use more tensor ranks, or shorten it.", prompt.place));
    return program;
  };
  const auto length = [](const Prompt& prompt) { return prompt.ids.size(); };
  Executor weights(
      program_for(*std::ranges::min_element(prompts, {}, length), WeightsFrom::workload),
      inference.device, world.group());
  load_state(weights, StateKind::weight, inference.weights);

  std::vector<std::vector<float>> logits;
  for (const Prompt& prompt : prompts) {
    Executor executor(program_for(prompt, WeightsFrom::borrowed), weights);
    const Ports& ports = executor.program().ports;
    std::vector<std::int32_t> positions(prompt.ids.size());
    std::iota(positions.begin(), positions.end(), 0);
    executor.write(ports[input::tokens], prompt.ids.data());
    executor.write(ports[input::positions], positions.data());
    executor.run(Routine::decode);
    executor.read(ports.logits, logits.emplace_back(ports.logits.size()).data());
  }
  return logits;
}

}  // namespace plait
