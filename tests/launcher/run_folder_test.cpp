#include "launcher/run/run_folder.h"

#include <cmath>

#include "core/units.h"
#include "data/json.h"
#include "launcher/report/recorded_run.h"
#include "launcher/run/metrics.h"
#include "launcher/run/tensorboard.h"
#include "tests/support/errors.h"
#include "tests/support/scratch_folder.h"

namespace plait::testing {
namespace {

namespace fs = std::filesystem;
using ::testing::AllOf;
using ::testing::HasSubstr;
using ::testing::StartsWith;
using namespace std::string_literals;

class RunFolderTest : public ::testing::Test {
 protected:
  RunFolderTest() { fs::current_path(folder.path()); }
  ~RunFolderTest() override { fs::current_path(original); }

  const fs::path original = fs::current_path();
  const ScratchFolder folder;
  const RunSetup setup = {.model = resolve_model({}), .layout = {.data = 4}, .device = "cpu"};

  static RunFolder take(const std::string& output = "run") {
    return {output, /*writes_trace=*/true, {}};
  }
  RunRecord record(const std::vector<std::string>& overrides = {}) const {
    return record_of(load_config("", overrides), setup, "run");
  }
};

TEST_F(RunFolderTest, RunsWithoutAnOutputGetAFolderEach) {
  const RunFolder first({}, false, {.file = "configs/gpt.yaml"});
  const RunFolder second({}, false, {.file = "configs/gpt.yaml"});
  EXPECT_THAT(first.path().string(), StartsWith("runs/gpt-20"));
  EXPECT_NE(first.path(), second.path());
}

TEST_F(RunFolderTest, ItsConfigKeepsAutoAndRunsFromAnywhere) {
  const fs::path text = fs::canonical(folder.write("a.txt", ""));
  take().start(record({"data.train=a.txt", "data.tokenizer=org/name"}));
  EXPECT_THAT(folder.read("run/config.yaml"),
              AllOf(HasSubstr("size: auto  # 4\n"), HasSubstr("device: auto  # cpu\n"),
                    HasSubstr("layers: 4\n"), HasSubstr("mlp_hidden: ~  # 512\n")));
  const Config again = load_config("run/config.yaml", {});
  EXPECT_EQ(again.data.sources.train.at(0).path, text);
  EXPECT_EQ(again.data.tokenizer, "org/name");
  EXPECT_EQ(again.output, "run");
  EXPECT_FALSE(fs::exists("run/built-in-corpus.txt"));
}

std::string reported_settings(const fs::path& run) {
  std::string text;
  for (const auto& [key, value] : read_recorded_run(run).settings) {
    text.append(key).append("=").append(value).append(";");
  }
  return text;
}

TEST_F(RunFolderTest, AReportGivesWhatAutoBecameWithoutTheConfigsComments) {
  take().start(record());
  folder.write("run/metrics.jsonl", "{\"step\": 1, \"loss\": 5}\n");
  folder.write("run/config.yaml", "parallel: {data: {size: auto, zero: 0}}\n");
  EXPECT_EQ(reported_settings("run"), "parallel.data.size=auto (4);parallel.data.zero=0;");
  folder.write("run/resolved.json", "[4]");
  EXPECT_THAT([] { reported_settings("run"); }, refuses("run/resolved.json", "Remove it"));
}

TEST_F(RunFolderTest, AReportOnAFolderWithoutResolvedValuesHasItsConfig) {
  folder.write("run/metrics.jsonl", "{\"step\": 1, \"loss\": 5}\n");
  folder.write("run/config.yaml", "train:\n  steps: 3\n  device: auto  # cpu\n");
  EXPECT_EQ(reported_settings("run"), "train.steps=3;train.device=auto;");
}

TEST_F(RunFolderTest, ItsConfigFindsPatternsAndPrefixesFromAnywhereToo) {
  take().start(record({"data.train=a*.txt", "data.validation=prefix"}));
  const DataSources sources = load_config("run/config.yaml", {}).data.sources;
  EXPECT_EQ(sources.train.at(0).path, fs::current_path() / "a*.txt");
  EXPECT_EQ(sources.validation.at(0).path, fs::current_path() / "prefix");
}

TEST_F(RunFolderTest, ARunKeepsTheCorpusThatItStartedWithWhenMovedOrRepeated) {
  take().start(record());
  EXPECT_TRUE(folder.read("run/built-in-corpus.txt") == built_in_corpus());
  folder.write("run/built-in-corpus.txt", "an older version's");
  fs::rename("run", "moved");
  for (const std::string output : {"moved", "repeated"}) {
    const Config again = load_config("moved/config.yaml", {"output=" + output});
    RunFolder run = take(output);
    EXPECT_EQ(run.held_a_run(), output == "moved");
    run.start(record_of(again, setup, output));
    EXPECT_EQ(data_spec(again).sources.train.at(0).path, output + "/built-in-corpus.txt");
    EXPECT_EQ(folder.read(output + "/built-in-corpus.txt"), "an older version's");
  }
}

TEST_F(RunFolderTest, TwoJobsCannotHoldOne) {
  {
    RunFolder first = take();
    first.start(record());
    EXPECT_THAT([] { take(); }, refuses("output: run ", "job"));
  }
  EXPECT_NO_THROW(take());
}

TEST_F(RunFolderTest, SomeoneElsesFilesAreNotOverwritten) {
  for (const std::string name :
       {"run/config.yaml", "run/metrics.jsonl", "run/resolved.json", "run/trace.json"}) {
    folder.write(name, "mine");
    EXPECT_THAT([&] { take(); }, refuses("output: ", name));
    EXPECT_EQ(folder.read(name), "mine");
    fs::remove(name);
  }
}

TEST_F(RunFolderTest, AnUnwritableOutputIsRefused) {
  folder.write("file", "");
  for (const char* output : {"file", "file/run", "/proc"}) {
    EXPECT_THAT([&] { take(output); }, refuses("output: ", output));
  }
}

TEST_F(RunFolderTest, ARunThatNeverStartsLeavesNothing) {
  take();
  EXPECT_TRUE(fs::is_empty(folder.path()));
}

TEST(Metrics, NumbersKeepEveryBitAndThoseNotFiniteAreNull) {
  const ScratchFolder folder;
  MetricsFile(folder / "m", 0)
      .append({1, 0.1 + 0.2, INFINITY, 1e-5, 2.5, 3, Index{1} << 40, NAN, true});
  EXPECT_EQ(Json::parse(folder.read("m")), Json::parse(R"({
      "step": 1, "loss": 0.30000000000000004, "grad_norm": null, "lr": 1e-5, "tokens_per_s": 2.5,
      "tflops": 3, "peak_memory_bytes": 1099511627776, "val_loss": null, "skipped": true})"));
}

TEST(Metrics, ResumingKeepsEarlierLinesAndReplacesLaterOnes) {
  const std::string kept = "{\"step\": 1, \"loss\": 5}\n{\"step\":2,\"note\":\"edited\"}";
  for (const std::string rest : {"", "\n", "\n{\"step\": 3}\n{\"step\": 4}\n", "\n{\"step\": 1"}) {
    const ScratchFolder folder;
    MetricsFile(folder.write("metrics.jsonl", kept + rest), 2).append({.step = 3, .loss = 7});
    EXPECT_THAT(folder.read("metrics.jsonl"), StartsWith(kept + "\n{\"step\": 3, \"loss\": 7,"));
    EXPECT_EQ(read_metrics(folder.path()).size(), 3);
  }
}

TEST(Metrics, AFullDiskIsNamed) {
  EXPECT_THAT([] { AppendFile("/dev/full").append("x"); },
              ::testing::ThrowsMessage<RunError>(HasSubstr("No space left")));
}

// The bytes are those that TensorBoard's own writer gives for the same fields.
TEST(TensorBoard, RecordsHaveTheFramingAndFieldsOfItsOwnWriter) {
  const ScratchFolder folder;
  EventFile(folder.path(), 299).append({.step = 300, .loss = 1.5});
  const std::string name = fs::directory_iterator(folder.path())->path().filename();
  EXPECT_THAT(name, StartsWith("events.out.tfevents."));
  EXPECT_THAT(folder.read(name),
              AllOf(StartsWith("\030\000\000\000\000\000\000\000\243\177K\042\011"s),
                    HasSubstr("\020\254\002\072\002\010\001"s),
                    HasSubstr("\012\013\012\004loss\025\000\000\300\077"s)));
}

TEST(Units, RoundingCarriesIntoTheNextUnit) {
  EXPECT_EQ(format_count(-174'604'259'328), "-174,604,259,328");
  EXPECT_EQ(format_bytes(999) + format_bytes(999'600) + format_bytes(9.999e9),
            "999 B1.00 MB10.0 GB");
  EXPECT_EQ(format_duration(59.6) + format_duration(3600) + format_duration(180'000),
            "1m00s1h00m2d02h");
}

}  // namespace
}  // namespace plait::testing
