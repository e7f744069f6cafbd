// wgmma, after the PTX manual. A product reads its operands and writes its sums only at the wait
// that ends its group. Each warp does its own 16 rows.

#include <algorithm>
#include <bit>
#include <cstring>
#include <utility>

#include "tests/cuda/emulator/machine.h"
#include "tests/cuda/emulator/registers.h"
#include "tests/cuda/emulator/tma.h"

namespace plait::cuda {
namespace {

using namespace emulator;

constexpr int most_columns = 256;
constexpr std::uint32_t busy_bits = 0x7fc0beef;  // A NaN.

// A matrix descriptor with the 128-byte swizzle. Its operand is made of atoms of 8 lines of 64
// elements. `index` is a row of a, or a column of b.
class Operand {
 public:
  Operand(std::uint64_t descriptor, bool depth_major)
      : start_(field(descriptor, 0)),
        leading_bytes_(field(descriptor, 16)),
        stride_bytes_(field(descriptor, 32)),
        depth_major_(depth_major),
        shared_(shared_memory()),
        first_address_(shared_address(shared_)) {
    if (descriptor >> 46 != 1U << 16) fault("a descriptor has another swizzle than 128 bytes");
  }

  // Faults unless all of its first `count` indexes are in shared memory, and have arrived.
  void check(int count) const {
    const std::byte* first = shared_ + (address_of(0, 0) - first_address_);
    const Index bytes = address_of(count - 1, step_depth - 1) + 2 - address_of(0, 0);
    Machine::current().check_shared(first, bytes, 16);
    require_landed(first, bytes);
  }

  // Those of the indexes from `first`, a multiple of 8.
  void read(int first, std::span<Bf16Line> lines) const {
    for (int i = 0; i < std::ssize(lines); i += depth_major_ ? 8 : 1) {
      for (int term = 0; term < step_depth; term += depth_major_ ? 1 : 8) {
        std::uint16_t unit[8];
        const std::uint32_t address = address_of(first + i, term);
        std::memcpy(unit, shared_ + ((address ^ (address >> 3 & 0x70)) - first_address_), 16);
        if (!depth_major_) std::ranges::copy(unit, &lines[i][term]);
        for (int j = 0; depth_major_ && j < 8; ++j) lines[i + j][term] = unit[j];
      }
    }
  }

 private:
  static std::uint32_t field(std::uint64_t descriptor, int bit) {
    return (descriptor >> bit & 0x3fff) << 4;
  }

  // Before the swizzle, which is a function of the address alone.
  std::uint32_t address_of(int index, int term) const {
    if (!depth_major_) return start_ + index / 8 * stride_bytes_ + index % 8 * 128 + 2 * term;
    return start_ + index / 64 * leading_bytes_ + term / 8 * stride_bytes_ + term % 8 * 128 +
           2 * (index % 64);
  }

  std::uint32_t start_, leading_bytes_, stride_bytes_;
  bool depth_major_;
  const std::byte* shared_;
  std::uint32_t first_address_;
};

auto busy_sums(InFlight& work, const Wgmma& product) {
  return std::ranges::find(work.sums, product.sums, &BusySums::registers);
}

// Gives the sums back to the thread's registers, unless more products are to add to them.
void finish(InFlight& work, const Wgmma& product) {
  const auto busy = busy_sums(work, product);
  if (--busy->products > 0) return;
  const auto is_untouched = [](float x) { return std::bit_cast<std::uint32_t>(x) == busy_bits; };
  if (!std::all_of(product.sums, product.sums + product.columns / 2, is_untouched)) {
    fault("a thread wrote to the sums of an unfinished wgmma");
  }
  std::copy_n(busy->values, product.columns / 2, product.sums);
  work.sums.erase(busy);
}

// The oldest product of a warp's lanes.
void multiply(const std::array<InFlight*, warp_size>& lanes) {
  const Wgmma product = lanes[0]->wgmmas.front();
  std::array<Bf16Line, step_rows> a;
  std::array<Bf16Line, most_columns> b_columns;
  std::array<SumColumn, most_columns> sum_columns;
  const auto b = std::span(b_columns).first(product.columns);
  const auto sums = std::span(sum_columns).first(product.columns);
  Operand(product.b, product.b_depth_major).read(0, b);
  if (product.a_in_registers == nullptr) {
    const int warp = thread_index() % warpgroup_size / warp_size;
    Operand(product.a, product.a_depth_major).read(warp * step_rows, a);
  }
  if (!product.accumulate) std::ranges::fill(sums, SumColumn{});
  for (int l = 0; l < warp_size; ++l) {
    const Wgmma& own = lanes[l]->wgmmas.front();
    if (own.a != product.a || own.b != product.b) fault("a warp's lanes have different operands");
    if (own.a_in_registers != nullptr) read_left_operand(l, *own.a_in_registers, a);
    if (product.accumulate) read_sums(l, busy_sums(*lanes[l], own)->values, sums);
  }
  multiply_step(a, b, sums);
  for (int l = 0; l < warp_size; ++l) {
    InFlight& work = *lanes[l];
    write_sums(l, sums, busy_sums(work, work.wgmmas.front())->values);
    finish(work, work.wgmmas.front());
    work.wgmmas.erase(work.wgmmas.begin());
  }
}

struct Wait {
  InFlight* work;
  int pending_groups;

  static void execute(auto lane) {
    std::array<InFlight*, warp_size> lanes;
    for (int l = 0; l < warp_size; ++l) {
      lanes[l] = lane(l).work;
      if (lanes[l]->groups != lanes[0]->groups) fault("a warp's lanes started different wgmmas");
    }
    while (std::ssize(lanes[0]->groups) > lane(0).pending_groups) {
      for (int i = 0; i < lanes[0]->groups.front(); ++i) multiply(lanes);
      for (InFlight* own : lanes) own->groups.erase(own->groups.begin());
    }
  }
};

}  // namespace

void wgmma_fence() {
  Machine& machine = Machine::current();
  if (machine.planted != Planted::no_wgmma_fence) machine.in_flight().may_start_wgmma = true;
}

void start_wgmma(const Wgmma& product) {
  Machine& machine = Machine::current();
  InFlight& work = machine.in_flight();
  if (!work.may_start_wgmma) fault("a group of wgmmas did not start with a fence");
  if (machine.thread() % warpgroup_size == 0) ++machine.wgmmas;
  if (machine.thread() % warp_size == 0) {
    Operand(product.b, product.b_depth_major).check(product.columns);
    if (product.a_in_registers == nullptr) Operand(product.a, product.a_depth_major).check(64);
  }
  if (busy_sums(work, product) == work.sums.end()) {
    work.sums.push_back({product.sums});
    std::copy_n(product.sums, product.columns / 2, work.sums.back().values);
    std::fill_n(product.sums, product.columns / 2, std::bit_cast<float>(busy_bits));
  }
  ++busy_sums(work, product)->products;
  work.wgmmas.push_back(product);
  ++work.uncommitted;
}

void wgmma_commit() {
  InFlight& work = Machine::current().in_flight();
  work.groups.push_back(std::exchange(work.uncommitted, 0));
  work.may_start_wgmma = false;
}

void await_wgmma(int pending_groups) {
  Machine& machine = Machine::current();
  if (machine.planted == Planted::no_wgmma_wait) return sync_warp();
  if (machine.planted == Planted::late_wgmma_wait && pending_groups > 0) ++pending_groups;
  execute_in_warp(Wait{&machine.in_flight(), pending_groups});
}

}  // namespace plait::cuda
