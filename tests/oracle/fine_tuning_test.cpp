// Holds adapters and packing to what PEFT and Transformers computed in write_fine_tuning.py.

#include <fmt/ranges.h>
#include <gmock/gmock.h>

#include "data/json.h"
#include "data/weights/safetensors.h"
#include "tests/oracle/checks.h"
#include "tests/support/program.h"

namespace plait::testing {
namespace {

namespace fs = std::filesystem;

struct Job {
  int ranks = 1;
  Command overrides;
};

const Job one_rank;
const Job three_tensor_ranks = {3, {"parallel.tensor={size: 3, grain: 4}"}};
const Job every_axis = {8,
                        {"parallel={data: {zero: 3}, pipeline: {size: 2}, recompute: 0.5}",
                         "parallel.tensor={size: 2, grain: 8, sequence_parallel: true}"}};

class FineTuning : public ::testing::TestWithParam<std::string> {
 protected:
  static std::string plait(Command arguments, const Command& more = {}, const Job& job = {}) {
    arguments.insert(arguments.end(), more.begin(), more.end());
    arguments.insert(arguments.end(), job.overrides.begin(), job.overrides.end());
    const Outcome outcome = run_plait(arguments, job.ranks);
    EXPECT_EQ(outcome.status, 0) << outcome.err;
    return outcome.out;
  }

  fs::path train(const Command& overrides, const Job& job = {}) {
    const fs::path run = scratch / fmt::format("run-{}", ++runs);
    plait(training_arguments(model, run), overrides, job);
    return run;
  }

  const fs::path model = source_path("tests/oracle/models") / GetParam();
  ScratchFolder scratch;
  int runs = 0;
};

class Adapter : public FineTuning {
 protected:
  void expect_logits(const Command& source, const std::string& state) const {
    const std::vector<int> prompt = read_json(adapter / "expected.json")["prompt"];
    const fs::path file = scratch / "logits.safetensors";
    plait({"generate", "train={device: cpu, threads: 1}", "--max-new-tokens=0",
           "--logits=" + file.string(), fmt::format("--prompt-ids={}", fmt::join(prompt, ","))},
          source);
    EXPECT_LT(largest_difference(logits_in(file), expected_logits(adapter, state)),
              logit_tolerance);
  }

  const fs::path adapter = source_path("tests/oracle/adapters") / GetParam();
  const Command from_adapter = {"model.adapter=" + adapter.string(), "train.steps=12"};
};

TEST_P(Adapter, GivesPeftsLogits) {
  expect_logits({"model.pretrained=" + model.string(), from_adapter[0]}, "loaded");
}

TEST_P(Adapter, TrainsAsInPeftAndExportsBothWays) {
  const fs::path run = train(from_adapter);
  expect_curve(run, adapter);
  expect_logits({"model.pretrained=" + run.string()}, "trained");

  plait({"export", run, scratch / "merged"});
  expect_logits({"model.pretrained=" + (scratch / "merged").string()}, "trained");

  plait({"export", run, scratch / "peft", "--adapter"});
  expect_logits({"model.pretrained=" + (scratch / "peft").string()}, "trained");
  const StoredTensors ours = open_safetensors(scratch / "peft/adapter_model.safetensors");
  const StoredTensors theirs = open_safetensors(adapter / "trained.safetensors");
  EXPECT_EQ(ours.size(), theirs.size());
  for (const auto& [name, tensor] : theirs) {
    ASSERT_TRUE(ours.contains(name)) << name;
    EXPECT_EQ(ours.at(name).shape, tensor.shape) << name;
    EXPECT_LT(largest_difference(values_of(ours.at(name)), values_of(tensor)), 1e-5) << name;
  }
}

TEST_P(Adapter, TrainsAsInPeftOnOtherLayouts) {
  const bool has_two_heads = read_json(model / "config.json").value("num_attention_heads", 0) == 2;
  const Job two_tensor_ranks = {2, {"parallel.tensor={size: 2, grain: 4}"}};
  for (const Job& job : {has_two_heads ? two_tensor_ranks : three_tensor_ranks, every_axis})
    expect_curve(train(from_adapter, job), adapter);
}

INSTANTIATE_TEST_SUITE_P(Models, Adapter,
                         ::testing::Values("llama_grouped_biased", "gpt2", "phi3_three_heads",
                                           "qwen3", "gpt_bigcode_multi_head", "codegen", "mixtral",
                                           "qwen3_moe", "qwen3_5_moe", "deepseek_v3", "gpt_oss",
                                           "gemma4_moe"),
                         [](const auto& model) { return model.param; });

class ExpertAdapter : public Adapter {};

TEST_P(ExpertAdapter, TrainsAsInPeftOnExpertRanksInBothModes) {
  for (const std::string exact : {"false", "true"}) {
    const Job job = {
        4,
        {"parallel={tensor: {size: 2, grain: 8}, expert: {size: 2, dispatch: all_to_all}}",
         "train.exact=" + exact}};
    expect_curve(train(from_adapter, job), adapter);
  }
}

TEST_P(ExpertAdapter, IsMadeOnlyIfTheExpertsAreNamedAndTakesNoDropout) {
  const auto trained_with = [&](const std::string& targets) {
    const std::string plan = plait({"plan", "model.pretrained=" + model.string(), "lora.rank=1",
                                    "--json", "lora.targets=" + targets});
    return parse_json(plan, "the plan")["trained_parameters"].get<int>();
  };
  // Mixtral has 5 experts of 27 features in both blocks, and Qwen3-MoE 7 of 19 in one.
  const int of_experts =
      GetParam() == "mixtral" ? 2 * 5 * (20 + 54 + 27 + 20) : 7 * (20 + 38 + 19 + 20);
  EXPECT_EQ(trained_with("experts"), of_experts);
  EXPECT_EQ(trained_with("[all-linear, blocks.*.mlp.experts]"),
            trained_with("blocks.*") + of_experts);

  Command arguments = training_arguments(model, scratch / "run");
  arguments.push_back("lora={rank: 1, targets: experts, dropout: 0.1}");
  const Outcome outcome = run_plait(arguments);
  EXPECT_EQ(outcome.status, 2);
  EXPECT_THAT(outcome.err, ::testing::HasSubstr("lora.dropout"));
}

INSTANTIATE_TEST_SUITE_P(Models, ExpertAdapter, ::testing::Values("mixtral", "qwen3_moe"),
                         [](const auto& model) { return model.param; });

class Packed : public FineTuning {
 protected:
  const fs::path folder = source_path("tests/oracle/packing");
  const std::string pairs = (folder / "pairs.jsonl").string();
  const Command records = {"data.packing=records", "data.tokenizer=bytes", "data.end_of_text=0"};
};

TEST_P(Packed, DocumentsTrainAsIfEachWereAlone) {
  const Command documents = {"data.train=" + (folder / "documents.bin").string(),
                             "data.packing=documents", "data.end_of_text=0", "train.steps=12"};
  for (const Job& job :
       {one_rank, Job{1, {"attention={flash: false, causal_mask: false}"}}, every_axis}) {
    expect_curve(train(documents, job), folder / GetParam() / "documents");
  }
}

TEST_P(Packed, ValidationIsTheLossOfEachRecordAloneAtAnyLengthAndLayout) {
  const double expected =
      read_json(folder / GetParam() / "records/expected.json")["steps"][0]["loss"];
  for (const auto& [length, job] :
       {std::pair{17, one_rank}, {24, one_rank}, {20, three_tensor_ranks}, {23, every_axis}}) {
    const std::string result =
        plait({"eval", "model.pretrained=" + model.string(), "data.validation=" + pairs, "--json",
               "train={device: cpu, threads: 1}", fmt::format("data.seq_len={}", length)},
              records, job);
    EXPECT_NEAR(parse_json(result, "the output")["loss"], expected, 2e-6) << length;
  }
}

// With a whole epoch in each step, the curve does not depend on which records share a sample.
TEST_P(Packed, RecordsTrainAsIfEachWereAlone) {
  Command overrides = records;
  overrides.insert(overrides.end(), {"data.train=" + pairs, "data.seq_len=21", "train.epochs=3"});
  const Json preview = parse_json(plait({"preview", "--json"}, overrides), "the output");
  overrides.push_back(fmt::format("train.global_batch={}", preview["train"]["samples"].get<int>()));
  for (const Job& job : {one_rank, three_tensor_ranks}) {
    expect_curve(train(overrides, job), folder / GetParam() / "records");
  }
}

INSTANTIATE_TEST_SUITE_P(Models, Packed,
                         ::testing::Values("llama_grouped_biased", "gpt2", "gpt_neo",
                                           "qwen3_5_moe"),
                         [](const auto& model) { return model.param; });

class PackedIntoLongSamples : public Packed {};

// The delta rule's chunks have 64 tokens, and a record has up to 17.
TEST_P(PackedIntoLongSamples, RecordsTrainAsIfEachWereAloneAcrossChunksAndContextRanks) {
  const Command overrides = joined(records, {"data.train=" + pairs, "data.seq_len=450",
                                             "train.epochs=3", "train.global_batch=1"});
  for (const Job& job :
       {one_rank, Job{3, {"parallel.context.size=3"}},
        Job{4, {"parallel={context: {size: 2}, tensor: {size: 2}}", "train.exact=true"}}}) {
    expect_curve(train(overrides, job), folder / GetParam() / "records");
  }
}

INSTANTIATE_TEST_SUITE_P(Models, PackedIntoLongSamples, ::testing::Values("qwen3_5_moe"),
                         [](const auto& model) { return model.param; });

}  // namespace
}  // namespace plait::testing
