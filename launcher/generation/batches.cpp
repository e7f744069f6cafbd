#include "launcher/generation/batches.h"

#include <algorithm>
#include <utility>

#include "core/clock.h"
#include "core/mapped.h"
#include "parallel/ranks/tree.h"

namespace plait {
namespace {

std::vector<TokenIds> ids_of(const GenerationRequest& request, std::span<const Index> batch) {
  return mapped(batch, [&](Index prompt) { return request.prompts[prompt].ids; });
}

}  // namespace

std::vector<PromptBatch> batches_of(const GenerationRequest& request, const Device& device,
                                    Index first, Index stride) {
  const bool is_cpu = device.capabilities().host_memory;
  // Larger batches are hardly faster for each token, and wait longer for their last text to end.
  const Index most_prompts = is_cpu ? 64 : 256;
  // A decoding step reads all the weights, which takes as long as computing so many tokens.
  const Index step_cost = is_cpu ? 16 : 256;

  // A prompt must get the RoPE frequencies that it would have alone.
  const auto key = [&](Index index) {
    const Prompt& prompt = request.prompts[index];
    const bool has_long_factors = request.rotary.scaling == RotaryScaling::longrope &&
                                  prompt.positions() > request.rotary.original_positions;
    return std::pair(has_long_factors, std::ssize(prompt.ids));
  };
  std::vector<Index> order;
  for (Index index = first; index < std::ssize(request.prompts); index += stride)
    order.push_back(index);
  std::ranges::stable_sort(order, std::greater(), key);

  std::vector<PromptBatch> batches;
  Index padding = 0;
  // Prompts are padded to the batch's first. That pays while it is a small share of the batch, or
  // cheaper than another batch's decoding steps.
  const auto joins = [&](const PromptBatch& batch, Index index) {
    const Index longest = key(batch.front()).second;
    padding += longest - key(index).second;
    return std::ssize(batch) < most_prompts && key(batch.front()).first == key(index).first &&
           padding <= std::max(std::ssize(batch) * longest / 4,
                               step_cost * request.prompts[index].max_new_tokens);
  };
  for (const Index index : order) {
    if (batches.empty() || !joins(batches.back(), index)) {
      batches.emplace_back();
      padding = 0;
    }
    batches.back().push_back(index);
  }
  return batches;
}

DecodingShape shape_of(const GenerationRequest& request, std::span<const Index> batch) {
  DecodingShape shape = decoding_shape(ids_of(request, batch), /*new_tokens=*/1);
  for (const Index prompt : batch)
    shape.capacity =
        std::max(shape.capacity, static_cast<int>(request.prompts[prompt].positions()));
  return shape;
}

double decode_batch(Generator& generator, const GenerationRequest& request,
                    std::span<const Index> batch, std::vector<TokenIds>& ids,
                    ProcessGroup* lockstep) {
  const double start = seconds_now();
  generator.read_prompts(ids_of(request, batch));
  const double prompt_seconds = seconds_now() - start;

  std::vector<bool> has_ended(batch.size());
  const auto goes_on = [&] {
    const bool mine = std::ranges::count(has_ended, false) > 0;
    // Rounding could tip one rank's token, and it would then leave the others waiting.
    return lockstep != nullptr ? broadcast(*lockstep, mine) : mine;
  };
  for (Index token = 0; goes_on(); ++token) {
    generator.predict(batch, token);
    for (Index sample = 0; sample < std::ssize(batch); ++sample) {
      if (request.ends_at_nan && !generator.has_drawn(sample)) has_ended[sample] = true;
      if (has_ended[sample]) continue;
      const Index index = batch[sample];
      const Prompt& prompt = request.prompts[index];
      const TokenId id = generator.drawn(sample);
      ids[index].push_back(id);
      generator.append(sample, id);
      has_ended[sample] =
          token + 1 == prompt.max_new_tokens || std::ranges::count(prompt.stop_tokens, id) > 0;
      if (request.listener) request.listener(index, id);
      if (request.logits_listener) request.logits_listener(index, generator.logits(sample));
    }
  }
  return prompt_seconds;
}

}  // namespace plait
