#include "kernels/check/check.h"

#include <algorithm>
#include <chrono>
#include <cmath>
#include <cstring>
#include <thread>
#include <utility>

#include "core/error.h"
#include "kernels/reference/elements.h"
#include "kernels/reference/reference.h"

namespace plait {
namespace {

using Memory = KernelCase::Memory;

Tensor placed(Tensor tensor, const void* buffer) {
  tensor.address += reinterpret_cast<std::uintptr_t>(buffer);
  return tensor;
}

void run_on_host(Kernel kernel, Memory& memory) {
  for_each_tensor(kernel, [&](Tensor& x, Access) { x = placed(x, memory[x.buffer].data()); });
  run_reference(kernel);
}

void wait_until_idle(Device& device, const KernelCase& test) {
  constexpr std::chrono::seconds patience{120};
  const auto deadline = std::chrono::steady_clock::now() + patience;
  while (!device.idle(Stream::compute)) {
    if (std::chrono::steady_clock::now() > deadline) {
      fail("The kernel check {} did not end within {} s.", test.name, patience.count());
    }
    std::this_thread::yield();
  }
}

// The error of one element as a share of the one allowed.
double error_of(double got, double wanted, double allowed, bool exact_zeros) {
  if (got == wanted || (std::isnan(got) && std::isnan(wanted))) return 0;
  const bool other_mask = exact_zeros && (got == 0 || wanted == 0);
  if (other_mask || !std::isfinite(got - wanted)) return HUGE_VAL;
  return std::abs(got - wanted) / allowed;
}

double largest_finite(const Tensor& x) {
  double largest = 0;
  for (Index i = 0; i < x.size(); ++i) {
    const double magnitude = std::abs(reference::get(x, i / x.columns, i % x.columns));
    if (std::isfinite(magnitude)) largest = std::max(largest, magnitude);
  }
  return largest;
}

void compare_output(const KernelCase& test, int output, const Tensor& got, const Tensor& wanted,
                    CheckResult& result) {
  const double allowed = test.tolerance * largest_finite(wanted);
  double last_place = got.type == DType::bf16 && test.tolerance > 0 ? 0x1p-7 : 0;
  if (got.type == DType::fp8 && test.tolerance > 0) last_place = 0x1p-3;
  for (Index r = 0; r < got.rows; ++r) {
    for (Index c = 0; c < got.columns; ++c) {
      const double x = reference::get(got, r, c);
      const double y = reference::get(wanted, r, c);
      double error = error_of(x, y, allowed + last_place * std::abs(y), test.exact_zeros);
      // A double has too few bits to tell large sums apart.
      if (got.type == DType::i64 && test.tolerance == 0 &&
          got.row<std::int64_t>(r)[c] != wanted.row<std::int64_t>(r)[c]) {
        error = HUGE_VAL;
      }
      if (error > 1 && error > result.error) {
        result.failure = fmt::format("{}: output {} at [{}, {}] of [{}, {}] is {:.8g}, not {:.8g}",
                                     test.name, output, r, c, got.rows, got.columns, x, y);
      }
      result.error = std::max(result.error, error);
    }
  }
}

void copy_bytes(const Tensor& from, const Tensor& to) {
  for (Index r = 0; r < from.rows; ++r) {
    const Tensor row = from.slice_row(r);
    std::memcpy(to.slice_row(r).data(), row.data(), row.bytes());
  }
}

}  // namespace

bool has_type(const Device& device, DType type) {
  const Capabilities& has = device.capabilities();
  return type == DType::f32 || (type == DType::bf16 ? has.bf16 : has.fp8);
}

Memory run_case(Device& device, KernelCase& test) {
  for (const Kernel& before : std::exchange(test.before, {})) run_on_host(before, test.memory);
  std::vector<std::shared_ptr<void>> buffers;
  for (const auto& bytes : test.memory) {
    buffers.push_back(device.allocate(bytes.size()));
    device.upload(bytes.data(), buffers.back().get(), bytes.size(), Stream::compute);
  }
  Kernel kernel = test.kernel;
  for_each_tensor(kernel, [&](Tensor& x, Access) { x = placed(x, buffers[x.buffer].get()); });
  device.prepare(kernel);
  device.launch(kernel);
  Memory after = test.memory;
  for (std::size_t i = 0; i < after.size(); ++i) {
    device.download(buffers[i].get(), after[i].data(), after[i].size(), Stream::compute);
  }
  wait_until_idle(device, test);
  return after;
}

CheckResult check_case(Device& device, KernelCase& test) {
  Memory got = run_case(device, test);
  if (test.expected.empty()) run_on_host(test.kernel, test.expected = test.memory);
  CheckResult result;
  int outputs = 0;
  for_each_tensor(std::as_const(test.kernel), [&](const Tensor& x, Access access) {
    if (access == Access::read) return;
    const Tensor output = placed(x, got[x.buffer].data());
    const Tensor wanted = placed(x, test.expected[x.buffer].data());
    compare_output(test, outputs++, output, wanted, result);
    copy_bytes(wanted, output);  // So that any difference left lies outside the outputs.
  });
  for (std::size_t i = 0; i < got.size() && result.failure.empty(); ++i) {
    if (got[i] == test.expected[i]) continue;
    const auto stray = std::ranges::mismatch(got[i], test.expected[i]).in1 - got[i].begin();
    result = {HUGE_VAL, fmt::format("{}: byte {} of buffer {} was changed, but is no output",
                                    test.name, stray, i)};
  }
  return result;
}

}  // namespace plait
