#include <cmath>
#include <numeric>

#include <gmock/gmock.h>

#include "core/error.h"
#include "core/mapped.h"
#include "core/random.h"
#include "data/json.h"
#include "kernels/registry.h"
#include "launcher/generation/generate.h"
#include "launcher/model/model.h"
#include "launcher/training/workload.h"
#include "models/hugging_face/export.h"
#include "parallel/runtime/state.h"
#include "parallel/runtime/trainer.h"
#include "tests/layouts/own_blocks.h"
#include "tests/support/program.h"

namespace plait::testing {
namespace {

using ::testing::DoubleNear;
using ::testing::HasSubstr;
using ::testing::Pointwise;

// tests/kernels/sampling_test.cpp has what is drawn for a given uniform number.
TEST(Sampler, DrawsOfNeighbouringTextsAndTokensAreIndependent) {
  constexpr int texts = 200, tokens = 200;
  const auto device = open_device("cpu", {});
  const std::vector<float> logits(texts * 4);
  Sampler sampler(*device, Tensor::at(logits.data(), DType::f32, texts, 4), {});
  // By a draw, the next text's, and its own text's next: 64 outcomes that are equally likely.
  std::vector<int> seen(64);
  const std::vector<Index> numbers = tabulated(Index{texts}, std::identity());
  for (int token = 0; token < tokens; token += 2) {
    std::vector<int> outcomes;
    sampler.start(numbers, token);
    for (int text = 0; text < texts; text += 2) {
      outcomes.push_back(16 * sampler.drawn(text) + 4 * sampler.drawn(text + 1));
    }
    sampler.start(numbers, token + 1);
    for (int text = 0; text < texts; text += 2) ++seen[outcomes[text / 2] + sampler.drawn(text)];
  }
  constexpr double expected = texts * tokens / 4.0 / 64;
  double chi_squared = 0;
  for (const int count : seen) chi_squared += std::pow(count - expected, 2) / expected;
  EXPECT_LT(chi_squared, 103.4);  // With 63 degrees of freedom, one seed in 1,000 is above this.
}

TEST(Sampler, OnlyARowWithNanIsAFailure) {
  const auto device = open_device("cpu", {});
  const std::vector<float> logits = {0, 1, 0, NAN};
  Sampler sampler(*device, Tensor::at(logits.data(), DType::f32, 2, 2), {.temperature = 0});
  sampler.start(std::vector<Index>{0, 1}, 0);
  EXPECT_EQ(sampler.drawn(0), 1);
  EXPECT_THROW(sampler.drawn(1), RunError);
}

// Fresh weights are too small for attention to matter, and their biases are zero.
Network lively_model(const Config& config) {
  Network model = load_model(model_spec(config), make_registry()).network;
  model.weights = [](Parameter parameter, const Region& region, std::span<float> out) {
    parameter.deviation = 0.15F;
    fresh_weights(1)(parameter, region, out);
  };
  return model;
}

Config small_config(const std::string& model_keys, const std::string& attention = "{}",
                    const std::string& lora = "{}") {
  return load_config(
      "", {"model={layers: 2, hidden: 72, vocab: 101, " + model_keys + "}",
           "attention=" + attention, "lora=" + lora, "data.seq_len=24", "train.global_batch=1"});
}

// One for each kind of position, attention and MLP.
const std::vector<std::string> families = {
    "type: gpt2, heads: 9",
    "type: gpt_neo, heads: 9, window: 5",
    "type: gptj, heads: 9",
    "type: codegen, heads: 12, rotary_dim: 4",
    "type: gpt_bigcode, heads: 9",
    "type: llama, heads: 6, kv_heads: 2",
    "type: qwen3, heads: 6, kv_heads: 2",
    "type: gemma3_text, window: 5, heads: 6, kv_heads: 2",
    "type: qwen2_moe, heads: 6, kv_heads: 2, experts: 5, experts_per_token: 2, expert_hidden: 24",
    "type: qwen3_5_text, heads: 6, kv_heads: 2, options: {full_attention_interval: 2}",
    "type: deepseek_v3, heads: 6, expert_hidden: 24, options: {q_lora_rank: 11}",
    "type: gemma4_text, window: 5, heads: 6, kv_heads: 2, options: {attention_k_eq_v: true}"};

// One rank, in this process.
class OneRank {
 public:
  using Change = std::function<Module(Module)>;

  explicit OneRank(const Config& config, const Change& change = std::identity())
      : model_(lively_model(config)),
        workload_(make_workload(config, model_, {}, DType::f32, preset_machine("cpu", {}))) {
    workload_.model = change(workload_.model);
  }

  // For each text, the loss of each of its last `count` tokens, decoded with the cache.
  std::vector<std::vector<double>> cached(const std::vector<TokenIds>& texts, Index count) {
    std::vector<TokenIds> prompts = texts;
    for (TokenIds& prompt : prompts) prompt.resize(prompt.size() - count);
    const DecodingShape shape = decoding_shape(prompts, count, /*prefill_rows=*/16);
    Executor executor(compile_decoding(workload_, shape, 0), *device_, world_.group());
    load_state(executor, StateKind::weight, model_.weights);
    Generator generator(executor, shape, {});
    generator.read_prompts(prompts);
    std::vector<std::vector<double>> losses(texts.size());
    for (Index step = 0; step < count; ++step) {
      generator.predict(0, step);
      for (Index sample = 0; sample < std::ssize(texts); ++sample) {
        const TokenId next = texts[sample][prompts[sample].size() + step];
        double sum = 0;
        for (const float logit : generator.logits(sample)) sum += std::exp(logit);
        losses[sample].push_back(std::log(sum) - generator.logits(sample)[next]);
        generator.append(sample, next);
      }
    }
    return losses;
  }

  Index cached_numbers_per_token() const {
    const DecodingShape shape = {.samples = 2, .prefill_tokens = 4, .capacity = 512};
    return memory_of(compile_decoding(workload_, shape, 0), Allocation::Kind::caches) /
           size_of(DType::f32) / shape.samples / shape.capacity;
  }

  // The logits after `second`, from a generator that has had `first`, and the tokens that it kept.
  std::pair<std::vector<float>, Index> after(const TokenIds& first, const TokenIds& second) {
    const DecodingShape shape = {.samples = 1, .prefill_tokens = 4, .capacity = 24};
    Executor executor(compile_decoding(workload_, shape, 0), *device_, world_.group());
    load_state(executor, StateKind::weight, model_.weights);
    Generator generator(executor, shape, {});
    generator.read_prompts({&first, 1});
    generator.predict(0, 0);
    const Index common = std::ranges::mismatch(first, second).in1 - first.begin();
    const Index kept = generator.read_prompts({&second, 1}, common);
    generator.predict(0, 0);
    return {generator.logits(0), kept};
  }

  // The same for one text, from a whole forward pass for each token.
  std::vector<double> uncached(TokenIds text, Index count) {
    Executor executor(compile_evaluation(workload_, 0), *device_, world_.group());
    load_state(executor, StateKind::weight, model_.weights);
    Trainer trainer(executor, workload_.sequence, 1, {});
    const Index end = std::ssize(text) - 1;
    text.resize(workload_.sequence + 1);
    std::vector<double> losses;
    for (Index position = end - count; position < end; ++position) {
      std::vector<float> weights(workload_.sequence);
      weights[position] = 1;
      losses.push_back(trainer
                           .evaluate({std::span(text).first(weights.size()),
                                      std::span(text).subspan(1), weights})
                           .loss());
    }
    return losses;
  }

 private:
  World world_;
  std::unique_ptr<Device> device_ = open_device("cpu", {});
  Network model_;
  Workload workload_;
};

void expect_cache_to_change_nothing(const std::string& family, const OneRank::Change& change,
                                    const std::string& lora = "{}") {
  constexpr Index count = 5;
  std::vector<TokenIds> texts;
  for (const int length : {9, 25, 6}) {
    TokenIds& text = texts.emplace_back();
    for (int i = 0; i < length; ++i) text.push_back(mix(length, i) % 101);
  }
  std::vector<std::vector<double>> expected(texts.size());
  OneRank whole(small_config(family, "{flash: false}", lora), change);
  std::ranges::transform(texts, expected.begin(),
                         [&](auto& t) { return whole.uncached(t, count); });
  for (const char* attention : {"{}", "{flash: false}", "{causal_mask: false}",
                                "{flash: false, causal_mask: false}", "{fast_softmax: true}"}) {
    const auto losses = OneRank(small_config(family, attention, lora), change).cached(texts, count);
    const double tolerance = std::string_view(attention).starts_with("{fast") ? 2e-3 : 2e-5;
    for (std::size_t text = 0; text < texts.size(); ++text) {
      EXPECT_THAT(losses[text], Pointwise(DoubleNear(tolerance), expected[text]))
          << family << " " << attention;
    }
  }
}

TEST(Decoding, TheCacheChangesNothingForAnyKindOfModelOrAttentionOption) {
  for (const std::string& family : families)
    expect_cache_to_change_nothing(family, std::identity());
}

TEST(Decoding, NorWithReusedKeysSinksACapAndTwoHeadSizes) {
  expect_cache_to_change_nothing("type: mistral, window: 5, heads: 6, kv_heads: 2",
                                 with_shared_keys);
}

const std::string latent_attention =
    "type: deepseek_v3, heads: 6, rotary_dim: 4, expert_hidden: 24, options: {kv_lora_rank: 19}";

TEST(Decoding, NorWithAdaptersOnALatentsExpansion) {
  for (const char* lora : {"{rank: 3, alpha: 5}", "{rank: 3, quantize: nf4}"})
    expect_cache_to_change_nothing(latent_attention, std::identity(), lora);
}

TEST(Decoding, LatentAttentionCachesOnlyItsLatentAndItsRotaryKey) {
  EXPECT_EQ(OneRank(small_config(latent_attention)).cached_numbers_per_token(), 2 * (19 + 4));
  EXPECT_EQ(OneRank(small_config(latent_attention, "{}", "{rank: 3}")).cached_numbers_per_token(),
            2 * (19 + 3 + 4));
}

TEST(Decoding, BlocksThatReuseKeysAndValuesShareTheirCache) {
  const Config mistral = small_config("type: mistral, heads: 6, kv_heads: 2");
  EXPECT_EQ(OneRank(mistral).cached_numbers_per_token(), 2 * 2 * (12 + 12));
  EXPECT_EQ(OneRank(mistral, with_shared_keys).cached_numbers_per_token(), 2 * (6 + 4));
  // Five local blocks come before each global one, whose heads are twice as large.
  const Config gemma =
      load_config("", {"model={type: gemma4_text, layers: 12, hidden: 72, heads: 6, kv_heads: 2}",
                       "model.options.num_kv_shared_layers=6", "data.seq_len=24"});
  EXPECT_EQ(OneRank(gemma).cached_numbers_per_token(), 5 * 2 * (12 + 12) + 2 * (24 + 24));
}

TEST(Decoding, ARecurrentStateServesOnlyAPromptThatGoesOnAfterIt) {
  OneRank model(
      small_config("type: qwen3_5_text, heads: 6, options: {full_attention_interval: 2}"));
  const TokenIds prompt = {3, 14, 15, 92, 65, 35, 89, 79, 32};
  const std::vector<float> expected = model.after({1}, prompt).first;
  for (const auto& [earlier, kept] :
       {std::pair{TokenIds{3, 14, 15}, 3}, {TokenIds{3, 14, 15, 92, 7}, 0}, {prompt, 0}}) {
    EXPECT_THAT(model.after(earlier, prompt),
                ::testing::Pair(Pointwise(::testing::FloatNear(2e-5), expected), kept));
  }
}

// The program itself, on a model that has been saved as a Hugging Face folder.
class Commands : public ::testing::Test {
 protected:
  void save(const std::string& family) {
    const Network model = lively_model(small_config(family));
    StoredWeights weights{.read = model.weights};
    for (const Parameter& parameter : model.parameters) weights.types[parameter.name] = DType::f32;
    remove_all(folder / "model");
    export_model({model.config, {.end_of_text = end_of_text}}, weights, {}, built_in_families(),
                 folder / "model");
  }

  Outcome run(Command arguments, int ranks = 1) const {
    arguments.insert(arguments.begin() + 1,
                     {"model.pretrained=" + (folder / "model").string(), "train.device=cpu"});
    return run_plait(arguments, ranks);
  }

  Json json(Command arguments, int ranks = 1) const {
    arguments.emplace_back("--json");
    const Outcome outcome = run(arguments, ranks);
    EXPECT_EQ(outcome.status, 0) << outcome.err;
    return parse_json(outcome.out, "standard output");
  }

  std::vector<TokenIds> ids(const Command& extra, int ranks = 1) const {
    Command arguments = {
        "generate", "--prompt-ids", "5,100,0,64,63,17,9", "--prompt-ids", "42", "--max-new-tokens",
        "12"};
    arguments.insert(arguments.end(), extra.begin(), extra.end());
    return json(arguments, ranks)["ids"];
  }

  ScratchFolder folder;
  std::vector<TokenId> end_of_text = {100};
};

TEST_F(Commands, EveryKindOfModelDrawsTheSameTokensOnUnevenTensorRanks) {
  for (const std::string& family : families) {
    save(family);
    const int ranks = family.ends_with("heads: 9") ? 2 : family.ends_with("kv_heads: 2") ? 3 : 5;
    EXPECT_EQ(
        ids({"--top-k", "20", "parallel.tensor.grain=8", "parallel.tensor.sequence_parallel=true",
             fmt::format("parallel.tensor.size={}", ranks)},
            ranks),
        ids({"--top-k", "20"}))
        << family;
  }
}

TEST_F(Commands, DrawsDependOnTheSeedButNotOnHowDataRanksShareThePrompts) {
  save(families[0]);
  const std::vector<TokenIds> expected = ids({"--seed", "3"});
  EXPECT_EQ(ids({"--seed", "3", "parallel.data.zero=3"}, 3), expected);
  EXPECT_EQ(ids({"--seed", "3", "train.threads=3"}), expected);
  EXPECT_NE(ids({"--seed", "4"}), expected);
}

// These are the ids of version 0.2, which sorted the logits in fp64.
TEST_F(Commands, ASeedKeepsItsText) {
  const Outcome outcome = run_plait(
      {"generate", "model={hidden: 8, layers: 1, heads: 1, init_std: 0.5}", "train.device=cpu",
       "--prompt-ids", "1", "--prompt-ids", "2,3", "--max-new-tokens", "6", "--temperature", "0.8",
       "--top-k", "100", "--top-p", "0.9", "--seed", "7", "--json"});
  EXPECT_THAT(outcome.out, HasSubstr("[[148,91,11,217,198,20],[178,57,244,20,20,50]]"));
}

TEST_F(Commands, EachTextStopsAfterItsOwnEndOfText) {
  save(families[5]);
  const std::vector<TokenIds> endless = ids({"--ignore-eos"});
  end_of_text = {endless[0][2], endless[1][7]};
  save(families[5]);
  EXPECT_EQ(ids({"--ignore-eos"}), endless);
  std::vector<TokenIds> expected = endless;
  for (TokenIds& text : expected) {
    text.erase(std::ranges::find_first_of(text, end_of_text) + 1, text.end());
  }
  EXPECT_EQ(ids({}), expected);
}

TEST_F(Commands, StreamedTextIsThePromptAndWhatJsonGives) {
  save(families[0]);
  const Command arguments = {"generate", "--prompt", "ABC", "--ignore-eos", "data.seq_len=999"};
  const Json result = json(arguments);
  EXPECT_EQ(result["ids"][0].size(), 22);  // As many as 24 positions allow.
  const Outcome outcome = run(arguments);
  EXPECT_EQ(outcome.out, "ABC" + result["text"][0].get<std::string>() + "\n");
  EXPECT_THAT(outcome.err, HasSubstr("tokens/s, peak memory"));
}

TEST_F(Commands, AFreshModelHasRoomForAnyRequestAndUnknownIdsAreShownAsSuch) {
  const Outcome outcome =
      run_plait({"generate", "model={vocab: 99999, hidden: 8, layers: 1}", "data.seq_len=2",
                 "train.device=cpu", "--prompt-ids", "65,66,67", "--max-new-tokens", "2"});
  EXPECT_EQ(outcome.out, "ABC\uFFFD\uFFFD\n") << outcome.err;
}

TEST_F(Commands, BadRequestsExitWithStatus2AndTheCause) {
  save(families[0]);
  for (const auto& [arguments, message] : std::vector<std::pair<Command, std::string>>{
           {{"generate"}, "--prompt"},
           {{"generate", "--prompt-ids", "1,x"}, "'x'"},
           {{"generate", "--prompt-ids", "1,101"}, "token id 101"},
           {{"generate", "--prompt", "A", "--max-new-tokens", "25"}, "24 positions"},
           {{"generate", "--prompt", "A", "--top-p", "0"}, "--top-p"},
           {{"generate", "--prompt", "A", "parallel.pipeline.size=2"}, "no pipeline"},
           {{"eval", "data.seq_len=8"}, "data.validation"}}) {
    const Outcome outcome = run(arguments);
    EXPECT_EQ(outcome.status, 2) << message;
    EXPECT_THAT(outcome.err, HasSubstr(message));
  }
}

TEST_F(Commands, EvalWeighsEveryCountedTokenEquallyOnAnyLayout) {
  // With its end-of-text each record is one sample, whose targets count from the completion on.
  const std::string text = "ABCDEFGHIJKLMNOPQRSTUVW";
  std::string records;
  double sum = 0;
  OneRank rank(small_config(families[5]));
  TokenIds sample(text.begin(), text.end());
  sample.push_back(0);
  for (const int prompt : {1, 22, 12, 23, 5}) {
    records +=
        Json{{"prompt", text.substr(0, prompt)}, {"completion", text.substr(prompt)}}.dump() + "\n";
    const std::vector<double> losses = rank.uncached(sample, 24 - prompt);
    sum = std::accumulate(losses.begin(), losses.end(), sum);
  }
  records += R"({"prompt": "A", "completion": "B"})";

  save(families[5]);
  setenv("PLAIT_CACHE", (folder / "cache").c_str(), 1);
  Command arguments = {"eval", "data={seq_len: 24, packing: stream}",
                       "data.validation=" + folder.write("a.jsonl", records).string()};
  const Json alone = json(arguments);
  arguments.insert(arguments.end(), {"parallel.pipeline.size=2", "parallel.data.zero=3"});
  for (const Json& result : {alone, json(arguments, 6)}) {
    EXPECT_EQ(result["tokens"], 57);
    EXPECT_NEAR(result["loss"].get<double>(), sum / 57, 1e-5);
    EXPECT_DOUBLE_EQ(result["perplexity"].get<double>(), std::exp(result["loss"].get<double>()));
  }
  unsetenv("PLAIT_CACHE");
}

}  // namespace
}  // namespace plait::testing
