#pragma once

// Groups prompts into batches, and decodes one.

#include <functional>
#include <span>
#include <string>
#include <vector>

#include "data/tokenizer/tokenizer.h"
#include "parallel/runtime/generator.h"
#include "plait/model.h"

namespace plait {

struct Prompt {
  TokenIds ids;
  std::string place;     // To start a message with, such as "a.jsonl:7".
  bool is_chat = false;  // It has been through the chat template, and gets a reply.
  Index max_new_tokens = 1;
  std::vector<TokenId> stop_tokens = {};  // Its text ends after any of them.

  // The last new token is never fed back, and so needs no position.
  Index positions() const { return std::ssize(ids) + max_new_tokens - 1; }
};

struct GenerationRequest {
  std::vector<Prompt> prompts;
  Sampling sampling;
  Rotary rotary = {};        // The model's, since LongRoPE depends on the size of the KV cache.
  bool ends_at_nan = false;  // Logits that are not finite end a text, and are no failure.
  // Hears of each new token on the ranks that work on its prompt. May be empty.
  std::function<void(Index prompt, TokenId id)> listener = {};
  // The same for its logits, which otherwise stay on the device.
  std::function<void(Index prompt, std::span<const float> logits)> logits_listener = {};
};

// Indices of a request's prompts.
using PromptBatch = std::vector<Index>;

// Every `stride`th prompt from `first` on, in batches of similar lengths, longest first.
std::vector<PromptBatch> batches_of(const GenerationRequest& request, const Device& device,
                                    Index first = 0, Index stride = 1);

DecodingShape shape_of(const GenerationRequest& request, std::span<const Index> batch);

// Sets `ids[prompt]` to the new tokens of each prompt of the batch, and returns the seconds spent
// on reading the prompts. Data ranks that share weights must all decode the same batch, and pass
// their world as `lockstep`.
double decode_batch(Generator& generator, const GenerationRequest& request,
                    std::span<const Index> batch, std::vector<TokenIds>& ids,
                    ProcessGroup* lockstep = nullptr);

}  // namespace plait
