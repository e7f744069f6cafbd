#pragma once

// The arithmetic kernels are written once, under simd/, and compiled for each instruction set.

#include "core/kernel.h"
#include "kernels/cpu/team.h"

namespace plait::cpu {

// Computes an fp32 product without a bias on the calling thread alone.
using LibraryProduct = void (*)(const kernel::Matmul& product);

// Null where oneDNN is not installed. It is loaded on demand, so the program starts without it.
LibraryProduct load_onednn_product();

void eigen_product(const kernel::Matmul& k);

// What multiplies bf16. Without units for it, the operands are widened.
enum class Bf16Units { none, pairs, amx };

struct Context {
  Team team;
  LibraryProduct library = nullptr;  // Takes the large matrix products, if there is one.
  Bf16Units bf16_units = Bf16Units::none;
  bool exact = false;  // No element's bits may depend on the sizes or the threads.
};

// These run any kernel that is no move.
void launch_avx512(const Kernel& kernel, const Context& context);
void launch_avx2(const Kernel& kernel, const Context& context);
void launch_portable(const Kernel& kernel, const Context& context);

}  // namespace plait::cpu
