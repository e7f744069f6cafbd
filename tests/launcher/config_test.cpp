#include "launcher/config/config.h"

#include <array>
#include <cstdlib>
#include <map>
#include <set>

#include "core/file.h"
#include "launcher/config/resolve.h"
#include "tests/support/errors.h"
#include "tests/support/program.h"

namespace plait::testing {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using namespace std::string_literals;

Config load(std::string_view text, const std::vector<std::string>& overrides = {}) {
  const ScratchFolder folder;
  return load_config(folder.write("gpt.yaml", text), overrides);
}

auto loading(const std::string& text, const std::vector<std::string>& overrides = {}) {
  return [=] { load(text, overrides); };
}

std::string repeated(std::string_view text, int times) {
  std::string whole;
  for (int i = 0; i < times; ++i) whole += text;
  return whole;
}

// With `further_keys`, every key, with a value that is not its default.
constexpr std::string_view everything = R"(
model: {type: llama, pretrained: a/b, layers: 2, hidden: 3, heads: 5, kv_heads: 6, head_size: 7,
        mlp_hidden: 8, vocab: 9, max_positions: 10, dropout: 0.1, attention_dropout: 0.2,
        residual_dropout: 0.3, embedding_dropout: 0.4, window: 11, rotary_dim: 12, rope_theta: 5e5,
        norm_eps: 1e-6, activation: silu, tie_embeddings: false, qkv_groups: 8}
attention: {flash: false, recompute: false, fast_softmax: true, causal_mask: false}
data: {train: ['a "b", c.txt', 'é: #1\.bin'], validation: 0.25, tokenizer: 'no', seq_len: 13,
       shuffle: false}
parallel:
  data: {size: 14, zero: 3}
  pipeline: {size: 15, order: interleaved, chunks: 16}
  tensor: {size: 17, grain: 18, sequence_parallel: true, dropout_seeds: per_rank}
  recompute: 0.5
  timeout_s: 1.5
schedule: [{shard: "{tokens,head}", split: vocabulary, grain: 8}]
train: {steps: 19, global_batch: 20, micro_batch: 21, seed: 9007199254740993, device: cuda,
        precision: bf16, threads: 22, deterministic: false, eval_every: 23, profile: true}
optimizer: {lr: 0.6, min_lr: 0.7, warmup_steps: 24, decay: linear, decay_steps: 25,
            betas: [0.8, 0.85], eps: 1e-9, weight_decay: 0.9, clip_norm: 0}
checkpoint: {every: 26, keep: 27}
output: "123"
)";

TEST(Config, EachKeyReachesItsOwnMemberAndSurvivesWriting) {
  for (const Config& config :
       {load(everything), load(config_text(settings_of(load(everything))))}) {
    const auto& [model, attention, data, parallel, train, optimizer] =
        std::tie(config.model, config.attention, config.data, config.parallel, config.train,
                 config.optimizer);
    const std::vector<std::optional<Index>> integers = {model.get("layers"),
                                                        model.get("hidden"),
                                                        model.get("heads"),
                                                        model.get("kv_heads"),
                                                        model.get("head_size"),
                                                        model.get("mlp_hidden"),
                                                        model.get("vocab"),
                                                        model.get("max_positions"),
                                                        model.get("window"),
                                                        model.get("rotary_dim"),
                                                        data.seq_len,
                                                        parallel.data,
                                                        parallel.pipeline,
                                                        parallel.chunks,
                                                        parallel.tensor,
                                                        parallel.grain,
                                                        train.steps,
                                                        train.global_batch,
                                                        train.micro_batch,
                                                        train.threads,
                                                        train.eval_every,
                                                        optimizer.warmup_steps,
                                                        optimizer.decay_steps,
                                                        config.checkpoint.every,
                                                        config.checkpoint.keep,
                                                        config.origin.qkv_groups,
                                                        parallel.zero,
                                                        train.seed};
    EXPECT_EQ(integers, (std::vector<std::optional<Index>>{
                            2,  3,  5,  6,  7,  8,  9,  10, 11, 12, 13, 14, 15, 16,
                            17, 18, 19, 20, 21, 22, 23, 24, 25, 26, 27, 8,  3,  9007199254740993}));
    const std::vector<double> numbers = {*model.get<double>("dropout"),
                                         *model.get<double>("attention_dropout"),
                                         *model.get<double>("residual_dropout"),
                                         *model.get<double>("embedding_dropout"),
                                         *model.get<double>("rope_theta"),
                                         *model.get<double>("norm_eps"),
                                         data.sources.validation_fraction,
                                         parallel.recompute,
                                         parallel.timeout_s,
                                         optimizer.lr,
                                         optimizer.min_lr,
                                         optimizer.beta1,
                                         optimizer.beta2,
                                         optimizer.eps,
                                         optimizer.weight_decay,
                                         optimizer.clip_norm};
    EXPECT_EQ(numbers, (std::vector<double>{0.1, 0.2, 0.3, 0.4, 5e5, 1e-6, 0.25, 0.5, 1.5, 0.6, 0.7,
                                            0.8, 0.85, 1e-9, 0.9, 0}));
    EXPECT_EQ((std::vector<std::string>{
                  *model.type, *config.origin.pretrained, *model.get<std::string>("activation"),
                  data.sources.train.at(0).path, data.sources.train.at(1).path, *data.tokenizer,
                  train.device, *config.output}),
              (std::vector<std::string>{"llama", "a/b", "silu", "a \"b\", c.txt", "é: #1\\.bin",
                                        "no", "cuda", "123"}));
    EXPECT_FALSE(*model.get<bool>("tie_embeddings") || attention.flash || attention.recompute ||
                 attention.causal_mask || data.shuffle || train.deterministic);
    EXPECT_TRUE(attention.fast_softmax && parallel.sequence_parallel && train.profile);
    EXPECT_TRUE(parallel.order == PipelineOrder::interleaved && train.precision == DType::bf16 &&
                parallel.dropout_seeds == DropoutSeeds::per_rank &&
                optimizer.decay == Decay::linear);
    EXPECT_EQ(config.schedule.items.at(0).items.at(0).text, "{tokens,head}");
  }
}

const std::map<std::string, std::string> further_keys = {
    {"model.architecture", "a"},
    {"model.experts", "2"},
    {"model.experts_per_token", "2"},
    {"model.expert_hidden", "2"},
    {"model.init_std", "0.5"},
    {"model.keep_layers", "[2, 0]"},
    {"model.freeze", "[a]"},
    {"model.adapter", "a"},
    {"model.options", "{a: b}"},
    {"lora.rank", "2"},
    {"lora.alpha", "2"},
    {"lora.dropout", "0.5"},
    {"lora.targets", "[a]"},
    {"lora.also_train", "[a]"},
    {"model.rope_scaling", "{rope_type: yarn, factor: 4}"},
    {"data.columns", "{prompt: a}"},
    {"data.template_variables", "{a: b}"},
    {"checkpoint.every_minutes", "0.5"},
    {"data.field", "a"},
    {"data.end_of_text", "2"},
    {"data.chat_template", "a"},
    {"data.packing", "records"},
    {"parallel.context.size", "2"},
    {"parallel.expert.size", "2"},
    {"train.epochs", "2"},
    {"train.objective", "masked"},
    {"train.z_loss", "0.5"},
    {"train.balance_loss", "0.5"},
    {"train.router_bias_rate", "0.01"},
    {"train.exact", "true"},
    {"train.fine_leaves", "true"},
    {"train.sample_prompts", "['a, b: #c', '']"},
    {"data.tasks", "[a, {path: b, name: c}]"},
    {"lora.quantize", "nf4"},
    {"optimizer.offload", "true"},
    {"parallel.overlap", "false"},
    {"parallel.expert.dispatch", "all_to_all"},
    {"dpo.beta", "0.5"},
    {"dpo.reference", "a"},
    {"distill.teacher", "a"},
    {"distill.temperature", "2"},
    {"distill.share", "0.5"},
    {"optimizer.type", "muon"},
    {"optimizer.cooldown_steps", "2"},
    {"checkpoint.keep_best", "true"},
    {"checkpoint.background", "false"},
    {"checkpoint.allow_changed_data", "true"},
    {"checkpoint.allow_changed_model", "true"}};

std::set<std::string> changed_keys(const Config& config) {
  const std::vector<Setting> defaults = settings_of({});
  std::set<std::string> keys;
  for (const auto& [key, value] : settings_of(config)) {
    const auto is_it = [&](const Setting& other) {
      return other.key == key && other.value == value;
    };
    if (std::ranges::none_of(defaults, is_it)) keys.insert(key);
  }
  return keys;
}

TEST(Config, EachFurtherKeyChangesOnlyItselfAndNoneIsLeftUntried) {
  std::set<std::string> tried = changed_keys(load(everything));
  for (const auto& [key, value] : further_keys) {
    const Config config = load(fmt::format("{}: {}", key, value));
    std::set<std::string> changed = changed_keys(load(config_text(settings_of(config))));
    if (key == "train.epochs") changed.erase("train.steps");  // They exclude each other.
    EXPECT_THAT(changed, ElementsAre(key));
    tried.insert(key);
  }
  EXPECT_EQ(tried.size(), settings_of({}).size());
  EXPECT_THAT(load("lora.targets: ~").lora.targets, ElementsAre());
}

TEST(Config, OverridesWinAndAreReadAsYaml) {
  const Config config =
      load("train: {steps: 5, micro_batch: 2}\ndata: {validation: 0.1, tokenizer: x}",
           {"train.steps=6", "train.steps=7", "train.micro_batch=auto", "data.tokenizer=~",
            "data.validation=[a.txt, b c.txt]", "parallel.tensor={size: 2}", "output=runs/lr=1"});
  EXPECT_EQ(config.train.steps, 7);
  EXPECT_EQ(config.optimizer.decay_steps, 7);
  EXPECT_FALSE(config.train.micro_batch || config.data.tokenizer);
  EXPECT_THAT(paths_of(config.data.sources.validation), ElementsAre("a.txt", "b c.txt"));
  EXPECT_EQ(config.data.sources.validation_fraction, 0);
  EXPECT_EQ(config.parallel.tensor, 2);
  EXPECT_EQ(config.output, "runs/lr=1");
}

TEST(Config, AnOverrideHasNoCommentsOrAnchors) {
  for (const std::string name : {"runs/try #2", "#2", "a#b", "*.jsonl", "**/a", "&x", "!x"}) {
    const Config config = load("", {"output=" + name});
    EXPECT_EQ(config.output, name);
    EXPECT_EQ(load(config_text(settings_of(config))).output, name);
  }
  EXPECT_EQ(load("", {"output='a #2'"}).output, "a #2");
}

TEST(Config, MapsKeepTheirValuesTypesAndTakeOneMemberAtATime) {
  const Config given =
      load("data: {template_variables: {a: false, b: 'false', c: [1, 2.5, '3'], d: 007, e: 1}}",
           {"data.template_variables.e=~", "data.template_variables.f=x #1",
            "data.columns.prompt=Question", "data.columns.completion=no"});
  for (const Config& config : {given, load(config_text(settings_of(given)))}) {
    EXPECT_EQ(config.data.template_variables,
              R"({"a": false, "b": "false", "c": [1, 2.5, "3"], "d": "007", "f": "x #1"})");
    EXPECT_EQ(config.data.records.columns, (Columns{{"prompt", "Question"}, {"completion", "no"}}));
  }
  EXPECT_FALSE(
      load("model.rope_scaling: {factor: 2}", {"model.rope_scaling=~"}).model.rope_scaling);
  EXPECT_THAT(loading("data: {columns: {question: prompt}}"),
              refuses("gpt.yaml:1: data.columns names 'question'", "PART: YOUR_NAME"));
  EXPECT_THAT(loading("model: {rope_scaling: yarn}"), refuses("model.rope_scaling", "yarn"));
}

TEST(Config, ArgumentsAreAFileAndOverrides) {
  const ScratchFolder folder;
  const std::string file = folder.write("lr=0.1/config.yaml", "train: {steps: 5}");
  EXPECT_EQ(load_config({file, "train.seed=1"}).train.steps, 5);
  EXPECT_EQ(load_config({"data.train=a/b"}).keys.file, "");
  EXPECT_THAT([&] { load_config({file, "5"}); }, refuses("section.key=value"));
}

TEST(Config, FilesAsPeopleSaveThemGiveTheCleanResult) {
  const std::string clean = "train:\n  steps: 1000\n  device: cpu\noptimizer:\n  lr: 0.0001\n";
  std::string utf16 = "\xff\xfe";
  for (const char letter : clean) utf16 += {letter, '\0'};
  for (const std::string& text : {
           "\xef\xbb\xbf" + clean,
           utf16,
           "---\n" + clean + "...\n",
           clean + "model:\nparallel: {data: ~}\n---\n",
           "train:\r\n  steps: 1000\r\n\r\n  device: cpu\r\noptimizer:\r\n  lr: 1e-4"s,
           "train:\r  steps: 1_000\r\t\r\t# why\r  device: CPU\roptimizer: {lr: 1.0E-4}"s,
           "train: {steps: '1000', device: \"cpu\"}\noptimizer: {lr: '1e-4'}"s,
           "train:\n\u00a0 steps:\u00a01000\n  device: cpu\noptimizer: {lr: 1e-4}"s,
           "train.steps: 1e3\ntrain.device: cpu\noptimizer.lr: +.0001"s,
           "x-base: &base {steps: 1, device: cpu}\nx-lr: &lr 1e-4\n"
           "train: {<<: *base, steps: 1000.0}\noptimizer: {lr: *lr}"s,
       }) {
    EXPECT_EQ(config_text(settings_of(load(text))), config_text(settings_of(load(clean)))) << text;
  }
  EXPECT_EQ(load(clean).optimizer.lr, 1e-4);
  EXPECT_EQ(config_text(settings_of(load("# nothing\n"))), config_text(settings_of({})));
}

TEST(Config, DataEntriesKeepTheirWeightsAndNames) {
  const Config given = load("data: {train: [{path: ~/a, weight: 1e-7}, b, {path: c, name: d}]}");
  for (const Config& config : {given, load(config_text(settings_of(given)))}) {
    const std::vector<DataEntry>& entries = config.data.sources.train;
    ASSERT_EQ(entries.size(), 3);
    EXPECT_EQ(entries[0].name + entries[1].name + entries[2].name, "~/abd");
    EXPECT_EQ(entries[0].weight, 1e-7);
    EXPECT_FALSE(entries[1].weight);
    EXPECT_EQ(entries[2].path, "c");
  }
  EXPECT_TRUE(load("data: {train: {path: a, weight: 2}}").data.sources.has_weights());
  EXPECT_FALSE(load("data: {train: [{path: a}, a]}").data.sources.has_weights());
  for (const auto& [data, message] : {std::pair{"train: [a, {weight: 2}]", "item 2"},
                                      {"train: [{path: a, wieght: 2}]", "wieght"},
                                      {"train: [{path: a, weight: -1}]", "weight is -1"},
                                      {"train: [{path: a, weight: .nan}]", ".nan"},
                                      {"train: [{path: [a, b], weight: 1}]", "'s path"},
                                      {"train: [{path: a, weight: 0}]", "weights"},
                                      {"train: [{path: a, weight: 2}, a]", "source a "},
                                      {"validation: [{path: a, weight: 2}]", "weight"}}) {
    EXPECT_THAT(loading("data: {"s + data + "}"), refuses("gpt.yaml:1: data.", message));
  }
}

TEST(Config, ATildeIsTheHomeFolder) {
  setenv("HOME", "/home/é a", /*overwrite=*/0);
  EXPECT_THAT(paths_of(load("data: {train: ~/x.txt}").data.sources.train),
              ElementsAre(std::getenv("HOME") + "/x.txt"s));
}

TEST(Config, ASuggestionIsOfferedOnlyWhenItIsNear) {
  for (const auto& [typed, meant] : {std::pair{"trian.steps", "train.steps"},
                                     {"train_steps", "train.steps"},
                                     {"model.n_layers", "model.layers"},
                                     {"model.expert", "model.experts"},
                                     {"optimizer.warmup", "optimizer.warmup_steps"},
                                     {"train.weight_decya", "optimizer.weight_decay"},
                                     {"parallel.tensor.szie", "parallel.tensor.size"}}) {
    EXPECT_THAT(loading("", {typed + "=1"s}), refuses("Did you mean "s + meant + "?"));
  }
  for (const std::string far : {"optimizer.wd", "train.fp16", "wandb", "model.n_embd", "a.b.c"}) {
    EXPECT_THAT(loading("", {far + "=1"}),
                ::testing::ThrowsMessage<InputError>(::testing::Not(::testing::HasSubstr("mean"))))
        << far;
  }
  EXPECT_THAT(loading("optimizer: {wd: 1}"), refuses("optimizer.wd", "lr, min_lr"));
  EXPECT_THAT(loading("schedule: [{offload: a}]"), refuses("offload", "shard"));
}

TEST(Config, ADeepSpeedConfigIsAnsweredWithKeysThatLoad) {
  const std::string theirs =
      "{\n\t\"optimizer\": {\"type\": \"AdamW\", \"params\": {\"lr\": 3e-4, \"betas\": [0.8, "
      "0.9]}},\n"
      R"("train_batch_size": 12, "train_micro_batch_size_per_gpu": "auto", "gradient_clipping": 0.5,
         "zero_optimization": {"stage": 2, "offload_param": {"device": "cpu"}},
         "fp16": {"enabled": true}, "scheduler": {"type": "WarmupDecayLR", "params":
         {"warmup_num_steps": 7, "total_num_steps": 70}}})";
  std::string answer;
  try {
    load(theirs);
  } catch (const InputError& error) {
    answer = error.what();
  }
  for (const char* part : {"is a DeepSpeed config", "train.micro_batch (your TrainingArguments",
                           "no counterpart: zero_optimization.offload_param.device."}) {
    EXPECT_THAT(answer, ::testing::HasSubstr(part));
  }
  std::vector<std::string> overrides;
  for (std::size_t at = 0; (at = answer.find('=', at + 1)) != std::string::npos;) {
    const std::size_t start = answer.rfind(' ', at) + 1;
    overrides.push_back(answer.substr(start, answer.find_first_of("(\n", at) - start));
  }
  const Config ours = load_config("", overrides);
  EXPECT_EQ(ours.train.global_batch, 12);
  EXPECT_EQ(ours.train.precision, DType::bf16);
  EXPECT_EQ(ours.parallel.zero, 2);
  EXPECT_EQ(ours.optimizer.decay, Decay::linear);
  const OptimizerSettings& adam = ours.optimizer;
  EXPECT_THAT((std::vector<double>{adam.lr, adam.beta1, adam.clip_norm}),
              ElementsAre(3e-4, 0.8, 0.5));
  EXPECT_THAT((std::vector<Index>{adam.warmup_steps, adam.decay_steps}), ElementsAre(7, 70));

  EXPECT_THAT(loading(R"({"train_batch_size": 4, "optimizer": {"type": "Muon"}})"),
              refuses("optimizer.type=muon"));
  EXPECT_THAT(loading("train: {steps: 1}\ntrain_batch_size: 4"),
              refuses("gpt.yaml:2: train_batch_size"));
}

TEST(Config, MistakesAreRefusedWithTheirLineAndARemedy) {
  // A config, the place and key to blame, and the value or remedy that must follow.
  const std::array<std::string, 3> cases[] = {
      {"train:\n  stpes: 5", "gpt.yaml:2: train.stpes", "train.steps"},
      {"train:\n  lr: 1", "gpt.yaml:2: train.lr", "optimizer.lr"},
      {"\noptimiser:\n  lr: 1", "gpt.yaml:2: optimiser", "optimizer"},
      {"train:\n  steps: 2.5", "gpt.yaml:2: train.steps", "2.5"},
      {"train:\n  steps:\n\n  seed: 1", "gpt.yaml:2: train.steps", "empty"},
      {"train:\n  global_batch: 4294967297", "gpt.yaml:2: train.global_batch", "16777216"},
      {"optimizer:\n  lr: .nan", "gpt.yaml:2: optimizer.lr", ".nan"},
      {"optimizer:\n  lr: inf", "gpt.yaml:2: optimizer.lr", "inf"},
      {"optimizer:\n  betas: [0.9]", "gpt.yaml:2: optimizer.betas", "[0.9]"},
      {"model:\n  dropout: 1", "gpt.yaml:2: model.dropout", " 1"},
      {"data:\n  validation: 10", "gpt.yaml:2: data.validation", " 10"},
      {"data:\n  train: []", "gpt.yaml:2: data.train", "list"},
      {"data:\n  shuffle: maybe", "gpt.yaml:2: data.shuffle", "maybe"},
      {"parallel:\n  data: {zero: 4}", "gpt.yaml:2: parallel.data.zero", " 3"},
      {"parallel:\n  tensor: 2", "gpt.yaml:2: parallel.tensor", "parallel.tensor.size"},
      {"parallel:\n  pipeline: {order: fifo}", "gpt.yaml:2: parallel.pipeline.order",
       "zero_bubble"},
      {"train:\n  steps: 1\n  steps: 2", "gpt.yaml:3:", "'steps'"},
      {"train: {seed: 1}\ntrain: {steps: 2}", "gpt.yaml:2:", "'train'"},
      {"train: {steps: 1}\ntrain.steps: 2", "gpt.yaml:2: train.steps", "gpt.yaml:1"},
      {"train:\n\tsteps: 1", "gpt.yaml:2:", "tab"},
      {"train: {steps: 1}\n---\ntrain: {steps: 2}", "gpt.yaml:3:", "---"},
      {"train: {steps: 1\nmodel: 2", "gpt.yaml:", "YAML"},
      {"First Citizen, speak", "gpt.yaml:1:", "config"},
      {",", "gpt.yaml:", "YAML"},
      {"\x7f\0\0"s, "gpt.yaml:", "UTF-8"},
      {"schedule:\n- shard: a\n", "gpt.yaml:2: shard", "split"},
      {"schedule:\n- cut: a\n- shrad: a", "gpt.yaml:3: 'shrad'", "shard"},
      {"schedule:\n- sync: a\n  into: sequence", "gpt.yaml:3: sync", "'into'"},
      {"schedule:\n- cut: {a,b}", "gpt.yaml:2: cut", "quotes"},
  };
  for (const auto& [text, place, detail] : cases)
    EXPECT_THAT(loading(text), refuses(place, detail)) << text;
  EXPECT_THAT(loading("", {"train.steps="}), refuses("command line: train.steps is empty"));
}

TEST(Config, TextPastTheLimitsIsRefused) {
  std::string laughs = "x-0: &a0 [1, 1, 1, 1, 1, 1, 1, 1, 1, 1]\n";
  for (int i = 1; i < 12; ++i) {
    laughs += fmt::format("x-{0}: &a{0} [{1}]\n", i, repeated(fmt::format("*a{},", i - 1), 10));
  }
  EXPECT_THAT(loading(laughs), refuses("gpt.yaml:", "aliases"));
  EXPECT_THAT(loading("x-a: &a " + repeated("a", 500'000) + "\nx-b: [" + repeated("*a,", 99) + "]"),
              refuses("gpt.yaml:", "aliases"));
  EXPECT_THAT(loading("x-a: &a [*a]"), refuses("gpt.yaml:1", "anchor"));
  EXPECT_THAT(loading("x-a: " + repeated("[", 100)), refuses("nested"));
  EXPECT_THAT(loading("x-a: " + repeated("[", 1'000'000)), refuses("too many values"));
  EXPECT_THAT(loading(repeated("#", 2'000'000)), refuses("the limit"));
}

auto resolving(const std::string& text, int ranks) {
  return [=] {
    const Config config = load(text);
    return resolve_layout(config.parallel, config.train, ranks, {.heads = 6}, config.keys);
  };
}

TEST(Layout, TheDataAxisTakesTheRanksThatAreLeft) {
  const Layout layout =
      resolving("parallel: {data: {zero: 2}, pipeline: {size: 2}, tensor: {size: 3}}", 24)();
  EXPECT_EQ((std::vector{layout.data, layout.pipeline, layout.tensor, layout.zero}),
            (std::vector{4, 2, 3, 2}));
}

TEST(Layout, SizesThatCannotWorkAreRefusedWhereTheyWereGiven) {
  EXPECT_THAT(resolving("\nparallel.tensor.size: 8", 8),
              refuses("gpt.yaml:2: parallel.tensor.size", " 8", " 6"));
  EXPECT_THAT(resolving("parallel.pipeline.size: 3", 4),
              refuses("gpt.yaml:1: parallel.pipeline.size is 3", "4 ranks", "mpirun -n 3"));
  EXPECT_THAT(resolving("parallel.data.size: 2", 1), refuses("parallel.data.size is 2", "1 rank."));
  EXPECT_THAT(resolving("parallel.pipeline.chunks: 2", 1), refuses("interleaved"));
  EXPECT_THAT(resolving("", 3), refuses("train.global_batch is 16", "such as 18"));
  EXPECT_THAT(resolving("train.micro_batch: 16", 2),
              refuses("train.micro_batch is 16", "8 samples"));
}

TEST(Registry, AModelGetsTheScheduleOfItsNameUnlessTheConfigNamesAnother) {
  std::string ran;
  const auto named = [&](const char* name) -> ScheduleFunction {
    return [&ran, name](Schedule&, const ScheduleOptions&) { ran += name; };
  };
  const Registry registry =
      make_registry({.models = {{"mine"}}, .schedules = {{"mine", named("a")}, {"b", named("b")}}});
  const auto chosen = [&](const Config& config) {
    return resolve_schedule(config.schedule, {}, registry, "mine", config.keys);
  };
  Schedule schedule;
  chosen(load(""))(schedule, {});
  chosen(load("schedule: b"))(schedule, {});
  EXPECT_EQ(ran, "ab");
  EXPECT_THAT([&] { chosen(load("schedule: c")); }, refuses("gpt.yaml:1: schedule is 'c'", "mine"));
  EXPECT_THAT([] { make_registry({.models = {{"gpt2"}}}); }, refuses("Two models"));
}

TEST(Configs, EachIsAValidModelAndLayout) {
  int count = 0;
  for (const auto& entry : std::filesystem::directory_iterator(source_path("configs"))) {
    const Config config = load_config(entry.path(), {});
    const ModelConfig model = resolve_model(config.model, {.seq_len = config.data.seq_len});
    const int replica = config.parallel.context * config.parallel.pipeline * config.parallel.tensor;
    EXPECT_NO_THROW(resolve_layout(
        config.parallel, config.train,
        config.parallel.data.value_or(2 * config.parallel.expert) * replica, model, config.keys));
    ++count;
  }
  EXPECT_GE(count, 5);
}

TEST(Manual, HasEveryKeyWithItsDefaultAndNoOther) {
  const std::string manual = read_text(source_path("docs/config.md"), 1 << 20);
  const std::vector<Setting> settings = settings_of({});
  for (const auto& [key, value] : settings) {
    EXPECT_THAT(manual, HasSubstr(fmt::format("\n| `{}` | `{}` |", key, value)));
  }
  EXPECT_EQ(count_occurrences(manual, "` | `"), std::ssize(settings));
}

TEST(Config, ALineOfABlockScalarMayStartWithAHash) {
  EXPECT_THAT(load("train:\n  sample_prompts:\n    - |\n      Say hi.\n      ### Response:\n      "
                   "Hi\n  # A comment.\n  steps: 3\n")
                  .train.sample_prompts,
              ::testing::ElementsAre("Say hi.\n### Response:\nHi\n"));
}

}  // namespace
}  // namespace plait::testing
