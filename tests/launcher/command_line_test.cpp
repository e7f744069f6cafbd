#include "core/file.h"
#include "launcher/commands/command.h"
#include "tests/support/errors.h"
#include "tests/support/program.h"

namespace plait::testing {
namespace {

using ::testing::HasSubstr;
using Words = std::vector<std::string>;

struct Probe {
  Words files;
  Words prompts;
  Index count = 3;
  std::optional<double> rate;
  bool json = false;
  std::filesystem::path out;

  void parse(Words arguments) {
    const plait::Command commands[] = {{.name = "probe",
                                        .flags = {{"FILE", &files},
                                                  {"--prompt", &prompts},
                                                  {"--count", &count},
                                                  {"--rate", &rate},
                                                  {"--out", &out},
                                                  {"--json", &json}}}};
    arguments.insert(arguments.begin(), "probe");
    parse_command_line(arguments, commands);
  }
};

TEST(CommandLine, ValuesArriveAsTypedAndOptionsMayComeAnywhere) {
  Probe probe;
  probe.parse({"a", "--prompt", "[INST] x, y [/INST]", "b=[1,2]", "--json", "--prompt", "-1",
               "--prompt", "", "--count=010", "c"});
  EXPECT_EQ(probe.files, (Words{"a", "b=[1,2]", "c"}));
  EXPECT_EQ(probe.prompts, (Words{"[INST] x, y [/INST]", "-1", ""}));
  EXPECT_EQ(probe.count, 10);
  EXPECT_TRUE(probe.json && !probe.rate);
}

TEST(CommandLine, AnEmptyValueDoesNotTakeTheNextArgument) {
  Probe probe;
  probe.parse({"--prompt=", "--json", "--prompt", "--count=", "--prompt="});
  EXPECT_EQ(probe.prompts, (Words{"", "--count=", ""}));
  EXPECT_TRUE(probe.json);
  EXPECT_THAT([&] { probe.parse({"--out=", "a"}); }, refuses("--out is empty"));
}

TEST(CommandLine, AKeyWithDashesIsShownItsForm) {
  const Outcome outcome = run_plait({"train", "a.yaml", "--train.steps", "5"});
  EXPECT_EQ(outcome.status, 2);
  EXPECT_THAT(outcome.err, HasSubstr("without dashes: train.steps=VALUE"));
}

TEST(CommandLine, MistakesAreRefusedWithARemedy) {
  const auto parsing = [](const Words& arguments) { return [=] { Probe().parse(arguments); }; };
  EXPECT_THAT(parsing({"--cuont", "1"}), refuses("'--cuont'", "--count"));
  EXPECT_THAT(parsing({"--verbose"}), refuses("'--verbose'. See"));
  EXPECT_THAT(parsing({"--count", "2.5"}), refuses("--count is '2.5'", "whole number"));
  EXPECT_THAT(parsing({"--rate", "nan"}), refuses("--rate is 'nan'"));
  EXPECT_THAT(parsing({"--count"}), refuses("--count", "plait probe --help"));
}

TEST(Commands, EachHasHelpWithAnExampleAndEveryFlagIsInTheManual) {
  const std::string manual = read_text(source_path("docs/commands.md"), 1 << 20);
  for (const plait::Command& command : all_commands()) {
    const Outcome help = run_plait({command.name, "--help"});
    EXPECT_EQ(help.status, 0);
    EXPECT_THAT(help.out.substr(help.out.find("Example:")), HasSubstr("plait " + command.name));
    const std::size_t start = manual.find("\n## " + command.name + "\n");
    ASSERT_NE(start, std::string::npos) << "docs/commands.md lacks " << command.name;
    const std::string section = manual.substr(start, manual.find("\n## ", start + 1) - start);
    for (const Flag& flag : command.flags) {
      if (flag.name.starts_with('-')) {
        EXPECT_THAT(section, HasSubstr(flag.name));
      }
    }
  }
}

TEST(Program, PrintsOnceUnderMpirunAndExitsWithTwoOnBadInput) {
  EXPECT_THAT(run_plait({"--version"}, 3).out, ::testing::MatchesRegex("plait [0-9.]+\n"));
  for (const int ranks : {1, 3}) {
    const Outcome outcome = run_plait({"tflop"}, ranks);
    EXPECT_EQ(outcome.status, 2);
    EXPECT_EQ(outcome.out, "");
    EXPECT_EQ(count_occurrences(outcome.err, "'tflops'"), 1);
  }
}

TEST(Program, AnOutputThatCannotBeWrittenIsABadArgument) {
  const ScratchFolder folder;
  const std::string text = folder.write("loss.txt", "1,2.5\n");
  for (const Words& arguments : {Words{"tokenize", text, "--tokenizer=bytes", "--out=/proc/a.bin"},
                                 Words{"report", text, "--out=/proc/a.html"},
                                 Words{"generate", "--prompt=a", "--logits=/proc/a"}}) {
    const Outcome outcome = run_plait(arguments);
    EXPECT_EQ(outcome.status, 2) << arguments[0];
    EXPECT_THAT(outcome.err, HasSubstr("cannot be written"));
    EXPECT_EQ(outcome.out, "");
  }
}

const Command tiny_generation = {"generate",         "model.layers=1",
                                 "model.hidden=16",  "train.device=cpu",
                                 "--prompt",         "a",
                                 "--max-new-tokens", "3"};

TEST(Program, AResultThatIsLostOnAFullDiskIsAFailure) {
  Command command = plait_command(tiny_generation);
  command.insert(command.begin(), {"sh", "-c", R"("$@" >/dev/full)", "-"});
  const Outcome outcome = run_command(command);
  EXPECT_EQ(outcome.status, 1);
  EXPECT_THAT(outcome.err, HasSubstr("standard output"));
}

TEST(Program, LogitsReplaceEarlierLogitsButNoOtherFile) {
  const ScratchFolder folder;
  const auto status_for = [](const std::string& file) {
    Command command = tiny_generation;
    command.insert(command.end(), {"--logits", file});
    return run_plait(command).status;
  };
  EXPECT_EQ(status_for(folder / "logits.bin"), 0);
  EXPECT_EQ(status_for(folder / "logits.bin"), 0);
  EXPECT_EQ(status_for(folder.write("notes.txt", "What I have written so far")), 2);
  EXPECT_EQ(folder.read("notes.txt"), "What I have written so far");
}

TEST(Program, ANumberOutOfRangeIsToldTheWholeRange) {
  const std::string config = source_path("configs/shakespeare.yaml");
  EXPECT_THAT(run_plait({"plan", config, "optimizer.lr=1e38"}).err, HasSubstr("from 0 to 1e30"));
  EXPECT_THAT(run_plait({"plan", config, "optimizer.eps=1e-50"}).err, HasSubstr("from 1e-45"));
}

// 72 r S L H^2 (1 + S / 6H + V / 12LH) / devices, and with 96 and 16 for 72 and 12.
TEST(Tflops, FollowsMegatronsFormula) {
  Words arguments = {"tflops",      "--samples-per-s=35", "--seq-len=2048",
                     "--layers=24", "--hidden=2048",      "--vocab=50528"};
  EXPECT_THAT(run_plait(arguments).err, HasSubstr("--devices"));
  arguments.emplace_back("--devices=0");
  EXPECT_EQ(run_plait(arguments).status, 2);
  arguments.back() = "--devices=8";
  EXPECT_EQ(run_plait(arguments).out, "81.33\n");
  arguments.emplace_back("--recompute");
  EXPECT_EQ(run_plait(arguments).out, "106.58\n");
}

}  // namespace
}  // namespace plait::testing
