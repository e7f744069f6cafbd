// A LoRA run's checkpoints, which hold the adapters alone.

#include <gmock/gmock.h>

#include "data/json.h"
#include "tests/checkpoint/tiny_run.h"

namespace plait::testing {
namespace {

namespace fs = std::filesystem;
using ::testing::Contains;
using ::testing::Each;
using ::testing::HasSubstr;
using ::testing::Key;
using ::testing::StartsWith;

class Lora : public ::testing::Test {
 protected:
  Lora() { export_base(base, 1); }

  static void export_base(const fs::path& folder, Index steps) {
    const TinyRun full;
    full.train(steps, {1, {"model.type=llama", "model.kv_heads=1"}});
    ASSERT_EQ(run_plait({"export", full.folder(), folder, "--dtype=bf16"}).status, 0);
  }

  Command adapted(const Command& more = {}) const {
    return joined({"model.pretrained=" + base.string(), "data.tokenizer=bytes",
                   "lora={rank: 2, dropout: 0.2}"},
                  more);
  }

  Outcome evaluate(const Command& model) const {
    return run_plait(
        joined({"eval", "--json", "train.device=cpu", "data={seq_len: 8, tokenizer: bytes}",
                "data.validation=" + (run.scratch() / "corpus.txt").string()},
               model));
  }
  double loss_of(const Command& model) const {
    const Outcome outcome = evaluate(model);
    EXPECT_EQ(outcome.status, 0) << outcome.err;
    return parse_json(outcome.out, "the output")["loss"];
  }

  TinyRun run;
  const fs::path base = run.scratch() / "base";
  const std::string tuned = "model.pretrained=" + run.folder().string();
};

TEST_F(Lora, StoresOnlyAdaptersAndResumesOnAnotherLayout) {
  const TinyRun straight;
  // Three blocks of rank 2: q and out are 18 x 18, k and v 6 x 18, and the MLP's three 72 x 18.
  EXPECT_THAT(straight.train(6, {1, adapted()}).out, HasSubstr("2,340 trained"));
  run.train(3, layout(2, 1, 2, adapted({"parallel.data.zero=3"})));
  EXPECT_THAT(read_state(run.checkpoint(3)), Each(Key(HasSubstr(".lora."))));
  run.train(6, layout(1, 2, 3, adapted()));
  expect_curve(run.metrics(), straight.metrics(), 6, 1e-5);
}

TEST_F(Lora, FreshAdaptersChangeNothingAndStartUniform) {
  EXPECT_EQ(loss_of(adapted()), loss_of({"model.pretrained=" + base.string()}));
  run.train(1, {1, adapted({"lora.rank=64", "optimizer.lr=0"})});
  const std::vector<float> a = read_state(run.checkpoint(1)).at("blocks.0.mlp.down.lora.a");
  const double bound = 1 / std::sqrt(72);
  EXPECT_NEAR(std::ranges::max(a), bound, bound / 100);
  EXPECT_NEAR(std::ranges::min(a), -bound, bound / 100);
  EXPECT_NEAR(std::ranges::count_if(a, [&](float x) { return std::abs(x) < bound / 2; }),
              a.size() / 2.0, a.size() / 25.0);
}

TEST_F(Lora, ResumesFromItsOwnConfigAlsoOnFreshWeightsAndInBf16) {
  const Command fresh = {"lora={rank: 2, targets: [c_attn, 'blocks.1.mlp']}",
                         "train.precision=bf16"};
  const TinyRun straight;
  straight.train(4, {1, fresh});
  run.train(2, {1, fresh});
  ASSERT_EQ(run_plait({"train", run.folder() / "config.yaml", "train.steps=4"}).status, 0);
  expect_curve(run.metrics(), straight.metrics(), 4, 0);
  ASSERT_EQ(run_plait({"export", run.folder(), run.scratch() / "merged"}).status, 0);
  EXPECT_NEAR(loss_of({"model.pretrained=" + (run.scratch() / "merged").string()}),
              loss_of({tuned}), 1e-6);
  expect_error(
      run.attempt(6, {1, joined(fresh, {"train.seed=5", "checkpoint.allow_changed_data=true"})}), 2,
      {"other weights", "train.seed 0"});
}

TEST_F(Lora, KnowsItsBaseWhereverThatMoves) {
  run.train(2, {1, adapted()});
  const double loss = loss_of({tuned});
  const std::string moved = "model.pretrained=" + (run.scratch() / "moved").string();
  fs::rename(base, run.scratch() / "moved");
  expect_error(evaluate({tuned}), 2, {"only adapters", "model.adapter="});
  EXPECT_EQ(loss_of({moved, "model.adapter=" + run.folder().string()}), loss);
  EXPECT_EQ(run_plait({"export", run.folder(), run.scratch() / "merged", moved}).status, 0);

  export_base(base, 2);
  expect_error(evaluate({tuned}), 2, {"other weights"});
  expect_error(run_plait({"export", run.folder(), run.scratch() / "wrong"}), 2, {"other weights"});
  expect_error(run.attempt(3, {1, adapted()}), 2, {"other weights"});
  run.train(3, {1, adapted({moved})});
}

TEST_F(Lora, KeepsABaseThatItsOwnRunPrunes) {
  const TinyRun other;
  other.train(1);
  const Job on_other = {1, {"model.pretrained=" + other.folder().string(), "lora.rank=2"}};
  run.train(2, on_other);
  const double loss = loss_of({tuned});
  other.train(3, {1, {"checkpoint.keep=1"}});
  ASSERT_FALSE(exists(other.checkpoint(1)));
  EXPECT_EQ(loss_of({tuned}), loss);

  // Its adapters come with a base that Transformers can load.
  const fs::path peft = run.scratch() / "peft";
  ASSERT_EQ(run_plait({"export", run.folder(), peft, "--adapter"}).status, 0);
  EXPECT_EQ(read_json(peft / "adapter_config.json")["base_model_name_or_path"],
            (peft / "base").string());
  EXPECT_EQ(loss_of({"model.pretrained=" + peft.string()}), loss);
  run.train(3, on_other);
}

TEST_F(Lora, AlsoTrainsWholeModulesInFullPrecision) {
  const Command whole = adapted({"lora.also_train=[lm_head, 'blocks.*.mlp_norm', o_proj]"});
  const TinyRun straight;
  straight.train(4, {1, whole});
  run.train(2, layout(2, 1, 2, joined(whole, {"parallel.data.zero=3"})));
  run.train(4, layout(1, 2, 1, whole));
  expect_curve(run.metrics(), straight.metrics(), 4, 1e-5);
  const State state = read_state(run.checkpoint(4));
  for (const char* name : {"head", "blocks.2.mlp_norm", "blocks.0.attention.out"}) {
    EXPECT_THAT(state.at(fmt::format("{}.weight:first_moment", name)), Contains(::testing::Ne(0)));
  }
  EXPECT_FALSE(state.contains("tokens.weight") || state.contains("blocks.0.attention.out.lora.a"));

  const double loss = loss_of({tuned});
  for (const Command& flags : {Command{}, Command{"--adapter"}}) {
    const fs::path out = run.scratch() / std::to_string(flags.size());
    ASSERT_EQ(run_plait(joined({"export", run.folder(), out}, flags)).status, 0);
    EXPECT_NEAR(loss_of({"model.pretrained=" + out.string()}), loss, 1e-6);
  }

  expect_error(run.attempt(5, {1, adapted({"lora.also_train=tokens"})}), 2, {"lora.also_train"});
  const TinyRun other;
  expect_error(other.attempt(1, {1, adapted({"lora.also_train=nothing"})}), 2, {"'nothing'"});
  expect_error(other.attempt(1, {1, adapted({"lora.also_train=q_proj"})}), 2, {"k_proj"});
}

TEST_F(Lora, RefusesAResumeThatWouldChangeTheAdapters) {
  run.train(1, {1, adapted()});
  expect_error(run.attempt(2, {1, adapted({"lora.rank=3"})}), 2, {"lora.rank", "rank 2"});
  expect_error(run.attempt(2, {1, adapted({"lora.alpha=1"})}), 2, {"lora.alpha", "alpha 4"});
  expect_error(run.attempt(2, {1, adapted({"lora.targets=q_proj"})}), 2, {"lora.targets"});
}

TEST_F(Lora, TargetsAreNamesOrPatternsAndFrozenModulesKeepTheirAdapters) {
  run.train(2,
            {1, adapted({"lora.targets=[v_proj, 'blocks.2.mlp.down']", "model.freeze=blocks.0"})});
  const State state = read_state(run.checkpoint(2));
  EXPECT_THAT(
      state,
      Each(Key(::testing::AnyOf(HasSubstr("qkv.lora.v."), StartsWith("blocks.2.mlp.down.lora.")))));
  EXPECT_THAT(state.at("blocks.0.attention.qkv.lora.v.b"), Each(0));
  EXPECT_THAT(state.at("blocks.1.attention.qkv.lora.v.b"), Contains(::testing::Ne(0)));

  const TinyRun other;
  expect_error(other.attempt(1, {1, adapted({"lora.targets=[c_attn]"})}), 2,
               {"'c_attn'", "q_proj"});
  expect_error(other.attempt(1, {1, {"lora.alpha=4"}}), 2, {"lora.alpha", "lora.rank is 0"});
}

TEST_F(Lora, RefusesEachOptionOfPeftThatItLacksByName) {
  run.train(1, {1, adapted()});
  const fs::path folder = run.scratch() / "peft";
  ASSERT_EQ(run_plait({"export", run.folder(), folder, "--adapter"}).status, 0);
  const Json config = read_json(folder / "adapter_config.json");
  const auto with = [&](const std::string& key, const Json& value) {
    Json edited = config;
    edited[key] = value;
    run.scratch().write("peft/adapter_config.json", edited.dump());
    return evaluate({"model.adapter=" + folder.string()});
  };
  const Json options =
      Json::parse(R"({"use_dora": true, "bias": "all", "rank_pattern": {"q_proj": 4},
      "layer_replication": [[0, 1]], "init_lora_weights": "pissa", "peft_type": "IA3", "a_later_option": 0.5})");
  for (const auto& [key, value] : options.items()) expect_error(with(key, value), 2, {key});
  expect_error(with("r", 3), 2, {"lora_A.weight", "[3, 18]"});
  EXPECT_EQ(with("a_later_option", nullptr).status, 0);
}

}  // namespace
}  // namespace plait::testing
