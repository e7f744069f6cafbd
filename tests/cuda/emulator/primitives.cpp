// The host's version of kernels/cuda/simt/primitives.h, after the PTX manual.

#include "kernels/cuda/simt/primitives.h"

#include <bit>
#include <cmath>
#include <cstring>
#include <limits>
#include <utility>

#include "core/dtype.h"
#include "tests/cuda/emulator/machine.h"

namespace plait::cuda {
namespace {

using emulator::fault;
using emulator::Machine;

// Meets the warp, which then runs Lane::execute once on all its lanes' operands.
template <class Lane>
Lane execute_in_warp(Lane lane) {
  const auto instruction = [](const emulator::Operands& operands) {
    Lane::execute([&](int index) -> Lane& { return *static_cast<Lane*>(operands[index]); });
  };
  Machine::current().meet(instruction, &lane);
  return lane;
}

void check_aligned(const void* address) {
  if (reinterpret_cast<std::uintptr_t>(address) % 16 != 0) fault("an address is not aligned");
}

void check_shared(const std::byte* address) {
  check_aligned(address);
  const Machine& machine = Machine::current();
  if (address < machine.shared() || address + 16 > machine.shared() + machine.grid().shared_bytes) {
    fault("an address is outside shared memory");
  }
}

float flush_subnormal(float x) { return std::abs(x) < std::numeric_limits<float>::min() ? 0 : x; }

struct Shuffle {
  std::uint32_t value;
  int from_lane;
  std::uint32_t result = 0;

  static void execute(auto lane) {
    for (int l = 0; l < warp_size; ++l) lane(l).result = lane(lane(l).from_lane % warp_size).value;
  }
};

struct Ballot {
  bool vote;
  std::uint32_t result = 0;

  static void execute(auto lane) {
    std::uint32_t votes = 0;
    for (int l = 0; l < warp_size; ++l) votes |= lane(l).vote ? 1U << l : 0;
    for (int l = 0; l < warp_size; ++l) lane(l).result = votes;
  }
};

// Each group of four lanes gets one row of each 8 x 8 matrix, two elements to a lane. Transposed,
// it gets a column.
struct LoadMatrices {
  const std::byte* row;
  bool transposed;
  Words result = {};

  static void execute(auto lane) {
    std::uint16_t rows[warp_size][8];
    for (int l = 0; l < warp_size; ++l) std::memcpy(rows[l], lane(l).row, sizeof rows[l]);
    for (int l = 0; l < warp_size; ++l) {
      for (int matrix = 0; matrix < 4; ++matrix) {
        const auto element = [&](int i) -> std::uint32_t {
          return lane(l).transposed ? rows[8 * matrix + i][l / 4] : rows[8 * matrix + l / 4][i];
        };
        lane(l).result.at[matrix] = element(l % 4 * 2) | element(l % 4 * 2 + 1) << 16;
      }
    }
  }
};

// With group = lane / 4 and place = lane % 4, a lane holds these elements, two to a register:
//   a_i: row group, + 8 if i is 2, 3, 6 or 7;  column 2 place + i % 2, + 8 if i >= 4
//   b_i: row 2 place + i % 2, + 8 if i >= 2;   column group
//   c_i: row group, + 8 if i >= 2;             column 2 place + i % 2
struct Mma {
  float* c;
  Words a;
  std::uint32_t b[2];

  static void execute(auto lane) {
    const auto element = [](const std::uint32_t* registers, int i) {
      return bf16_to_float(registers[i / 2] >> (i % 2 * 16));
    };
    float a[16][16], b[16][8];
    for (int l = 0; l < warp_size; ++l) {
      const int group = l / 4, pair = l % 4 * 2;
      for (int i = 0; i < 8; ++i) {
        a[group + i / 2 % 2 * 8][pair + i % 2 + i / 4 * 8] = element(lane(l).a.at, i);
      }
      for (int i = 0; i < 4; ++i) b[pair + i % 2 + i / 2 * 8][group] = element(lane(l).b, i);
    }
    for (int l = 0; l < warp_size; ++l) {
      for (int i = 0; i < 4; ++i) {
        float sum = lane(l).c[i];
        for (int k = 0; k < 16; ++k) sum += a[l / 4 + i / 2 * 8][k] * b[k][l % 4 * 2 + i % 2];
        lane(l).c[i] = sum;
      }
    }
  }
};

}  // namespace

int thread_index() { return Machine::current().thread(); }
int thread_count() { return Machine::current().grid().threads; }
Index block_index() { return Machine::current().block(); }
Index block_count() { return Machine::current().grid().blocks; }
std::byte* shared_memory() { return Machine::current().shared(); }

void sync_block() { Machine::current().wait_at_barrier(); }

void sync_warp() {
  Machine::current().meet([](const emulator::Operands&) {}, nullptr);
}

std::uint32_t shuffle_word(std::uint32_t value, int from_lane) {
  return execute_in_warp(Shuffle{value, from_lane}).result;
}

std::uint32_t ballot(bool vote) { return execute_in_warp(Ballot{vote}).result; }

Words load_matrices(const std::byte* row, bool transposed) {
  check_shared(row);
  if (thread_index() % warp_size == 0) ++Machine::current().matrix_loads;
  return execute_in_warp(LoadMatrices{row, transposed}).result;
}

void mma(float (&sum)[4], const Words& a, std::uint32_t b0, std::uint32_t b1) {
  execute_in_warp(Mma{sum, a, {b0, b1}});
}

void copy_async(std::byte* shared, const void* global, bool valid) {
  check_shared(shared);
  check_aligned(global);
  const Words value = valid ? *static_cast<const Words*>(global) : Words{};
  Machine::current().pending_copies().push_back({shared, value});
  std::memset(shared, 0xff, sizeof value);
}

void wait_for_copies() {
  auto& copies = Machine::current().pending_copies();
  for (const auto& copy : copies) std::memcpy(copy.to, &copy.value, sizeof copy.value);
  copies.clear();
}

void add_atomically(std::int64_t* sum, std::int64_t term) { *sum += term; }

std::int32_t add_atomically(std::int32_t* sum, std::int32_t term) {
  return std::exchange(*sum, *sum + term);
}

float fast_exp2(float x) { return flush_subnormal(std::exp2(x)); }
float fast_reciprocal(float x) { return flush_subnormal(1 / flush_subnormal(x)); }

std::uint32_t pack_bf16(float low, float high) {
  return float_to_bf16(low) | std::uint32_t{float_to_bf16(high)} << 16;
}

}  // namespace plait::cuda
