// The host's version of kernels/cuda/simt/primitives.h, after the PTX manual.

#include "kernels/cuda/simt/primitives.h"

#include <bit>
#include <cmath>
#include <cstring>
#include <limits>
#include <utility>

#include "core/dtype.h"
#include "tests/cuda/emulator/machine.h"
#include "tests/cuda/emulator/registers.h"

namespace plait::cuda {
namespace {

using namespace emulator;

void check_shared(const std::byte* address) { Machine::current().check_shared(address, 16, 16); }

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

struct StoreMatrices {
  std::byte* row;
  Words matrices;

  static void execute(auto lane) {
    for (int l = 0; l < warp_size; ++l) {
      for (int matrix = 0; matrix < 4; ++matrix) {
        std::memcpy(lane(8 * matrix + l / 4).row + 4 * (l % 4), &lane(l).matrices.at[matrix], 4);
      }
    }
  }
};

struct Mma {
  float* c;
  Words a;
  std::uint32_t b[2];

  static void execute(auto lane) {
    std::array<Bf16Line, step_rows> a;
    Bf16Line b[8];
    SumColumn sums[8];
    for (int l = 0; l < warp_size; ++l) {
      read_left_operand(l, lane(l).a, a);
      read_right_operand(l, lane(l).b, b);
      read_sums(l, lane(l).c, sums);
    }
    multiply_step(a, b, sums);
    for (int l = 0; l < warp_size; ++l) write_sums(l, sums, lane(l).c);
  }
};

}  // namespace

int thread_index() { return Machine::current().thread(); }
int thread_count() { return Machine::current().grid().threads; }
Index block_index() { return Machine::current().block().index; }
Index block_count() { return Machine::current().grid().blocks; }
std::byte* shared_memory() { return Machine::current().block().shared; }

// The system keeps the first kibibyte.
std::uint32_t shared_address(const void* pointer) {
  return 1024 + (static_cast<const std::byte*>(pointer) - shared_memory());
}

void sync_block() {
  Machine& machine = Machine::current();
  machine.wait_at(machine.block().named_barriers[0], machine.grid().threads);
}

void sync_warp() {
  Machine::current().meet([](const Operands&) {}, nullptr);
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

void store_matrices(std::byte* row, const Words& matrices) {
  check_shared(row);
  execute_in_warp(StoreMatrices{row, matrices});
}

void mma(float (&sum)[4], const Words& a, std::uint32_t b0, std::uint32_t b1) {
  execute_in_warp(Mma{sum, a, {b0, b1}});
}

void copy_async(std::byte* shared, const void* global, bool valid) {
  check_shared(shared);
  if (reinterpret_cast<std::uintptr_t>(global) % 16 != 0) fault("an address is not aligned");
  const Words value = valid ? *static_cast<const Words*>(global) : Words{};
  Machine::current().in_flight().copies.push_back({shared, value});
  std::memset(shared, 0xff, sizeof value);
}

void wait_for_copies() {
  auto& copies = Machine::current().in_flight().copies;
  for (const auto& copy : copies) std::memcpy(copy.to, &copy.value, sizeof copy.value);
  copies.clear();
}

void add_atomically(std::int64_t* sum, std::int64_t term) { *sum += term; }

std::int32_t add_atomically(std::int32_t* sum, std::int32_t term) {
  return std::exchange(*sum, *sum + term);
}

float fast_exp2(float x) { return flush_subnormal(std::exp2(x)); }
float fast_reciprocal(float x) { return flush_subnormal(1 / flush_subnormal(x)); }

std::uint16_t pack_fp8(float low, float high) {
  return float_to_fp8(low) | float_to_fp8(high) << 8;
}

std::uint32_t pack_bf16(float low, float high) {
  return float_to_bf16(low) | std::uint32_t{float_to_bf16(high)} << 16;
}

}  // namespace plait::cuda
