#pragma once

// Compares a device's kernels with the reference, through the device's public interface alone.

#include <cstddef>
#include <string>
#include <vector>

#include "core/device.h"

namespace plait {

// One launch, with the memory that it starts from. Outputs and the gaps around views start as NaN.
struct KernelCase {
  using Memory = std::vector<std::vector<std::byte>>;  // By buffer.

  std::string name;  // Such as "matmul/bias/bf16/strided".
  DType type = DType::f32;
  bool large = false;  // Crosses a CPU's cache blocks, and takes long under an emulator.
  Kernel kernel;       // Its addresses are offsets into `memory`.
  Memory memory;
  std::vector<Kernel> before;  // Run by the reference, to make inputs that belong together.
  // The error allowed, as a share of each output's largest entry. One in bf16 or fp8 may also be
  // one unit in the last place off.
  double tolerance = 0;
  bool exact_zeros = false;  // The outputs show a mask: exactly the same elements must be zero.
  Memory expected;           // Filled by the first check, for the later ones.
};

// Every kernel with each of its options, in fp32 and bf16, stored in three ways:
//  - dense: sizes that no vector or tile divides, in buffers with no byte to spare;
//  - strided: the same sizes, in views with gaps that are aligned only to their element;
//  - round: widths, strides and addresses that are multiples of 8 elements, as fast paths want.
// The kernels for fp8 take bf16 and are named so, but their cases' `type` is fp8.
std::vector<KernelCase> kernel_cases();

// Whether the device takes the cases of that type.
bool has_type(const Device& device, DType type);

struct CheckResult {
  double error = 0;     // The largest error, as a share of the one allowed.
  std::string failure;  // Says where and what. Empty if the case passed.
};

// Uploads, prepares, launches and downloads. The outputs must agree with the reference's, and
// every other byte must be unchanged.
CheckResult check_case(Device& device, KernelCase& test);

// The case's memory after its kernel has run on `device`.
KernelCase::Memory run_case(Device& device, KernelCase& test);

}  // namespace plait
