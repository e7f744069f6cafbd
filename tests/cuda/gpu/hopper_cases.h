#pragma once

#include <vector>

#include "kernels/check/check.h"

namespace plait::testing {

// Dense and experts' products in bf16 that TMA can fetch: their rows are aligned, but their sizes
// fit no tile. The numbers are random, so each order of adding them gives other bits.
std::vector<KernelCase> aligned_product_cases();

}  // namespace plait::testing
