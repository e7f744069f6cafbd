// The passes over memory that a compiled program spares, and where it keeps its matrices.

#include <gmock/gmock.h>

#include "parallel/program/program.h"
#include "tests/layouts/harness/trial.h"

namespace plait::testing {
namespace {

using ::testing::Contains;
using ::testing::Each;
using ::testing::IsEmpty;
using ::testing::Not;

// All of a step's, or of one routine's.
std::vector<Kernel> kernels_of(const Program& program, std::initializer_list<Routine> routines = {
                                                           Routine::gradients, Routine::update}) {
  std::vector<Kernel> kernels;
  for (const Routine routine : routines) {
    for (const Instruction& instruction : program[routine]) {
      if (const auto* kernel = std::get_if<Kernel>(&instruction)) kernels.push_back(*kernel);
    }
  }
  return kernels;
}

int count(const std::vector<Kernel>& kernels, std::string_view name) {
  return std::ranges::count(kernels, name, [](const Kernel& k) { return name_of(k); });
}

Workload grouped(const std::string& type) {
  return make_trial({.type = type,
                     .fields = {{"layers", 3},
                                {"hidden", 32},
                                {"heads", 4},
                                {"kv_heads", 2},
                                {"head_size", 8},
                                {"mlp_hidden", 48},
                                {"vocab", 64}}})
      .workload;
}

Index scratch_bytes(const Workload& workload) {
  return memory_of(compile_training(workload, 0), Allocation::Kind::scratch);
}

// What one more block adds to a step of Qwen3-0.6B: forward, backward, the norm and the update.
TEST(Passes, AQwen3BlockHasAtMost26Launches) {
  const auto launches = [](int layers) {
    const ModelRequest request = {.type = "qwen3",
                                  .fields = {{"layers", layers},
                                             {"hidden", 1024},
                                             {"heads", 16},
                                             {"kv_heads", 8},
                                             {"head_size", 128},
                                             {"mlp_hidden", 3072},
                                             {"vocab", 151936}}};
    const auto kernels = kernels_of(compile_training(make_trial(request).workload, 0));
    // A GPU runs this one in two parts.
    return std::ssize(kernels) + count(kernels, "matmul_activate_backward");
  };
  EXPECT_LE(launches(3) - launches(2), 26);
}

TEST(Passes, QkNormAndRotationAreOneKernelEachWayAndCopyNothing) {
  for (const char* type : {"qwen3", "gemma3_text"}) {
    for (const auto& [tensor, recomputed] : {std::pair{1, 0}, {2, 0}, {2, 1}}) {
      Workload workload = grouped(type);
      workload.layout.tensor = tensor;
      workload.options.recompute = recomputed;
      const std::vector<Kernel> kernels = kernels_of(compile_training(workload, 0));
      EXPECT_EQ(count(kernels, "normalize_rotate"), 3 * (1 + recomputed)) << type;
      EXPECT_EQ(count(kernels, "normalize_rotate_backward"), 3) << type;
      EXPECT_EQ(count(kernels, "rotate") + count(kernels, "copy"), 0) << type;
    }
  }
  const auto decode = kernels_of(compile_decoding(grouped("qwen3"), {}, 0), {Routine::decode});
  EXPECT_EQ(count(decode, "normalize_rotate"), 3);
}

// Out of place, the backward pass would keep the queries and keys twice.
TEST(Passes, ARotationWorksInPlaceFromOneTableForEachPass) {
  const Trial plain{grouped("llama")};
  for (const Trial& trial :
       {plain, Trial{grouped("qwen2")}, with_adapters(plain, {.rank = 4}, /*by_part=*/true)}) {
    const std::vector<Kernel> kernels = kernels_of(compile_training(trial.workload, 0));
    EXPECT_EQ(count(kernels, "tabulate_angles"), 2);
    EXPECT_EQ(count(kernels, "rotate"), 6);
    for (const Kernel& kernel : kernels) {
      const auto* rotate = std::get_if<kernel::Rotate>(&kernel);
      EXPECT_TRUE(rotate == nullptr || rotate->x == rotate->out);
    }
  }
  EXPECT_EQ(count(kernels_of(compile_training(plain.workload, 0)), "copy"), 0);
}

TEST(Passes, SlicesAndJoinsAreViews) {
  Workload workload = grouped("llama");
  workload.schedule = [](Schedule&, const ScheduleOptions&) {};
  workload.model = [](const Scope& scope, Value ids) {
    const Value x = scope.call("up", Linear{24}, scope.call("tokens", Embedding{64, 16}, ids));
    const std::vector<Value> parts = split(x, {8, 8, 8});
    const Value each_head = scope.call("norm", Norm{.head_size = 4}, parts[0]);
    const Value joined = concat({parts[1] * parts[2], softmax(slice(each_head, 1, 6))});
    return scope.call("head", Linear{64}, joined);
  };
  EXPECT_EQ(count(kernels_of(compile_training(workload, 0)), "copy"), 0);
}

TEST(Passes, NoViewTakesFlashAttentionOffAlignedRows) {
  for (const int first : {8, 3}) {
    Workload workload = grouped("llama");
    workload.precision = DType::bf16;
    workload.schedule = [](Schedule&, const ScheduleOptions&) {};
    workload.model = [first](const Scope& scope, Value ids) {
      const Value x = scope.call("tokens", Embedding{64, 32}, ids);
      const Value part = slice(x, first, first + 16);
      const Attention core = {.heads = {2, 2, 8}, .options = {.flash = true}};
      return scope.call("head", Linear{64}, attention(scope, "core", core, part, part, part));
    };
    const auto kernels = kernels_of(compile_training(workload, 0), {Routine::evaluate});
    ASSERT_EQ(count(kernels, "flash_attention"), 1);
    for (const Kernel& kernel : kernels) {
      const auto* k = std::get_if<kernel::FlashAttention>(&kernel);
      EXPECT_TRUE(k == nullptr || (k->q.address | k->k.address | k->v.address) % 16 == 0) << first;
    }
    EXPECT_EQ(count(kernels, "copy") > 0, first == 3);
  }
}

TEST(Passes, InTheExactModeARanksWholeGroupsOfHeadsAreSummedAtOnce) {
  Workload workload = grouped("llama");
  workload.summation.is_exact = true;
  for (const int tensor : {1, 2}) {
    workload.layout.tensor = tensor;
    const std::vector<Kernel> kernels = kernels_of(compile_training(workload, 0));
    EXPECT_EQ(count(kernels, "sum_heads"), 3);
    EXPECT_EQ(count(kernels, "copy"), 3);  // Of the queries' gradient.
  }
}

TEST(Passes, InTheExactModeOneRankKeepsNoActivationAsInt64) {
  Workload workload = grouped("llama");
  workload.summation.is_exact = true;
  workload.tuning.loss_rows = 7;
  for (const bool counts_every_token : {true, false}) {
    workload.counts_every_token = counts_every_token;
    EXPECT_EQ(count(kernels_of(compile_training(workload, 0)), "round_sums"), 0);
  }
}

// The widths of the matrices of a program's products whose rows do not start on 16 bytes.
struct Unaligned {
  std::vector<Index> of_activations;
  std::vector<Index> of_parameters;

  explicit Unaligned(const Program& program) {
    for (const Kernel& kernel : kernels_of(program, {Routine::gradients, Routine::evaluate})) {
      const kernel::Matmul* product = matmul_in(kernel);
      if (product == nullptr) continue;
      for (const Tensor& x : {product->a, product->b, product->out}) {
        const Allocation& buffer = program.buffers[x.buffer];
        if (((buffer.offset + x.address) | x.stride * size_of(x.type)) % 16 == 0) continue;
        const bool is_scratch = buffer.kind == Allocation::Kind::scratch;
        (is_scratch ? of_activations : of_parameters).push_back(x.columns);
      }
    }
  }
};

// The CUDA device stages what is left: the weight that reads the odd width, and its gradient.
TEST(Passes, AProductsActivationsStartOn16BytesAtAnyWidth) {
  for (const char* type : {"gpt2", "llama", "mixtral"}) {
    for (const bool exact : {false, true}) {
      ModelRequest request{
          .type = type,
          .fields = {
              {"layers", 2}, {"hidden", 64}, {"heads", 4}, {"mlp_hidden", 2731}, {"vocab", 1001}}};
      if (request.type == "mixtral") request["expert_hidden"] = 2731;
      Workload workload = make_trial(request).workload;
      workload.precision = DType::bf16;
      workload.summation.is_exact = exact;
      workload.options.recompute = 0.5;
      const Unaligned unaligned(compile_training(workload, 0));
      EXPECT_THAT(unaligned.of_activations, IsEmpty()) << type;
      EXPECT_THAT(unaligned.of_parameters, ::testing::AllOf(Not(IsEmpty()), Each(2731))) << type;
    }
  }
}

TEST(Passes, SoDoThoseOfUnequalShards) {
  Workload workload = make_trial({.type = "llama",
                                  .fields = {{"layers", 2},
                                             {"hidden", 96},
                                             {"heads", 6},
                                             {"mlp_hidden", 8192},
                                             {"vocab", 1001}}})
                          .workload;
  workload.precision = DType::bf16;
  workload.layout.tensor = 3;
  workload.options.grain = 1;
  const Unaligned unaligned(compile_training(workload, 0));
  EXPECT_THAT(unaligned.of_activations, IsEmpty());
  EXPECT_THAT(unaligned.of_parameters, Contains(2731));
}

Workload adapted(int sequence, bool fast) {
  Trial trial{grouped("qwen3")};
  trial.workload.sequence = sequence;
  trial.workload.tuning.fast_adapters = fast;
  trial.workload.tuning.loss_rows = sequence;
  return with_adapters(trial, {.rank = 4, .scale = 2}, /*by_part=*/true).workload;
}

// The depths of the products that add to an activation.
std::vector<Index> adding_depths(const Workload& workload) {
  const Program program = compile_training(workload, 0);
  std::vector<Index> depths;
  for (const Kernel& kernel : kernels_of(program)) {
    const kernel::Matmul* k = matmul_in(kernel);
    if (k == nullptr || !k->accumulate || k->transpose_a) continue;
    EXPECT_TRUE(k->may_round_first);  // Or a GPU would take a slow way to round only once.
    depths.push_back(k->a.columns);
  }
  return depths;
}

TEST(Passes, WithManyTokensAnAdapterJoinsItsLayersProductAndCopiesNoActivation) {
  const Workload workload = adapted(/*sequence=*/100, /*fast=*/true);
  EXPECT_THAT(adding_depths(workload), IsEmpty());
  // The head runs in chunks, each of which copies its own rows to join them.
  Workload of_blocks = workload;
  ASSERT_EQ(of_blocks.lora.adapters.back().weight, "head.weight");
  of_blocks.lora.adapters.pop_back();
  for (const Kernel& kernel : kernels_of(compile_training(of_blocks, 0))) {
    const auto* copy = std::get_if<kernel::Copy>(&kernel);
    EXPECT_TRUE(copy == nullptr || copy->x.rows < 100);
  }
}

TEST(Passes, OtherwiseTheLayersProductAddsToTheAdapters) {
  for (const Workload& workload : {adapted(/*sequence=*/2, true), adapted(100, /*fast=*/false)}) {
    EXPECT_THAT(adding_depths(workload), ::testing::AllOf(Not(IsEmpty()), Each(::testing::Ge(32))));
  }
}

TEST(Passes, FastAdaptersKeepNormsAndActivationsThatOthersComputeTwice) {
  const auto activations = [](bool fast) {
    return count(kernels_of(compile_training(adapted(100, fast), 0)), "activate");
  };
  EXPECT_EQ(activations(true), 3);
  EXPECT_EQ(activations(false), 6);
  EXPECT_LT(scratch_bytes(adapted(100, false)), scratch_bytes(adapted(100, true)));
}

}  // namespace
}  // namespace plait::testing
