#include "parallel/runtime/generator.h"

#include <algorithm>

#include "core/error.h"
#include "core/mapped.h"
#include "core/random.h"

namespace plait {
namespace {

// A prompt's last token is left to the first decoding step, which gives its logits.
Index tokens_to_prefill(std::span<const TokenIds> prompts) {
  return std::ssize(*std::ranges::max_element(prompts, {}, &TokenIds::size)) - 1;
}

}  // namespace

Sampler::Sampler(Device& device, const Tensor& logits, const Sampling& sampling)
    : device_(device),
      key_(site_key(sampling.seed, "sampling")),
      uniforms_memory_(device.allocate(logits.rows * size_of(DType::f64))),
      ids_memory_(device.allocate(logits.rows * size_of(DType::i32))),
      kernel_{sampling.temperature,
              sampling.top_k,
              sampling.top_p,
              logits,
              Tensor::at(uniforms_memory_.get(), DType::f64, logits.rows, 1),
              Tensor::at(ids_memory_.get(), DType::i32, logits.rows, 1)},
      uniforms_(device, kernel_.uniforms),
      ids_(device, kernel_.ids) {
  device.prepare(kernel_);
}

void Sampler::start(std::span<const Index> texts, Index token) {
  for (std::size_t row = 0; row < texts.size(); ++row) {
    uniforms_.host()[row] = static_cast<double>(mix(mix(key_, texts[row]), token) >> 11) * 0x1p-53;
  }
  uniforms_.upload();
  device_.launch(kernel_);
  ids_.download();
}

std::int32_t Sampler::drawn(Index row) const {
  if (!has_drawn(row)) {
    fail(
        "The model's logits are not finite. Its weights are damaged, or need "
        "train.precision=fp32.");
  }
  return ids_.host()[row];
}

DecodingShape decoding_shape(std::span<const TokenIds> prompts, Index new_tokens,
                             Index prefill_rows) {
  const Index known = tokens_to_prefill(prompts);
  const Index runs = std::max<Index>(1, divide_up(known * std::ssize(prompts), prefill_rows));
  return {.samples = static_cast<int>(prompts.size()),
          .prefill_tokens = static_cast<int>(std::max<Index>(1, divide_up(known, runs))),
          .capacity = static_cast<int>(known + new_tokens)};
}

Generator::Generator(Executor& executor, const DecodingShape& shape, const Sampling& sampling)
    : executor_(executor),
      shape_(shape),
      tokens_(executor.device(), executor.program().ports[input::tokens]),
      positions_(executor.device(), executor.program().ports[input::positions]),
      recurrent_positions_(optional_mirror<std::int32_t>(
          executor, executor.program().ports[input::recurrent_positions])),
      taken_in_(shape.samples),
      sampler_(executor.device(), executor.program().ports.logits, sampling) {}

Index Generator::read_prompts(std::span<const TokenIds> prompts, Index cached) {
  for (std::size_t sample = 0; recurrent_positions_ && sample < prompts.size(); ++sample) {
    if (taken_in_[sample] != cached || std::ssize(prompts[sample]) <= cached) cached = 0;
  }
  std::ranges::fill(taken_in_, cached);
  // What pads a short prompt is cached at later positions, which decoding overwrites before any
  // query sees them.
  for (Index first = cached; first < tokens_to_prefill(prompts); first += shape_.prefill_tokens) {
    Index row = 0;
    for (const TokenIds& prompt : prompts) {
      for (Index position = first; position < first + shape_.prefill_tokens; ++position, ++row) {
        tokens_.host()[row] = position < std::ssize(prompt) ? prompt[position] : 0;
        positions_.host()[row] = std::min<Index>(position, shape_.capacity - 1);
        take_in(row, row / shape_.prefill_tokens, position + 1 < std::ssize(prompt));
      }
    }
    run(Routine::prefill, row);
    executor_.wait();
  }
  for (std::size_t sample = 0; sample < prompts.size(); ++sample) {
    tokens_.host()[sample] = prompts[sample].back();
    positions_.host()[sample] = std::ssize(prompts[sample]) - 1;
  }
  return cached;
}

void Generator::predict(Index first_text, Index token) {
  predict(tabulated(Index{shape_.samples}, [&](Index row) { return first_text + row; }), token);
}

void Generator::predict(std::span<const Index> texts, Index token) {
  for (Index sample = 0; sample < shape_.samples; ++sample) take_in(sample, sample, true);
  run(Routine::decode, shape_.samples);
  sampler_.start(texts, token);
  executor_.wait();
}

std::vector<float> Generator::logits(Index sample) const {
  const Tensor row = executor_.program().ports.logits.slice_row(sample);
  std::vector<float> values(row.size());
  executor_.read(row, values.data());
  return values;
}

void Generator::append(Index sample, std::int32_t id) {
  tokens_.host()[sample] = id;
  std::int32_t& position = positions_.host()[sample];
  position = std::min(position + 1, shape_.capacity - 1);
}

void Generator::take_in(Index row, Index sample, bool is_of_the_text) {
  if (!recurrent_positions_) return;
  const bool is_next = is_of_the_text && positions_.host()[row] == taken_in_[sample];
  recurrent_positions_->host()[row] = is_next ? taken_in_[sample]++ : -1;
}

void Generator::run(Routine routine, Index tokens) {
  if (recurrent_positions_) recurrent_positions_->upload(tokens);
  tokens_.upload(tokens);
  positions_.upload(tokens);
  executor_.run(routine);
}

}  // namespace plait
