#include "parallel/runtime/sampler.h"

#include "core/error.h"
#include "core/random.h"

namespace plait {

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

void Sampler::start(Index first_text, Index token) {
  Index text = first_text;
  for (double& uniform : uniforms_.host()) {
    uniform = static_cast<double>(mix(mix(key_, text++), token) >> 11) * 0x1p-53;
  }
  uniforms_.upload();
  device_.launch(kernel_);
  ids_.download();
}

std::int32_t Sampler::drawn(Index row) const {
  const std::int32_t id = ids_.host()[row];
  if (id == kernel::Sample::no_id) {
    fail(
        "The model's logits are not finite. Its weights are damaged, or need "
        "train.precision=fp32.");
  }
  return id;
}

}  // namespace plait
