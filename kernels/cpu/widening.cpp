#include "kernels/cpu/widening.h"

#include <stdexcept>

#include "kernels/cpu/moves.h"
#include "kernels/host/memory.h"

namespace plait::cpu {
namespace {

Index floats_for(const Tensor& x) { return x.type == DType::bf16 ? round_up(x.size(), 16) : 0; }

Index floats_for(const Kernel& kernel) {
  // The optimizer rounds its one bf16 output itself.
  if (std::holds_alternative<kernel::AdamW>(kernel) ||
      std::holds_alternative<kernel::Descend>(kernel))
    return 0;
  // An fp32 product widens narrow weights as it reads them.
  const kernel::Matmul* product = matmul_in(kernel);
  if (product != nullptr && product->a.type == DType::f32) return 0;
  Index floats = 0;
  for_each_tensor(kernel, [&](const Tensor& x, Access) { floats += floats_for(x); });
  return floats;
}

Tensor next_copy(float*& next, const Tensor& x) {
  const Tensor copy = Tensor::at(next, DType::f32, x.rows, x.columns);
  next += floats_for(x);
  return copy;
}

}  // namespace

bool Widening::needed(const Kernel& kernel) { return floats_for(kernel) > 0; }

void Widening::reserve(const Kernel& kernel) {
  const Index floats = floats_for(kernel);
  if (floats <= floats_) return;
  copies_ = allocate_aligned(floats * sizeof(float));
  floats_ = floats;
}

Kernel Widening::widen(const Kernel& kernel, const Team& team) const {
  if (floats_for(kernel) > floats_) throw std::logic_error("A bf16 kernel was not prepared.");
  Kernel widened = kernel;
  auto* next = static_cast<float*>(copies_.get());
  for_each_tensor(widened, [&next, &team](Tensor& x, Access access) {
    if (x.type != DType::bf16) return;
    const Tensor copy = next_copy(next, x);
    if (access != Access::write) launch_move(kernel::Copy{x, copy}, team);
    x = copy;
  });
  return widened;
}

void Widening::round_outputs(const Kernel& kernel, const Team& team) const {
  auto* next = static_cast<float*>(copies_.get());
  for_each_tensor(kernel, [&next, &team](const Tensor& x, Access access) {
    if (x.type != DType::bf16) return;
    const Tensor copy = next_copy(next, x);
    if (access != Access::read) launch_move(kernel::Copy{copy, x}, team);
  });
}

}  // namespace plait::cpu
