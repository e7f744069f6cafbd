// Holds NF4, quantized folders and fp8's products to what write_narrow_formats.py computed.

#include <cmath>

#include <fmt/ranges.h>

#include "core/mapped.h"
#include "data/json.h"
#include "data/weights/safetensors.h"
#include "data/weights/weight_folder.h"
#include "kernels/reference/elements.h"
#include "kernels/registry.h"
#include "schedules/passes/code_passes.h"
#include "tests/oracle/checks.h"
#include "tests/support/errors.h"
#include "tests/support/program.h"

namespace plait::testing {
namespace {

namespace fs = std::filesystem;
using ::testing::HasSubstr;

const fs::path narrow = source_path("tests/oracle/narrow");
const std::string in_nf4 = "lora.quantize=nf4";

class Narrow : public ::testing::TestWithParam<std::string> {
 protected:
  static std::string plait(const Command& arguments, int ranks = 1) {
    const Outcome outcome = run_plait(arguments, ranks);
    EXPECT_EQ(outcome.status, 0) << outcome.err;
    return outcome.out;
  }

  static void expect_refusal(const Command& arguments, const std::string& cause) {
    const Outcome outcome = run_plait(arguments);
    EXPECT_EQ(outcome.status, 2);
    EXPECT_THAT(outcome.err, HasSubstr(cause));
  }

  void expect_logits(const fs::path& model, const Command& more, const fs::path& answers,
                     const std::string& state, int ranks = 1) const {
    const std::vector<int> prompt = read_json(answers / "expected.json")["prompt"];
    const fs::path file = scratch / "logits.safetensors";
    plait(
        joined({"generate", "model.pretrained=" + model.string(), "train={device: cpu, threads: 1}",
                "--max-new-tokens=0", "--logits=" + file.string(),
                fmt::format("--prompt-ids={}", fmt::join(prompt, ","))},
               more),
        ranks);
    EXPECT_LT(largest_difference(logits_in(file), expected_logits(answers, state)), logit_tolerance)
        << state;
  }

  Command tuning(const std::string& name, const std::string& run, const Command& more) const {
    return joined(
        joined(training_arguments(source_path("tests/oracle/models") / name, scratch / run),
               {"model.adapter=" + (source_path("tests/oracle/adapters") / name).string(),
                "train.steps=12"}),
        more);
  }

  ScratchFolder scratch;
};

class Nf4 : public Narrow {
 protected:
  const fs::path answers = narrow / "nf4" / GetParam();
};

TEST_P(Nf4, TrainsAsInPeftAcrossAResumeAndMergesIntoTheOriginalWeights) {
  plait(tuning(GetParam(), "run", {in_nf4, "train.steps=5"}));
  plait(tuning(GetParam(), "run", {in_nf4}));
  expect_curve(scratch / "run", answers);
  expect_logits(scratch / "run", {}, answers, "trained");
  expect_logits(scratch / "run", {"lora.quantize=none"}, answers, "merged");
  plait({"export", scratch / "run", scratch / "merged"});
  expect_logits(scratch / "merged", {}, answers, "merged");
}

TEST_P(Nf4, TrainsAsInPeftOnOtherLayouts) {
  plait(tuning(GetParam(), "three", {in_nf4, "parallel.tensor={size: 3, grain: 1}"}), 3);
  expect_curve(scratch / "three", answers);
  plait(tuning(GetParam(), "eight",
               {in_nf4, "parallel={data: {zero: 3}, pipeline: {size: 2}, recompute: 0.5}",
                "parallel.tensor={size: 2, grain: 8, sequence_parallel: true}"}),
        8);
  expect_curve(scratch / "eight", answers);
}

INSTANTIATE_TEST_SUITE_P(Models, Nf4,
                         ::testing::Values("llama_grouped_biased", "gpt2", "gpt_bigcode_multi_head",
                                           "codegen"),
                         [](const auto& model) { return model.param; });

TEST_F(Narrow, ExpertsAreQuantizedWithoutAdaptersOnAnyRanks) {
  const fs::path model = source_path("tests/oracle/models/mixtral");
  expect_logits(model, {in_nf4}, narrow / "nf4/mixtral", "loaded");
  expect_logits(model, {in_nf4, "parallel.tensor={size: 2, grain: 1}"}, narrow / "nf4/mixtral",
                "loaded", 2);
}

TEST_F(Narrow, Nf4IsRefusedWithoutAdaptersAndCannotChangeAtAResume) {
  expect_refusal({"train", in_nf4, "output=" + (scratch / "none").string()}, "lora.rank");
  plait(tuning("gpt2", "run", {"train.steps=1"}));
  expect_refusal(tuning("gpt2", "run", {in_nf4}), "lora.quantize");
}

TEST_F(Narrow, TheReferenceOfDpoIsQuantizedAsTheBaseIs) {
  const fs::path llama = source_path("tests/oracle/models/llama");
  const std::string pairs = source_path("tests/oracle/reward_model/pairs.jsonl");
  const Command reading = {"data.tokenizer=bytes", "data.end_of_text=0", "data.seq_len=39"};
  plait(joined(joined(training_arguments(llama, scratch / "run"), reading),
               {"data.train=" + pairs, in_nf4, "lora.rank=2", "train.steps=1", "optimizer.lr=0"}));
  EXPECT_NEAR(read_json(scratch / "run/metrics.jsonl")["loss"], std::log(2), 1e-6);
  const std::string scores =
      plait(joined({"eval", "model.pretrained=" + (scratch / "run").string(),
                    "data.validation=" + pairs, "train.device=cpu", "--json"},
                   reading));
  EXPECT_NEAR(parse_json(scores, "the output")["reward_margin"], 0, 1e-6);
}

class QuantizedFolder : public Narrow {
 protected:
  const fs::path model = narrow / GetParam();
};

TEST_P(QuantizedFolder, GivesTransformersLogitsAndExportsPlainWeights) {
  expect_logits(model, {}, model, "loaded");
  expect_logits(model, {"parallel.tensor={size: 2, grain: 1}"}, model, "loaded", 2);
  plait({"export", model, scratch / "plain"});
  EXPECT_FALSE(read_json(scratch / "plain/config.json").contains("quantization_config"));
  expect_logits(scratch / "plain", {}, model, "loaded");
}

INSTANTIATE_TEST_SUITE_P(Formats, QuantizedFolder,
                         ::testing::Values("bitsandbytes_nested", "bitsandbytes_fp4", "fp8",
                                           "mxfp4"),
                         [](const auto& model) { return model.param; });

TEST_F(Narrow, AFolderInNf4LosesNothingWhenItIsHeldInNf4) {
  const fs::path model = narrow / "bitsandbytes_nested";
  expect_logits(model, {in_nf4}, model, "loaded");
}

TEST_F(Narrow, ExpertsInMxfp4AreReadAsTransformersReadsThem) {
  const StoredTensors tensors = open_weight_folder(narrow / "mxfp4_experts");
  ASSERT_EQ(tensors.at("up_proj").shape, tensors.at("expected").shape);
  for (int expert = 0; expert < 3; ++expert) {
    EXPECT_EQ(values_of(tensors.at("up_proj").at(expert)),
              values_of(tensors.at("expected").at(expert)));
  }
}

TEST_F(Narrow, ScalesThatDoNotFitAndOtherMethodsAreRefused) {
  fs::copy(narrow / "fp8", scratch / "model");
  const auto open_with = [&](const Json& quantization) {
    Json config = read_json(narrow / "fp8/config.json");
    config["quantization_config"] = quantization;
    write_file(scratch / "model/config.json", config.dump());
    return [&] { return open_weight_folder(scratch / "model"); };
  };
  EXPECT_THAT(open_with({{"quant_method", "fp8"}, {"weight_block_size", {128, 128}}}),
              refuses("down_proj.weight", "scales"));
  EXPECT_THAT(open_with({{"quant_method", "fp8"}, {"weight_block_size", {0, 20}}}),
              refuses("weight_block_size"));
  EXPECT_THAT(open_with({{"quant_method", "gptq"}}), refuses("gptq"));
}

// A Linear's three products, as the compiler rewrites them, on two samples of 150 tokens.
TEST(Fp8, ProductsAreThoseOfPyTorchOnTheSameOperands) {
  using enum Buffer::Role;
  Graph graph{.summation = {.in_fp8 = true}};
  graph.add_parameter(
      {.name = "blocks.0.weight", .rows = 384, .columns = 256, .parts = {{"", {0, 384}}}});
  StageCode code;
  const Tensor x = code.declare(temporary, 0, DType::bf16, 300, 256);
  const Tensor w = code.declare(weight, 0, DType::bf16, 384, 256);
  const Tensor dy = code.declare(temporary, 0, DType::bf16, 300, 384);
  const std::map<std::string, Tensor> results = {
      {"y", code.declare(temporary, 0, DType::f32, 300, 384)},
      {"dx", code.declare(temporary, 0, DType::f32, 300, 256)},
      {"dw", code.declare(gradient, 0, DType::f32, 384, 256)}};
  code.forward = {{kernel::Matmul{.a = x, .b = w, .transpose_b = true, .out = results.at("y")}},
                  {kernel::Matmul{.a = dy, .b = w, .out = results.at("dx")}},
                  {kernel::Matmul{.a = dy,
                                  .transpose_a = true,
                                  .b = x,
                                  .out = results.at("dw"),
                                  .leaves = graph.summation.token_leaves(150)}}};
  multiply_in_fp8(code, graph, /*keeps_weights=*/true);

  for (const char* name : {"cpu", "reference"}) {
    const std::unique_ptr<Device> device = open_device(name, {.threads = 2});
    const auto memory =
        mapped(code.buffers, [&](const Buffer& buffer) { return device->allocate(buffer.bytes); });
    const auto placed = [&](Tensor tensor) {
      tensor.address += reinterpret_cast<std::uintptr_t>(memory[tensor.buffer].get());
      return tensor;
    };
    for (const auto& [tensor, seed] : {std::pair{x, 1}, {w, 2}, {dy, 3}}) {
      reference::fill(placed(tensor), [seed = seed](Index r, Index c) {
        return std::ldexp((r * 131 + c * c * 17 + r * c + seed * 59) % 509 - 254,
                          -((r / 9 * 5 + c / 20 * 7 + seed) % 23));
      });
    }
    for (Step step : code.forward) {
      for_each_tensor(step, [&](Tensor& tensor, Access) { tensor = placed(tensor); });
      device->prepare(std::get<Kernel>(step.work));
      device->launch(std::get<Kernel>(step.work));
    }
    // Each row against its own largest entry, since rows differ in size by more than fp32's digits.
    for (const auto& [result, stored] : open_safetensors(narrow / "fp8_products.safetensors")) {
      const std::vector<float> expected = values_of(stored);
      for (Index r = 0; r < stored.shape[0]; ++r) {
        const auto row = std::span(expected).subspan(r * stored.shape[1], stored.shape[1]);
        const std::vector<float> ours =
            tabulated(stored.shape[1], [&, &result = result](Index c) -> float {
              return reference::get(placed(results.at(result)), 7 * r, 11 * c);
            });
        const float largest = largest_difference(row, std::vector<float>(row.size()));
        EXPECT_LE(largest_difference(ours, row), 2e-6 * largest)
            << name << ", " << result << ", row " << r;
      }
    }
  }
}

}  // namespace
}  // namespace plait::testing
