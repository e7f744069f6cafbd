#include <gmock/gmock.h>

#include "core/error.h"
#include "data/json.h"
#include "launcher/run/metrics.h"
#include "tests/support/program.h"

namespace plait::testing {
namespace {

using ::testing::AllOf;
using ::testing::ContainsRegex;
using ::testing::HasSubstr;
using ::testing::Not;

const std::string gpt3 = source_path("configs/gpt3-175b.yaml");
const std::string small = source_path("configs/gpt-3d.yaml");

Json json_of(Command command, int ranks = 1) {
  command.emplace_back("--json");
  const Outcome outcome = run_plait(command, ranks);
  EXPECT_EQ(outcome.status, 0) << outcome.err;
  return parse_json(outcome.out, "standard output");
}

TEST(Plan, CountsGpt3AndProvesItsPipelineFreeOfDeadlock) {
  const Json plan = json_of({"plan", gpt3, "--ranks", "1024", "--machine", "a100"});
  EXPECT_EQ(plan["parameters"], 174'604'259'328);
  EXPECT_EQ(plan["layout"]["data"], 16);
  EXPECT_EQ(plan["deadlock_free_micro_batches"], 1536 / 16);
}

TEST(Plan, CountsWhatAGpuKeepsBackAndTheCopyOfABackgroundSave) {
  const Command one_gpu = {"plan", "--machine=h100", "train.micro_batch=1"};
  const Json plan = json_of(one_gpu);
  const Index peak = plan["peak_memory_bytes"];
  const auto fits_in = [&](Index bytes) {
    return json_of(joined(one_gpu, {fmt::format("--memory={}B", bytes)}))["fits"];
  };
  EXPECT_EQ(fits_in(peak + 1'000'000'000), false);
  EXPECT_EQ(fits_in(peak + 2'000'000'000), true);

  // A weight and its two moments, in fp32.
  const Json waiting = json_of(joined(one_gpu, {"checkpoint.background=false"}));
  EXPECT_EQ(plan["host_memory_bytes"].get<Index>() - waiting["host_memory_bytes"].get<Index>(),
            12 * plan["parameters"].get<Index>());
}

// 8,030M weights, of which 6,979M are in the blocks' matrices.
const Command llama_8b = {"plan",
                          source_path("configs/llama-3.1-8b.yaml"),
                          "--ranks=1",
                          "parallel.tensor.size=1",
                          "parallel.pipeline.size=1",
                          "parallel.data.size=1",
                          "data.seq_len=2048",
                          "train.global_batch=2"};

TEST(Plan, SearchOffloadsOnlyWhatFitsInNoOtherWay) {
  const Json found =
      json_of(joined(llama_8b, {"--search", "--machine=h100", "--top=1"}))["layouts"][0];
  EXPECT_THAT(found["overrides"], ::testing::Contains("optimizer.offload=true"));
  EXPECT_NEAR(found["host_memory_bytes"], 2 * 12 * 8.03e9, 1e9);
  EXPECT_EQ(
      json_of(joined(llama_8b, {"--search", "--machine=b200", "--top=1"}))["layouts"][0]["offload"],
      false);

  const Json plan =
      json_of(joined(llama_8b, {"--machine=h100", "optimizer.offload=true", "--host-memory=90GB"}));
  EXPECT_EQ(plan["ranks"][0]["memory_bytes"]["optimizer"], 0);
  EXPECT_NEAR(plan["ranks"][0]["memory_bytes"]["offloaded"], 12 * 8.03e9, 1e8);
  EXPECT_EQ(plan["fits"], false);
}

TEST(Plan, NamesTheMildestChangeThatWouldFit) {
  const auto remedy = [](const Command& more) {
    return json_of(joined(llama_8b, more))["would_fit_with"].get<std::vector<std::string>>();
  };
  using ::testing::ElementsAre;
  EXPECT_THAT(remedy({"--machine=h100", "parallel.recompute=1"}),
              ElementsAre("optimizer.offload=true"));
  EXPECT_THAT(remedy({"--search", "--machine=rtx4090"}), ElementsAre("lora.rank=16"));
  EXPECT_THAT(remedy({"--search", "--machine=rtx4090", "--memory=12GB"}),
              ElementsAre("lora.rank=16", "lora.quantize=nf4"));
  EXPECT_THAT(remedy({"--search", "--machine=rtx4090", "--memory=4GB"}), ElementsAre());
}

TEST(Plan, CountsFourAndAHalfBitsInNf4AndFasterProductsInFp8) {
  const Json tuned = json_of(joined(llama_8b, {"--machine=h100", "lora={rank: 1, quantize: nf4}"}));
  EXPECT_NEAR(tuned["ranks"][0]["memory_bytes"]["weights"], 6.979e9 * 4.5 / 8 + 1.051e9 * 2, 3e7);

  const auto step_s = [](const std::string& precision) {
    return json_of(joined(llama_8b, {"--machine=h100", "--memory=1TB", "data.seq_len=8192",
                                     "train.precision=" + precision}))["estimate"]["step_s"]
        .get<double>();
  };
  EXPECT_THAT(step_s("bf16") / step_s("fp8"),
              AllOf(::testing::Gt(1.1), ::testing::Lt(1130.0 / 680)));
  for (const Command& more : {Command{"--machine=a100"}, {"--machine=h100", "train.exact=true"}}) {
    const Outcome outcome = run_plait(joined(joined(llama_8b, more), {"train.precision=fp8"}));
    EXPECT_EQ(outcome.status, 2);
    EXPECT_THAT(outcome.err, HasSubstr("fp8"));
  }
}

TEST(Plan, SearchSpendsTheLastGigabyteOnlyForOnePercent) {
  const auto layouts_within = [](Index usable_bytes) {
    return json_of(
        {"plan", source_path("configs/gpt2-124m.yaml"), "--ranks=2", "--search", "--machine=h100",
         "parallel={tensor: {size: 1}, pipeline: {size: 1}}",
         fmt::format("--memory={}B", (usable_bytes + 1'674'000'000) / 31 * 32)})["layouts"];
  };
  const auto step_s = [](const Json& layout) { return layout["estimate"]["step_s"].get<double>(); };
  const Json fastest = layouts_within(15'000'000'000)[0];
  const Index peak = fastest["peak_memory_bytes"];

  // Another ZeRO stage saves some tens of megabytes, and is hardly slower.
  const Json chosen = layouts_within(peak + 980'000'000)[0];
  EXPECT_LT(chosen["peak_memory_bytes"], peak);
  EXPECT_LT(step_s(chosen), 1.01 * step_s(fastest));
  // To leave a gigabyte now takes a smaller micro-batch, which costs more.
  EXPECT_EQ(layouts_within(peak + 100'000'000)[0], fastest);
}

TEST(Plan, AnAllToAllSendsWhatEvenRoutingNeedsAndIsChosenWhereItIsFaster) {
  const auto plan_for = [](int ranks, const std::string& dispatch) {
    return json_of({"plan", "--machine=h100", "data.seq_len=4096", "train.micro_batch=1",
                    "model={type: qwen3_moe, layers: 1, hidden: 4096, heads: 32, vocab: 256}",
                    "model={experts: 128, experts_per_token: 8, expert_hidden: 1536}",
                    fmt::format("train.global_batch={}", ranks),
                    fmt::format("parallel.expert={{size: {}, dispatch: {}}}", ranks, dispatch)});
  };
  const auto sent = [&](int ranks, const std::string& dispatch) {
    return plan_for(ranks, dispatch)["ranks"][0]["sent_bytes"]["expert"].get<double>();
  };
  // Five transfers of features, and two of gates. A token chooses one of a rank's two experts with
  // the probability 1 - (120 x 119) / (128 x 127).
  constexpr double row_bytes = 5 * 2 * 4096 + 2 * 4 * 128;
  EXPECT_NEAR(sent(64, "all_to_all") / (63 * 4096 * row_bytes), 1 - 120.0 * 119 / 128 / 127, 1e-5);
  EXPECT_DOUBLE_EQ(sent(64, "gather") / sent(16, "gather"), 63.0 / 15);
  EXPECT_LT(sent(64, "all_to_all") / sent(16, "all_to_all"), 1.4);
  EXPECT_EQ(plan_for(16, "auto")["dispatch"], "gather");
  EXPECT_EQ(plan_for(128, "auto")["dispatch"], "all_to_all");
}

TEST(Plan, OverlapsWhereThatPaysAndFitsAndSendsTheSame) {
  const auto plan_with = [](const Command& more) {
    return json_of(joined({"plan", "model={type: llama, layers: 8, hidden: 2048, heads: 16}",
                           "data.seq_len=4096", "train={global_batch: 64, micro_batch: 1}",
                           "parallel={tensor: {size: 4}, pipeline: {size: 2}}"},
                          more));
  };
  const Json with = plan_with({"--machine=h100"});
  const Json without = plan_with({"--machine=h100", "parallel.overlap=false"});
  EXPECT_EQ(with["overlap"], true);
  EXPECT_LT(with["estimate"]["step_s"], 0.9 * without["estimate"]["step_s"].get<double>());
  for (const int rank : {0, 1}) {
    EXPECT_EQ(with["ranks"][rank]["sent_bytes"], without["ranks"][rank]["sent_bytes"]);
  }
  const Index between =
      (with["peak_memory_bytes"].get<Index>() + without["peak_memory_bytes"].get<Index>()) / 2;
  const Json tight = plan_with(
      {"--machine=h100", fmt::format("--memory={}", (between + 1'673'741'824) * 32 / 31)});
  EXPECT_EQ(tight["overlap"], false);
  EXPECT_EQ(tight["fits"], true);
  EXPECT_EQ(plan_with({"--machine=cpu", "--memory=80GB"})["overlap"], false);
  EXPECT_EQ(plan_with({"--machine=cpu", "--memory=80GB", "--ranks-per-host=2"})["overlap"], true);
}

TEST(Plan, OfASparseModelCountsTheActiveExperts) {
  const std::string config = source_path("configs/mixtral-8x7b.yaml");
  const Json plan = json_of({"plan", config, "--ranks", "128", "--machine", "h100"});
  constexpr Index expert = Index{3} * 4096 * 14336;
  EXPECT_EQ(plan["parameters"], 46'702'792'704);
  EXPECT_EQ(plan["active_parameters"], 46'702'792'704 - 32 * 6 * expert);
  EXPECT_EQ(plan["fits"], true);
  // The embedding and the norms make no product.
  const double multiplied = plan["active_parameters"].get<double>() - (32000 + 65) * 4096;
  const Json& estimate = plan["estimate"];
  EXPECT_NEAR(
      1e12 * estimate["tflops"].get<double>() / estimate["tokens_per_s_per_device"].get<double>(),
      6 * multiplied + 12.0 * 32 * 4096 * 4096, 1e3);

  const Json found =
      json_of({"plan", config, "--ranks", "16", "--machine", "h200", "--search",
               "parallel={data: {zero: 0}, pipeline: {size: 1}, tensor: {size: 2}}"});
  EXPECT_GE(found["layouts"][0]["layout"]["expert"], 4);
}

TEST(Plan, OfALongContextShowsWhatIsExecutedBesideTheUsualCount) {
  const std::string config = source_path("configs/llama-3.1-8b-128k.yaml");
  const Json plan = json_of({"plan", config, "--ranks", "256", "--machine", "h200"});
  EXPECT_EQ(plan["fits"], true);
  const Json& estimate = plan["estimate"];
  // Flash attention makes seven products over half of the scores, where the count has six over all.
  constexpr double of_weights = 6 * 7.505e9, of_one_product = 2.0 * 32 * 131072 * 4096;
  const double tflops = estimate["tflops"], step_s = estimate["step_s"];
  EXPECT_NEAR(estimate["executed_tflops"].get<double>() / tflops,
              (of_weights + 3.5 * of_one_product) / (of_weights + 6 * of_one_product), 1e-3);
  EXPECT_DOUBLE_EQ(estimate["mfu"], tflops / 989);
  EXPECT_DOUBLE_EQ(estimate["run_s"], 5000 * step_s);
  // In each block a token exchanges 2 + 1 + 1 heads and then 2 with three others, in both passes.
  EXPECT_DOUBLE_EQ(plan["ranks"][0]["sent_bytes"]["context"],
                   2.0 * 32768 * 32 * 3 * (4 + 2) * 2 * 128 * 2);

  const Json found = json_of({"plan", config, "--ranks", "256", "--machine", "h100", "--search"});
  EXPECT_GT(found["layouts"][0]["layout"]["context"], 1);
}

TEST(Plan, CountsTheExactModesWiderGradients) {
  const auto first_rank = [](const char* mode) {
    return json_of({"plan", small, "--ranks", "8", "--machine", "cpu", "parallel.tensor.grain=128",
                    mode})["ranks"][0];
  };
  const Json ordinary = first_rank("train.exact=false"), exact = first_rank("train.exact=true");
  EXPECT_EQ(exact["memory_bytes"]["gradients"],
            2 * ordinary["memory_bytes"]["gradients"].get<Index>());
  for (const char* axis : {"data", "tensor"}) {
    EXPECT_GT(exact["sent_bytes"][axis], 1.4 * ordinary["sent_bytes"][axis].get<double>()) << axis;
  }
}

TEST(Plan, AnH100PaysMoreForFinerLeaves) {
  const auto seconds = [](const char* exact, const char* leaves) {
    return json_of({"plan", source_path("configs/qwen3-0.6b.yaml"), "--ranks", "1", "--machine",
                    "h100", exact, leaves})["estimate"]["step_s"]
        .get<double>();
  };
  const double coarse = seconds("train.exact=true", "train.fine_leaves=false");
  EXPECT_GT(coarse, 1.1 * seconds("train.exact=false", "train.fine_leaves=false"));
  EXPECT_GT(seconds("train.exact=true", "train.fine_leaves=true"), 1.05 * coarse);
}

TEST(Plan, TakesEveryConfigAndNeverRefusesForSize) {
  for (const auto& entry : std::filesystem::directory_iterator(source_path("configs"))) {
    const Json plan = json_of({"plan", entry.path(), "--memory", "1MB"});
    EXPECT_GT(plan["peak_memory_bytes"], 1'000'000) << entry.path();
    EXPECT_EQ(plan["fits"], false);
  }
}

TEST(Plan, TakesNoBitsForBytes) {
  const Outcome outcome = run_plait({"plan", small, "--ranks", "8", "--network-speed", "400Gb/s"});
  EXPECT_EQ(outcome.status, 2);
  EXPECT_THAT(outcome.err, HasSubstr("in bits"));
}

TEST(Plan, RefusesASizeThatWouldOverflowInsteadOfCallingItSmall) {
  const auto refusal = [](Command keys) {
    keys.insert(keys.begin(), {"plan", small, "--machine", "cpu", "parallel.pipeline.size=1",
                               "parallel.tensor.size=1"});
    const Outcome outcome = run_plait(keys);
    EXPECT_EQ(outcome.status, 2);
    return outcome.err;
  };
  EXPECT_THAT(refusal({"model.layers=4096", "model.hidden=4194304"}),
              HasSubstr("10^16 parameters"));
  EXPECT_THAT(
      refusal({"data.seq_len=1048576", "train.global_batch=4096", "train.micro_batch=4096"}),
      HasSubstr("4,294,967,296 tokens"));
  // One block's scores, and then those of all blocks together.
  for (const char* sequence : {"data.seq_len=16777216", "data.seq_len=2097152"}) {
    EXPECT_THAT(refusal({sequence, "model.layers=64", "model.hidden=4096", "model.heads=4096",
                         "train.micro_batch=1", "attention={flash: false, recompute: false}"}),
                HasSubstr("more than 1.15 EB"));
  }
}

TEST(Plan, StateAndTrafficFollowZerosArithmetic) {
  constexpr double parameters = 124'439'808;
  // On 4 ranks and with 2 micro-batches. A gather or a scatter sends 3 bytes a parameter.
  constexpr double held[] = {16, 10, 7, 4};
  constexpr double sent[] = {2 * 3, 2 * 3, 3 * 3, 6 * 3};
  for (int stage = 0; stage <= 3; ++stage) {
    const Json plan =
        json_of({"plan", source_path("configs/gpt2-124m.yaml"), "--ranks", "4", "--machine", "cpu",
                 "model.tie_embeddings=false", "train.global_batch=8", "train.micro_batch=1",
                 fmt::format("parallel.data.zero={}", stage)});
    const double untied = parameters + 50257 * 768;
    ASSERT_EQ(plan["parameters"], untied);
    const Json& rank = plan["ranks"][0];
    double state = 0;
    for (const char* kind : {"weights", "gradients", "optimizer"}) {
      state += rank["memory_bytes"][kind].get<double>();
    }
    EXPECT_NEAR(state / untied, held[stage], 0.01) << "stage " << stage;
    // Stage 3 need not gather the embeddings for their backward pass, nor the head twice.
    const double spared = stage == 3 ? 2 * 3 * (2 * 50257 + 1024) * 768 / untied : 0;
    EXPECT_NEAR(rank["sent_bytes"]["data"].get<double>() / untied, sent[stage] - spared, 0.05)
        << "stage " << stage;
  }
}

TEST(Plan, ShowsTheGraphTheShardsAndThePipeline) {
  const Outcome outcome = run_plait({"plan", small, "--ranks", "8", "--graph", "--shards", "3"});
  EXPECT_THAT(outcome.out,
              AllOf(ContainsRegex("blocks.0.mlp.down +%[0-9]+ = .all-reduce, backward nothing"),
                    ContainsRegex("blocks.0.mlp.up.weight +256:512 +0:128"),
                    ContainsRegex("\n  1  \\.+F+B+f+b+"), HasSubstr("Estimate, not measured")));
}

TEST(Plan, PrintsTheProgramOfTheRankThatIsAskedFor) {
  const auto program = [](const std::string& rank) {
    return run_plait(
        {"plan", "train.device=cpu", "parallel.pipeline.size=2", "--program", "--of-rank", rank});
  };
  EXPECT_THAT(program("0").out,
              AllOf(HasSubstr("forward of stage 0"), Not(ContainsRegex("[0-9]  loss "))));
  EXPECT_THAT(program("1").out,
              AllOf(HasSubstr("forward of stage 1"), ContainsRegex("[0-9]  loss ")));
  EXPECT_EQ(program("2").status, 2);
}

TEST(Plan, CountsOnlyTheAdaptersAsTrained) {
  const Json plan =
      json_of({"plan", "train.device=cpu", "model={type: llama, layers: 3, hidden: 32}",
               "lora={rank: 2, targets: [q_proj]}"});
  EXPECT_EQ(plan["trained_parameters"], 3 * 2 * (32 + 32));
}

// In units of 2 hidden² FLOPs a token, an attention costs 5, an MLP 8 and the head 4. So the best
// stages have 5 + 8 + 5 and 8 + 5 + 8 + 4, where whole blocks would give 26 and 17.
TEST(Plan, CutsInsideABlockWhereThatBalancesAndSendsOneValueAcross) {
  const ScratchFolder folder;
  const std::string config =
      folder.write("run.yaml",
                   "model: {layers: 3, hidden: 64, heads: 4, vocab: 256, tie_embeddings: false}\n"
                   "train: {global_batch: 4, micro_batch: 1}\n"
                   "parallel.pipeline.size: 2\ndata.seq_len: 32\n");
  const Command plan = {"plan", config, "--ranks", "2", "--machine", "cpu"};
  EXPECT_THAT(
      run_plait(plan).out,
      HasSubstr("  0  tokens, positions, blocks.0, blocks.1.attention_norm, blocks.1.attention\n"
                "  1  blocks.1.mlp_norm, blocks.1.mlp, blocks.2, norm, head\n"));
  EXPECT_EQ(json_of(plan)["ranks"][0]["sent_bytes"]["pipeline"], 4 * 32 * 64 * sizeof(float));
}

// Table 1 of Narayanan et al., 2021: textbook attention, with every block recomputed.
TEST(Plan, EstimatesThePublishedMegatronRunsWithinAQuarter) {
  struct Run {
    int layers, hidden, heads, tensor, pipeline, chunks, gpus, batch, micro_batch;
    double tflops;
  };
  for (const Run& run :
       {Run{24, 2304, 24, 1, 1, 1, 32, 512, 16, 137}, Run{48, 8192, 64, 8, 2, 1, 512, 1536, 4, 138},
        Run{80, 12288, 96, 8, 8, 2, 1536, 2304, 2, 148}}) {
    const ScratchFolder folder;
    const std::string config = fmt::format(
        "model: {{layers: {}, hidden: {}, heads: {}, vocab: 51200, dropout: 0.1}}\n"
        "parallel: {{tensor.size: {}, pipeline: {{size: {}, chunks: {}, order: interleaved}}}}\n"
        "train: {{global_batch: {}, micro_batch: {}}}\n"
        "attention: {{flash: false, recompute: false}}\n"
        "parallel.recompute: 1\ndata.seq_len: 2048\n",
        run.layers, run.hidden, run.heads, run.tensor, run.pipeline, run.chunks, run.batch,
        run.micro_batch);
    const Json plan = json_of({"plan", folder.write("run.yaml", config), "--machine", "a100",
                               "--ranks", std::to_string(run.gpus)});
    const double hidden = run.hidden;
    const double flops = 96.0 * run.batch * 2048 * run.layers * hidden * hidden *
                         (1 + 2048 / (6 * hidden) + 51200 / (16 * run.layers * hidden));
    const double tflops = flops / plan["estimate"]["step_s"].get<double>() / run.gpus / 1e12;
    EXPECT_NEAR(tflops / run.tflops, 1, 0.25) << "hidden " << run.hidden;
  }
}

TEST(Plan, StatedSpeedsChangeTheEstimate) {
  const auto seconds = [](Command flags) {
    flags.insert(flags.begin(), {"plan", source_path("configs/gpt-neo-1.3b-seq2048.yaml"),
                                 "--machine", "a100", "--ranks", "16"});
    return json_of(flags)["estimate"]["step_s"].get<double>();
  };
  const double usual = seconds({});
  for (const Command& slower : std::vector<Command>{{"--tflops", "100"},
                                                    {"--memory-speed", "500GB/s"},
                                                    {"--link-speed", "10GB/s"},
                                                    {"--network-speed", "1GB/s"},
                                                    {"--ranks-per-host", "1"},
                                                    {"--efficiency", "0.5"}}) {
    EXPECT_GT(seconds(slower), 1.05 * usual) << slower[0];
  }
}

TEST(Search, ListsWhatFitsFastestFirstWithOverridesThatReproduceIt) {
  const Command plan = {"plan",      source_path("configs/gpt2-124m.yaml"),
                        "--ranks",   "4",
                        "--machine", "a100",
                        "--memory",  "2.96GB"};  // Of which 1.2 GB can be used.
  Command search = plan;
  search.insert(search.end(), {"--search", "--top", "4"});
  const Json layouts = json_of(search)["layouts"];
  ASSERT_EQ(layouts.size(), 4);
  double previous = 0;
  for (const Json& layout : layouts) {
    EXPECT_LE(layout["peak_memory_bytes"], 1.2e9);
    EXPECT_GE(layout["estimate"]["step_s"], previous);
    previous = layout["estimate"]["step_s"];
    Command again = plan;
    again.insert(again.end(), layout["overrides"].begin(), layout["overrides"].end());
    EXPECT_EQ(json_of(again)["peak_memory_bytes"], layout["peak_memory_bytes"]);
  }
}

// With just the memory that a layout's plan needs, no guess may rule it out.
TEST(Search, FindsWhatPlanSaysFits) {
  const ScratchFolder folder;
  const std::string config = folder.write(
      "llama.yaml",
      "model: {type: llama, layers: 32, hidden: 4096, heads: 32, kv_heads: 8, mlp_hidden: 14336,\n"
      "        vocab: 128256, tie_embeddings: false}\n"
      "data.seq_len: 131072\ntrain.global_batch: 64\n");
  Command plan = {"plan",
                  config,
                  "--ranks",
                  "64",
                  "--machine",
                  "h100",
                  "parallel.tensor.size=8",
                  "parallel.pipeline.size=1",
                  "parallel.context.size=1",
                  "parallel.tensor.sequence_parallel=true",
                  "parallel.data.zero=3",
                  "parallel.recompute=0"};
  const Index peak = json_of(plan)["peak_memory_bytes"];
  const Index with_kept_back = (peak + 1'674'000'000) / 31 * 32;
  plan.insert(plan.end(), {"--search", "--memory", fmt::format("{}B", with_kept_back)});
  const Json layouts = json_of(plan)["layouts"];
  ASSERT_EQ(layouts.size(), 1);
  EXPECT_EQ(layouts[0]["peak_memory_bytes"], peak);
}

// Many candidates seem faster than this one, and do not fit.
TEST(Search, FindsAPipelineBehindWhatDoesNotFit) {
  const Command plan = {"plan", source_path("configs/llama-3.1-70b.yaml"), "--ranks=32",
                        "--machine=h100"};
  const Json by_hand = json_of(joined(
      plan, {"parallel.pipeline={size: 4, order: interleaved, chunks: 4}",
             "parallel.tensor={size: 8, sequence_parallel: true}",
             "parallel.data={size: 1, zero: 0}", "parallel.recompute=0", "train.micro_batch=1"}));
  ASSERT_EQ(by_hand["fits"], true);
  EXPECT_LE(json_of(joined(plan, {"--search"}))["layouts"][0]["estimate"]["step_s"],
            by_hand["estimate"]["step_s"]);
}

TEST(Search, RefusesASizeWithoutAUnitAndRanksThatNoLayoutUses) {
  const Outcome bare = run_plait({"plan", small, "--ranks", "8", "--search", "--memory", "80"});
  EXPECT_EQ(bare.status, 2);
  EXPECT_THAT(bare.err, HasSubstr("such as 80GB"));
  const Outcome prime = run_plait({"plan", small, "--ranks", "17", "--search"});
  EXPECT_EQ(prime.status, 2);
  EXPECT_THAT(prime.err, HasSubstr("17 ranks"));
}

TEST(Tune, NeedsNoFileAndKeepsWeightedSourcesAsParityThenReadsThem) {
  const ScratchFolder folder;
  const std::string tuned = folder / "tuned.yaml";
  const Command keys = {"model={layers: 1, hidden: 16}", "data.seq_len=8",
                        "train={steps: 2, device: cpu}",
                        fmt::format("data.train=[{{path: {}, weight: 3}}, {}]", small, gpt3)};
  json_of(joined({"tune", "--out", tuned, "--top", "1", "--seconds", "0.01"}, keys));
  ASSERT_EQ(run_plait({"train", tuned, "output=" + (folder / "run").string()}).status, 0);
  EXPECT_EQ(json_of(joined({"parity", "--against", folder / "run"}, keys))["match"], true);
}

TEST(Tune, TimesEveryCandidateIfAsked) {
  const ScratchFolder folder;
  const Json result =
      json_of({"tune", "model={layers: 1, hidden: 16}", "data.seq_len=8", "train.device=cpu",
               "--out", folder / "tuned.yaml", "--top", "1", "--all", "--seconds", "0.01"});
  EXPECT_GT(result["layouts"].size(), 1);
}

TEST(Tune, WritesAConfigThatLearnsTheSameAndOverwritesNothing) {
  const ScratchFolder folder;
  const std::string config = folder.write(
      "tiny.yaml", "model: {layers: 2, hidden: 32}\ndata.seq_len: 16\ntrain.steps: 3\n");
  const std::string tuned = folder / "tuned.yaml";
  const Command tune = {"tune", config, "--out", tuned, "--seconds", "0.01"};
  const Json result = json_of(tune, 2);
  EXPECT_GE(result["candidates"], 20);
  ASSERT_EQ(result["layouts"].size(), 5);
  for (const Json& layout : result["layouts"]) {
    EXPECT_GE(layout["measured_step_s"], result["layouts"][0]["measured_step_s"]);
  }
  EXPECT_EQ(run_plait(tune, 2).status, 2);

  ASSERT_EQ(run_plait({"train", tuned, "output=" + (folder / "tuned").string()}, 2).status, 0);
  ASSERT_EQ(run_plait({"train", config, "output=" + (folder / "plain").string()}).status, 0);
  EXPECT_NEAR(read_metrics(folder / "tuned").at(2).loss, read_metrics(folder / "plain").at(2).loss,
              2e-5);
}

}  // namespace
}  // namespace plait::testing
