#include "core/random.h"
#include "kernels/cuda/own/attention/slice_seeds.h"
#include "kernels/cuda/simt/launch.h"

namespace plait::cuda::own {

Seed* slice_seeds(Queue& queue, const void* seed, Index count) {
  auto* const seeds = static_cast<Seed*>(queue.reserve(count * sizeof(Seed)));
  const auto* const whole = static_cast<const std::uint64_t*>(seed);
  launch<warp_size>(queue, {1, warp_size}, [=] PLAIT_LAMBDA() {
    // cuDNN takes them as signed.
    for (Index i = thread_index(); i < count; i += warp_size) seeds[i].bits = mix(*whole, i) >> 1;
  });
  return seeds;
}

}  // namespace plait::cuda::own
