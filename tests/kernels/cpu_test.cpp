#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <fstream>

#include <gmock/gmock.h>

#include "kernels/check/check.h"
#include "kernels/cpu/cpu_device.h"
#include "kernels/host/memory.h"
#include "kernels/registry.h"
#include "tests/support/errors.h"
#include "tests/support/scratch_folder.h"

namespace plait {
namespace {

using namespace kernel;
using ::testing::Contains;
using ::testing::HasSubstr;
using testing::refuses;

std::vector<KernelCase>& cases() {
  static std::vector<KernelCase> all = kernel_cases();
  return all;
}

Tensor view(std::vector<float>& x, Index rows = 1) {
  return Tensor::at(x.data(), DType::f32, rows, x.size() / rows);
}

void run(Device& device, const Kernel& kernel) {
  device.prepare(kernel);
  device.launch(kernel);
}

class CpuVariant : public ::testing::TestWithParam<std::string> {
 protected:
  static std::unique_ptr<Device> open(int threads) {
    return open_cpu_device({.threads = threads}, {GetParam(), "plait"});
  }

  // The largest relative error of exp(x) for x in [-80, 0], read from softmaxes over x and 0.
  static double exponential_error(bool fast) {
    constexpr int samples = 20000;
    std::vector<float> scores(2 * samples);
    for (int i = 0; i < samples; ++i) scores[2 * i] = -80.0 * i * i / samples / samples;
    std::vector<float> out(scores.size());
    std::vector<std::int32_t> positions(samples, 1);
    const Visibility both{Tensor::at(positions.data(), DType::i32, samples, 1)};
    run(*open(1), Softmax{{samples, 1, 2, 1, 1},
                          {.visibility = both, .fast_exponential = fast},
                          view(scores, samples),
                          view(out, samples)});
    double largest = 0;
    for (int i = 0; i < samples; ++i) {
      const double ratio = double{out[2 * i]} / out[2 * i + 1] / std::exp(double{scores[2 * i]});
      largest = std::max(largest, std::abs(ratio - 1));
    }
    return largest;
  }
};

INSTANTIATE_TEST_SUITE_P(Usable, CpuVariant, ::testing::ValuesIn(usable_cpu_instructions()),
                         [](const auto& info) { return info.param; });

TEST_P(CpuVariant, AgreesWithTheReferenceOnOneThread) {
  const auto device = open(1);
  for (KernelCase& test : cases()) EXPECT_EQ(check_case(*device, test).failure, "");
}

TEST_P(CpuVariant, NarrowWeightsGiveTheBitsOfTheirWideCopies) {
  constexpr Index depth = 531;
  constexpr Index columns = 149;
  const auto device = open(2);
  for (const DType type : {DType::bf16, DType::f16}) {
    std::vector<float> wide(depth * columns);
    for (std::size_t i = 0; i < wide.size(); ++i) wide[i] = std::sin(i) * (i % 7 == 0 ? 1e-6F : 1);
    std::vector<std::byte> narrow(2 * wide.size());
    encode_floats(wide, type, narrow);
    decode_floats(narrow, type, wide);

    for (const auto& [rows, transposed] :
         {std::pair{1, true}, {7, true}, {29, true}, {29, false}}) {
      std::vector<float> x(rows * depth);
      for (std::size_t i = 0; i < x.size(); ++i) x[i] = std::cos(3 * i);
      const auto product = [&, rows = rows, transposed = transposed](const void* weights,
                                                                     DType stored) {
        const Tensor b = Tensor::at(weights, stored, columns, depth);
        std::vector<float> out(rows * columns);
        run(*device, Matmul{.a = view(x, rows),
                            .b = transposed ? b : b.reshaped(depth, columns),
                            .transpose_b = transposed,
                            .out = view(out, rows)});
        return out;
      };
      EXPECT_TRUE(product(narrow.data(), type) == product(wide.data(), DType::f32))
          << name_of(type) << ", " << rows << " rows";
    }
  }
}

// Small whole numbers, whose sums are exact in fp32 and in any order. What lies past a row's end is
// NaN, which an odd depth must not reach.
TEST_P(CpuVariant, DeepBf16ProductsAreRoundedOnce) {
  constexpr Index rows = 41;
  constexpr Index columns = 301;
  const auto value = [](Index i, Index j) { return static_cast<float>((i * 7 + j * j) % 5 - 1); };
  const auto matrix = [&](std::vector<std::uint16_t>& bits, Index height, Index width,
                          bool transposed) {
    if (transposed) std::swap(height, width);
    bits.assign(height * (width + 2), float_to_bf16(NAN));
    const Tensor x =
        Tensor::at(bits.data(), DType::bf16, height, width + 2).slice_columns({0, width});
    for (Index i = 0; i < x.size(); ++i) {
      const Index r = i / width, c = i % width;
      x.row<std::uint16_t>(r)[c] = float_to_bf16(transposed ? value(c, r) : value(r, c));
    }
    return x;
  };
  for (const bool emulates : {false, true}) {
    if (emulates && GetParam() != "avx2" && GetParam() != "portable") continue;
    const auto device = open_cpu_device({.threads = 2}, {GetParam(), "plait", emulates});
    for (const Index depth : {2050, 1031}) {
      for (const auto& [transpose_a, transpose_b] :
           {std::pair{false, false}, {false, true}, {true, false}}) {
        std::vector<std::uint16_t> a, b, out;
        const Matmul k{.a = matrix(a, rows, depth, transpose_a),
                       .transpose_a = transpose_a,
                       .b = matrix(b, depth, columns, transpose_b),
                       .transpose_b = transpose_b,
                       .out = matrix(out, rows, columns, false),
                       .accumulate = true};
        run(*device, k);
        for (Index i = 0; i < rows * columns; i += 11) {
          const Index r = i / columns, c = i % columns;
          float sum = value(r, c);
          for (Index d = 0; d < depth; ++d) sum += value(r, d) * value(d, c);
          ASSERT_EQ(k.out.row<std::uint16_t>(r)[c], float_to_bf16(sum))
              << depth << ": " << r << ", " << c;
        }
      }
    }
  }
}

TEST_P(CpuVariant, AgreesWithTheReferenceOnManyThreadsWithTheSameBitsEachTime) {
  const auto device = open(7);
  for (KernelCase& test : cases()) {
    EXPECT_EQ(check_case(*device, test).failure, "");
    EXPECT_TRUE(run_case(*device, test) == run_case(*device, test)) << test.name;
  }
}

TEST_P(CpuVariant, AgreesWithTheReferenceInTheExactMode) {
  const auto device = open_cpu_device({.threads = 3, .exact = true}, {GetParam(), ""});
  for (KernelCase& test : cases()) {
    EXPECT_EQ(check_case(*device, test).failure, "");
  }
}

TEST_P(CpuVariant, GivesTheBitsOfTheOtherVariantsOfItsExactKind) {
  const auto open_exact = [](const std::string& name) {
    return open_cpu_device({.exact = true}, {name, ""});
  };
  const auto device = open_exact(GetParam());
  for (const std::string& name : usable_cpu_instructions()) {
    const auto other = open_exact(name);
    if (name >= GetParam() || other->capabilities().exact_kind != device->capabilities().exact_kind)
      continue;
    for (KernelCase& test : cases()) {
      EXPECT_TRUE(run_case(*device, test) == run_case(*other, test)) << test.name << " on " << name;
    }
  }
}

TEST_P(CpuVariant, SquaresOfInt64sAddUpBeyond128Bits) {
  // (2^62 + 1)^2 is 2^124 + 2^63 + 1, and there are 2^16 of them.
  std::vector<std::int64_t> x(1 << 16, (std::int64_t{1} << 62) + 1);
  x[5] = -x[5];
  std::int64_t digits[WideSum::digits] = {};
  run(*open(1), SquareSum{Tensor::at(x.data(), DType::i64, 1, std::ssize(x)),
                          Tensor::at(digits, DType::i64, 1, WideSum::digits)});
  EXPECT_THAT(digits, ::testing::ElementsAre(1 << 16, 0, 1 << 15, 0, 1 << 12, 0));
  EXPECT_EQ(WideSum::value_of(digits), 0x1p140);
}

TEST_P(CpuVariant, ExponentialsKeepTheirErrorBounds) {
  EXPECT_LT(exponential_error(false), 6e-6);  // At -80 the argument's own rounding dominates.
  EXPECT_LT(exponential_error(true), 1.1e-4);
  EXPECT_GT(exponential_error(true), 1e-5);
}

TEST_P(CpuVariant, AdamWGivesEqualElementsEqualBitsAnywhereInARow) {
  constexpr int count = 20011;
  std::vector<float> rates = {1e-3F, 0.19F, 0.0975F};
  std::vector<float> gradient(count, 0.37F), weight(count, 0.011F);
  std::vector<float> first(count, -0.21F), second(count, 0.043F);
  double squared_norm = 7;
  run(*open(3),
      AdamW{0.9, 0.95, 1e-8F, 0.1F, 1, view(rates), Tensor::at(&squared_norm, DType::f64, 1, 1),
            view(gradient), view(weight), view(first), view(second)});
  EXPECT_NE(weight[0], 0.011F);
  for (const auto& x : {weight, first, second}) EXPECT_EQ(std::ranges::count(x, x[0]), count);
}

TEST_P(CpuVariant, ANotANumberAmongWholeLogitsReachesTheLoss) {
  std::vector<float> logits(40, 1), weight = {1};
  logits[17] = NAN;
  std::int32_t target = 0;
  double total = 0;
  run(*open(1), Loss{.logits = view(logits),
                     .targets = Tensor::at(&target, DType::i32, 1, 1),
                     .weights = view(weight),
                     .total = Tensor::at(&total, DType::f64, 1, 1)});
  EXPECT_TRUE(std::isnan(total));
}

TEST_P(CpuVariant, ANotANumberReachesTheLossAndEveryActivation) {
  std::vector<float> x(40, 1), out(40), statistics(3);
  x[17] = NAN;
  std::int32_t target = 0;
  run(*open(1),
      LossStatistics{view(x), Tensor::at(&target, DType::i32, 1, 1), 0, view(statistics)});
  EXPECT_TRUE(std::isnan(statistics[1]));
  for (const auto function :
       {Activation::gelu_tanh, Activation::gelu, Activation::relu, Activation::silu,
        Activation::sigmoid, Activation::tanh, Activation::squared_relu}) {
    run(*open(1), Activate{function, false, view(x), view(out)});
    EXPECT_TRUE(std::isnan(out[17]));
  }
}

TEST(CpuDevice, EveryLibrarysProductsAgreeWithTheReference) {
  for (const std::string& products : usable_cpu_products()) {
    for (const int threads : {1, 2}) {
      const auto device = open_cpu_device({.threads = threads}, {"", products});
      EXPECT_THAT(device->capabilities().description, HasSubstr(products));
      for (KernelCase& test : cases()) {
        if (test.large) {
          EXPECT_EQ(check_case(*device, test).failure, "") << products;
        }
      }
    }
  }
}

TEST(CpuDevice, RefusesAChoiceThatTheMachineLacks) {
  EXPECT_THAT([] { open_cpu_device({}, {"avx1024", ""}); },
              refuses("PLAIT_CPU_INSTRUCTIONS", "portable"));
  EXPECT_THAT([] { open_cpu_device({}, {"", "abacus"}); }, refuses("PLAIT_CPU_PRODUCTS", "eigen"));
}

#ifdef __x86_64__
TEST(CpuDevice, FlushesDenormalsInKernelsAlone) {
  std::vector<float> x = {1e-40F}, out = {1};
  run(*open_device("cpu", {}), Sum{.x = view(x), .residual = view(x), .out = view(out)});
  EXPECT_EQ(out[0], 0);
  EXPECT_GT(x[0] + x[0], 0);
}
#endif

constexpr Index mebibyte = 1 << 20;

TEST(HostMemory, PeakFollowsWhatIsTouched) {
  const auto device = open_device("cpu", {});
  std::ofstream("/proc/self/clear_refs") << "5";  // Forgets the earlier tests' peak.
  const Index before = device->peak_memory();
  const auto memory = device->allocate(256 * mebibyte);
  EXPECT_LT(device->peak_memory(), before + 64 * mebibyte);
  run(*device, Zero{Tensor::at(memory.get(), DType::f32, 1, 64 * mebibyte)});
  EXPECT_GT(device->peak_memory(), 256 * mebibyte);
}

TEST(HostMemory, RanksOfOneHostShareWhatIsAvailable) {
  const double alone = open_device("cpu", {})->available_memory();
  EXPECT_NEAR(open_device("cpu", {.local_ranks = 4})->available_memory() / alone, 0.25, 0.1);
}

TEST(HostMemory, TheTightestControlGroupLimitsWhatIsAvailable) {
  const testing::ScratchFolder root;
  root.write("proc/meminfo", "MemTotal: 900 kB\nMemAvailable: 800 kB\n");
  EXPECT_EQ(available_host_memory(root.path()), 800 * 1024);
  root.write("proc/self/cgroup", "0::/job/rank\n");
  root.write("sys/fs/cgroup/job/rank/memory.max", "max\n");
  root.write("sys/fs/cgroup/job/memory.max", "5000\n");
  root.write("sys/fs/cgroup/job/memory.current", "3000\n");
  root.write("sys/fs/cgroup/job/memory.stat", "anon 2500\ninactive_file 400\nactive_file 100\n");
  EXPECT_EQ(available_host_memory(root.path()), 2500);
  root.write("proc/self/cgroup", "5:cpu:/job\n4:memory:/old\n");
  root.write("sys/fs/cgroup/memory/memory.limit_in_bytes", "700\n");
  root.write("sys/fs/cgroup/memory/memory.usage_in_bytes", "100\n");
  EXPECT_EQ(available_host_memory(root.path()), 600);
}

// Looks for plug-ins in a scratch folder, into which a test copies the ones that it needs.
class Registry : public ::testing::Test {
 protected:
  Registry() { setenv("PLAIT_PLUGIN_PATH", ("/absent:" + folder.path().string()).c_str(), 1); }
  ~Registry() override { unsetenv("PLAIT_PLUGIN_PATH"); }

  void install(const std::string& built, const std::string& name) const {
    const auto tests = std::filesystem::read_symlink("/proc/self/exe").parent_path();
    copy_file(tests / "plugins" / ("libplait_" + built + ".so"),
              folder / ("libplait_" + name + ".so"));
  }

  testing::ScratchFolder folder;
};

TEST_F(Registry, ListsAndOpensAPlugin) {
  install("toy", "toy");
  EXPECT_THAT(device_names(), Contains("toy"));
  EXPECT_EQ(check_case(*open_device("toy", {}), cases().front()).failure, "");
}

TEST_F(Registry, RefusesAPluginThatIsMissingStaleOrBroken) {
  EXPECT_THAT([] { open_device("cuda", {}); }, refuses("libplait_cuda.so", "train.device=cpu"));
  install("stale", "old");
  EXPECT_THAT([] { open_device("old", {}); }, refuses("built for Plait 0.0.0", "rebuild"));
  folder.write("libplait_text.so", "not a library");
  EXPECT_THAT([] { open_device("text", {}); }, refuses("libplait_text.so does not load"));
}

TEST_F(Registry, AutoTakesCudaIfItOpens) {
  install("toy", "cuda");
  EXPECT_EQ(open_device("auto", {})->capabilities().name, "reference");
}

TEST_F(Registry, AutoFallsBackToTheCpuAndSaysWhy) {
  install("absent", "cuda");
  std::string reason;
  EXPECT_EQ(open_device("auto", {}, &reason)->capabilities().name, "cpu");
  EXPECT_THAT(reason, HasSubstr("no such chip"));
  EXPECT_THAT([] { open_device("cuda", {}); }, refuses("no such chip"));
}

TEST_F(Registry, TheCpuLoadsNoPlugin) {
  install("toy", "cuda");
  EXPECT_TRUE(open_device("cpu", {})->capabilities().bf16);
  std::ifstream maps("/proc/self/maps");
  const std::string mapped(std::istreambuf_iterator<char>(maps), {});
  EXPECT_THAT(mapped, ::testing::Not(HasSubstr(folder.path().string())));
}

}  // namespace
}  // namespace plait
