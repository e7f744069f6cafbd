#include "launcher/generation/generate.h"

#include <algorithm>
#include <numeric>

#include "core/clock.h"
#include "data/json.h"
#include "parallel/runtime/state.h"
#include "schedules/planning/fit.h"

namespace plait {
namespace {

// Continues the prompts `mine`, which are the generator's samples.
void continue_prompts(Generator& generator, const GenerationRequest& request, Range mine,
                      std::vector<TokenIds>& ids) {
  const auto has_ended = [&](const TokenIds& text) {
    return std::ssize(text) == request.max_new_tokens ||
           (!text.empty() && std::ranges::count(request.stop_tokens, text.back()) > 0);
  };
  const auto texts = std::span(ids).subspan(mine.begin, mine.size());
  for (Index token = 0; !std::ranges::all_of(texts, has_ended); ++token) {
    generator.predict(mine.begin, token);
    for (Index prompt = mine.begin; prompt < mine.end; ++prompt) {
      if (has_ended(ids[prompt])) continue;
      const Index sample = prompt - mine.begin;
      const TokenId id = generator.drawn(sample);
      ids[prompt].push_back(id);
      generator.append(sample, id);
      if (request.listener) request.listener(prompt, id);
      if (request.logits_listener) request.logits_listener(prompt, generator.logits(sample));
    }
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
  const Layout& layout = inference.workload.layout;

  // A data rank without prompts still joins in the set-up, shaped for the first.
  const Range mine =
      shard_of(std::ssize(request.prompts), layout.data, layout.at(world.rank()).index(data_axis));
  const auto prompts = mine.empty() ? std::span(request.prompts).first(1)
                                    : std::span(request.prompts).subspan(mine.begin, mine.size());
  LoadedDecoder decoder(inference, decoding_shape(prompts, request.max_new_tokens),
                        request.sampling, "Use more tensor ranks, or fewer prompts or new tokens.");
  Generator& generator = decoder.generator();

  Generation result{.ids = std::vector<TokenIds>(request.prompts.size())};
  world.group().exchange("");  // So that no rank's time includes another's loading.
  const double start = seconds_now();
  if (!mine.empty()) generator.read_prompts(prompts);
  result.prompt_seconds = seconds_now() - start;
  continue_prompts(generator, request, mine, result.ids);
  result.seconds = seconds_now() - start;
  result.peak_memory_bytes = inference.device.peak_memory();
  return merged(result, world.group());
}

std::vector<std::vector<float>> logits_of_prompts(const Inference& inference,
                                                  const std::vector<TokenIds>& prompts) {
  World& world = inference.world;
  Device& device = inference.device;
  Workload workload = inference.workload;

  // Each has a program of its own length, since an encoder would see any padding.
  std::vector<std::vector<float>> logits;
  for (const TokenIds& prompt : prompts) {
    workload.sequence = std::ssize(prompt);
    Program program = compile_logits(workload, world.rank());
    require_memory(program, device, world.group(), "Use more tensor ranks, or a shorter prompt.");
    Executor executor(std::move(program), device, world.group());
    load_state(executor, StateKind::weight, inference.weights);

    const Ports& ports = executor.program().ports;
    std::vector<std::int32_t> positions(prompt.size());
    std::iota(positions.begin(), positions.end(), 0);
    executor.write(ports[input::tokens], prompt.data());
    executor.write(ports[input::positions], positions.data());
    executor.run(Routine::decode);
    executor.read(ports.logits, logits.emplace_back(ports.logits.size()).data());
  }
  return logits;
}

}  // namespace plait
