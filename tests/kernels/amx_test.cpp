// The products' own machine code for AMX, on a chip without it: each instruction traps, and is
// carried out here as Intel's manual defines it. On a chip that has it, they simply run.

#ifdef __x86_64__

#include <algorithm>
#include <atomic>
#include <csignal>
#include <cstring>

#include <gtest/gtest.h>
#include <ucontext.h>

#include "kernels/check/check.h"
#include "kernels/cpu/cpu_device.h"

namespace plait {
namespace {

struct Tiles {
  bool is_configured = false;
  std::uint32_t words[8][16][16] = {};
};

thread_local Tiles tiles;
std::atomic<Index> trapped_products;

void require(bool condition) {
  if (!condition) std::abort();
}

// Palette 1, with eight tiles of 16 rows of 64 bytes.
void configure(const std::uint8_t* config) {
  for (int i = 0; i < 64; ++i) {
    const bool is_width = i >= 16 && i < 32 && i % 2 == 0;
    require(config[i] == (i == 0 ? 1 : is_width ? 64 : i >= 48 && i < 56 ? 16 : 0));
  }
  tiles = {.is_configured = true};
}

void add_product(int sums, int a, int b) {
  require(sums != a && sums != b && a != b);
  for (int m = 0; m < 16; ++m) {
    for (int n = 0; n < 16; ++n) {
      auto sum = std::bit_cast<float>(tiles.words[sums][m][n]);
      for (int term = 0; term < 32; ++term) {
        sum += bf16_to_float(tiles.words[a][m][term / 2] >> (term % 2 * 16)) *
               bf16_to_float(tiles.words[b][term / 2][n] >> (term % 2 * 16));
      }
      tiles.words[sums][m][n] = std::bit_cast<std::uint32_t>(sum);
    }
  }
  ++trapped_products;
}

// An instruction is C4, two more bytes of VEX, an opcode and a ModRM, and then perhaps a SIB and a
// displacement of one byte.
void emulate(int /*signal*/, siginfo_t* /*info*/, void* context) {
  greg_t* registers = static_cast<ucontext_t*>(context)->uc_mcontext.gregs;
  const auto value = [&](int number) {
    constexpr int places[] = {REG_RAX, REG_RCX, REG_RDX, REG_RBX, REG_RSP, REG_RBP,
                              REG_RSI, REG_RDI, REG_R8,  REG_R9,  REG_R10, REG_R11,
                              REG_R12, REG_R13, REG_R14, REG_R15};
    return registers[places[number]];
  };
  const auto at = [](greg_t address) {
    return reinterpret_cast<std::uint8_t*>(address);  // NOLINT(performance-no-int-to-ptr)
  };
  const std::uint8_t* code = at(registers[REG_RIP]);
  require(code[0] == 0xc4 && (code[1] & 31) == 2);
  enum Prefix { none, x66, f3, f2 };
  const auto is = [&](Prefix prefix, int opcode) {
    return (code[2] & 3) == prefix && code[3] == opcode;
  };
  const int mode = code[4] >> 6, tile = code[4] >> 3 & 7, other = code[4] & 7;
  const bool has_sib = mode != 3 && other == 4;
  require(mode != 2);
  greg_t base = value((has_sib ? code[5] & 7 : other) | (~code[1] >> 2 & 8));
  if (mode == 1) base += static_cast<std::int8_t>(code[has_sib ? 6 : 5]);
  registers[REG_RIP] += 5 + (has_sib ? 1 : 0) + (mode == 1 ? 1 : 0);

  if (is(none, 0x49)) return mode == 3 ? void(tiles.is_configured = false) : configure(at(base));
  require(tiles.is_configured);
  if (is(f3, 0x5c)) return add_product(tile, other, ~code[2] >> 3 & 15);
  require(has_sib && (is(f2, 0x4b) || is(f3, 0x4b)));
  const greg_t stride = value((code[5] >> 3 & 7) | (~code[1] >> 3 & 8)) << (code[5] >> 6);
  for (int row = 0; row < 16; ++row) {
    void* in_memory = at(base + row * stride);
    void* in_tile = tiles.words[tile][row];
    is(f2, 0x4b) ? std::memcpy(in_tile, in_memory, 64) : std::memcpy(in_memory, in_tile, 64);
  }
}

TEST(Amx, ProductsAgreeWithTheReference) {
  std::vector<std::string> variants = usable_cpu_instructions();
  const bool is_real = variants.front() == "amx_bf16";
  std::erase_if(variants,
                [](const std::string& name) { return name != "avx512" && name != "avx2"; });
  if (variants.empty()) GTEST_SKIP() << "This processor has no AVX2.";
  struct sigaction trap = {}, before = {};
  trap.sa_sigaction = emulate;
  trap.sa_flags = SA_SIGINFO;
  sigaction(SIGILL, &trap, &before);
  for (KernelCase& test : kernel_cases()) {
    if (matmul_in(test.kernel) == nullptr || test.type == DType::f32) continue;
    for (const std::string& variant : variants) {
      const auto device = open_cpu_device({.threads = variant == "avx2" ? 3 : 1},
                                          {.instructions = variant, .assumes_amx = true});
      EXPECT_EQ(check_case(*device, test).failure, "") << variant;
    }
  }
  sigaction(SIGILL, &before, nullptr);
  EXPECT_TRUE(is_real || trapped_products > 10'000) << trapped_products;
}

}  // namespace
}  // namespace plait

#endif
