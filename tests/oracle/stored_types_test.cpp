// Weights in 16-bit types, and folders that hold more or less than one model's weights.

#include <cmath>
#include <cstring>
#include <filesystem>
#include <sstream>
#include <string>
#include <vector>

#include <gmock/gmock.h>

#include "core/file.h"
#include "data/json.h"
#include "data/weights/weight_folder.h"
#include "tests/oracle/checks.h"
#include "tests/support/program.h"

namespace plait::testing {
namespace {

namespace fs = std::filesystem;
using ::testing::AllOf;
using ::testing::HasSubstr;

class Folder : public ::testing::Test {
 protected:
  static Outcome plait(Command arguments, const Command& more = {}, int ranks = 1) {
    arguments.insert(arguments.end(), more.begin(), more.end());
    Outcome outcome = run_plait(arguments, ranks);
    EXPECT_EQ(outcome.status, 0) << outcome.err;
    return outcome;
  }

  fs::path converted(const fs::path& source, const std::string& type) const {
    plait({"export", source, scratch / type, "--dtype", type});
    return scratch / type;
  }

  std::vector<float> logits_of(const fs::path& source) const {
    plait({"generate", "model.pretrained=" + source.string(), "train.device=cpu", "--temperature=0",
           "--prompt-ids=5,42,0,24,23,17,33,34,7,9,31,16,40,8,8,27,12,38,21", "--max-new-tokens=3",
           "--ignore-eos", "--logits=" + (scratch / "logits").string()});
    return logits_in(scratch / "logits");
  }

  std::vector<double> losses_of(const std::string& run) const {
    std::vector<double> losses;
    std::istringstream lines(scratch.read(run + "/metrics.jsonl"));
    for (std::string line; std::getline(lines, line);) losses.push_back(Json::parse(line)["loss"]);
    return losses;
  }

  const fs::path gemma = source_path("tests/oracle/models/gemma3");
  ScratchFolder scratch;
};

class NarrowFolder : public Folder, public ::testing::WithParamInterface<std::string> {
 protected:
  const fs::path narrow = converted(gemma, GetParam());
  const fs::path wide = converted(narrow, "fp32");
};

TEST_P(NarrowFolder, HoldsTheNearestValues) {
  const bool is_bf16 = GetParam() == "bf16";
  EXPECT_EQ(read_json(narrow / "config.json")["dtype"], is_bf16 ? "bfloat16" : "float16");
  const StoredTensors original = open_weight_folder(gemma);
  for (const auto& [name, tensor] : open_weight_folder(narrow)) {
    EXPECT_EQ(tensor.type, is_bf16 ? DType::bf16 : DType::f16);
    // Half a unit in the last place of a number below 1.
    EXPECT_LE(largest_difference(values_of(tensor), values_of(original.at(name))),
              is_bf16 ? 0x1p-9 : 0x1p-12);
  }
}

TEST_P(NarrowFolder, GeneratesTheBitsOfItsWideCopy) {
  EXPECT_EQ(logits_of(narrow), logits_of(wide));
}

TEST_P(NarrowFolder, TrainsAsItsWideCopyThroughResumesThatFreezeOtherLayers) {
  for (const auto& [source, run] : {std::pair{narrow, "a"}, {wide, "b"}}) {
    const Command training = training_arguments(source, scratch / run);
    plait(training,
          {"model.freeze=[tokens, blocks.0]", "train.steps=2", "parallel.data.zero=3",
           "parallel.tensor={size: 2, grain: 8}"},
          4);
    plait(training, {"model.freeze=tokens", "train.steps=4"});
    plait(training, {"model.freeze=[tokens, blocks.0]"});
  }
  ASSERT_EQ(losses_of("a").size(), 6);
  EXPECT_THAT(losses_of("a"), ::testing::Pointwise(::testing::DoubleNear(1e-6), losses_of("b")));
  // Only what no job has trained still fits the narrow type.
  const Json index = read_json(scratch / "a/step-000006/checkpoint.json");
  EXPECT_EQ(index["model"]["narrow"], Json({{GetParam(), {"tokens.weight"}}}));
}

TEST_F(Folder, NarrowExpertsGenerateAndAreAdaptedAsTheirWideCopies) {
  const fs::path narrow = converted(source_path("tests/oracle/models/qwen2_moe"), "bf16");
  const fs::path wide = converted(narrow, "fp32");
  EXPECT_EQ(logits_of(narrow), logits_of(wide));
  plait(training_arguments(narrow, scratch / "a"), {"lora.rank=2", "parallel.expert.size=2"}, 2);
  plait(training_arguments(wide, scratch / "b"), {"lora.rank=2"});
  ASSERT_EQ(losses_of("a").size(), 6);
  EXPECT_THAT(losses_of("a"), ::testing::Pointwise(::testing::DoubleNear(2e-6), losses_of("b")));
}

INSTANTIATE_TEST_SUITE_P(Types, NarrowFolder, ::testing::Values("bf16", "fp16"),
                         [](const auto& type) { return type.param; });

TEST_F(Folder, AnExportRefusesAnUnknownTypeAndAValueBeyondFp16) {
  EXPECT_THAT(run_plait({"export", gemma, scratch / "a", "--dtype=int8"}).err,
              HasSubstr("Use fp32"));
  fs::copy(gemma, scratch / "large");
  std::string weights = read_text(gemma / "model.safetensors", 1 << 20);
  const float rounds_to_infinity = 65520;
  std::memcpy(&weights[weights.size() - sizeof(float)], &rounds_to_infinity, sizeof(float));
  write_file(scratch / "large/model.safetensors", weights);
  const Outcome outcome = run_plait({"export", scratch / "large", scratch / "b", "--dtype=fp16"});
  EXPECT_THAT(outcome.err, AllOf(HasSubstr("norm.weight"), HasSubstr("fp16")));
  EXPECT_FALSE(exists(scratch / "b/config.json"));
}

TEST_F(Folder, AMultimodalGemmaGivesItsTextModelAndSaysSo) {
  const fs::path whole = source_path("tests/oracle/gemma3_multimodal");
  const Outcome outcome = plait(training_arguments(whole, scratch / "run"));
  EXPECT_THAT(outcome.err, HasSubstr("multimodal gemma3"));
  EXPECT_THAT(outcome.err, ::testing::Not(HasSubstr("does not use")));
  expect_curve(scratch / "run", whole);
}

TEST_F(Folder, AConfigAloneTrainsFreshWeightsWhenAskedAndResumesWithoutIt) {
  fs::create_directory(scratch / "shape");
  fs::copy(gemma / "config.json", scratch / "shape");
  Command training = training_arguments(scratch / "shape", scratch / "run");
  EXPECT_THAT(run_plait(training).err, HasSubstr("model.architecture"));

  training.insert(training.end(),
                  {"model.pretrained=~", "model.layers=5",
                   "model.architecture=" + (scratch / "shape/config.json").string()});
  plait(training, {"train.steps=2"});
  EXPECT_NEAR(losses_of("run").at(0), std::log(43), 0.1);
  fs::remove_all(scratch / "shape");
  plait(training);
  const Json model = read_json(scratch / "run/step-000006/checkpoint.json")["model"];
  EXPECT_EQ(model["local_layers"], Json({0, 2, 4}));
  EXPECT_EQ(model["rope_scaling"], "linear");
}

}  // namespace
}  // namespace plait::testing
