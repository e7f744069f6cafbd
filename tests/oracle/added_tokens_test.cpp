// Under LoRA, the rows of added tokens are trained, and no others.

#include <fmt/format.h>
#include <gmock/gmock.h>

#include "data/json.h"
#include "data/weights/weight_folder.h"
#include "tests/oracle/checks.h"
#include "tests/support/program.h"

namespace plait::testing {
namespace {

namespace fs = std::filesystem;

constexpr int old_ids = 43;
constexpr int added_ids = 24;

// The letters from 'A' on, and then the tokens <0>, <1> and so on.
std::string tokenizer_json(int letters, int added) {
  Json json = {{"pre_tokenizer", {{"type", "ByteLevel"}, {"add_prefix_space", false}}},
               {"model", {{"type", "BPE"}, {"merges", Json::array()}}},
               {"added_tokens", Json::array()}};
  for (int id = 0; id < letters; ++id) json["model"]["vocab"][std::string(1, 'A' + id)] = id;
  for (int i = 0; i < added; ++i) {
    json["added_tokens"].push_back(
        {{"id", letters + i}, {"content", fmt::format("<{}>", i)}, {"special", true}});
  }
  return json.dump();
}

class AddedTokens : public ::testing::TestWithParam<std::string> {
 protected:
  AddedTokens() {
    scratch.write("tokenizer/tokenizer.json", tokenizer_json(old_ids, added_ids));
    std::string text;
    for (int i = 0; i < 80; ++i) text += fmt::format("<{}>AB<22>CD<23>", i % 22);
    scratch.write("text.txt", text);
  }

  static std::string plait(const Command& arguments, int ranks = 1) {
    const Outcome outcome = run_plait(arguments, ranks);
    EXPECT_EQ(outcome.status, 0) << outcome.err << outcome.out;
    return outcome.out;
  }

  Command arguments(const std::string& command, const std::string& run, const Command& more) const {
    return joined(joined({command, source_path("tests/oracle/train.yaml"),
                          "model.pretrained=" + model.string(),
                          "data.tokenizer=" + (scratch / "tokenizer").string(),
                          "data.train=" + (scratch / "text.txt").string(), "lora.rank=2",
                          "train.threads=1", "output=" + (scratch / run).string()},
                         {"parallel.tensor.grain=4"}),
                  more);
  }

  Json last_step(const std::string& run) const {
    const std::string lines = scratch.read(run + "/metrics.jsonl");
    return Json::parse(lines.substr(lines.rfind('{')));
  }

  Json continuation(const std::string& source) const {
    return Json::parse(plait({"generate", "model.pretrained=" + (scratch / source).string(),
                              "train.device=cpu", "--prompt=<3>A", "--temperature=0", "--json",
                              "--ignore-eos", "--max-new-tokens=5"}))["ids"][0];
  }

  // For each row of an exported table, whether it differs from the base's. New rows do if they
  // differ from the next, since they all start alike.
  std::vector<bool> changed_rows(const std::string& name, const std::string& out) const {
    const StoredTensor table = open_weight_folder(scratch / out).at(name);
    const std::vector<float> ours = values_of(table);
    std::vector<float> before = values_of(open_weight_folder(model).at(name));
    const Index width = table.shape[1];
    if (before.size() < ours.size()) {
      before.insert(before.end(), ours.begin() + (old_ids + 1) * width, ours.end());
      before.resize(ours.size());
    }
    std::vector<bool> changed;
    for (Index at = 0; at < std::ssize(ours); at += width) {
      changed.push_back(!std::equal(&ours[at], &ours[at] + width, &before[at]));
    }
    return changed;
  }

  void expect_changed_rows(const std::string& out, int first, int end) const {
    int tables = 0;
    for (const auto& [name, tensor] : open_weight_folder(model)) {
      if (tensor.shape.size() != 2 || tensor.shape[0] != old_ids) continue;
      const std::vector<bool> changed = changed_rows(name, out);
      for (int row = 0; row < std::ssize(changed); ++row) {
        EXPECT_EQ(changed[row], first <= row && row < end) << name << " " << row;
      }
      ++tables;
    }
    EXPECT_GT(tables, 0);
  }

  fs::path model = source_path("tests/oracle/models") / GetParam();
  ScratchFolder scratch;
};

TEST_P(AddedTokens, AreLearnedAndReachBothKindsOfExport) {
  plait(arguments("train", "run", {"train.steps=150", "optimizer.lr=0.03"}));
  const Json expected = {1, old_ids + 22, 2, 3, old_ids + 23};
  EXPECT_EQ(continuation("run"), expected);
  plait({"export", scratch / "run", scratch / "merged"});
  EXPECT_EQ(continuation("merged"), expected);
  expect_changed_rows("merged", old_ids, old_ids + added_ids);
  plait({"export", scratch / "run", scratch / "peft", "--adapter"});
  EXPECT_EQ(continuation("peft"), expected);
}

// With so large an epsilon, Adam's first update is nearly the gradient itself.
TEST_P(AddedTokens, GetTheGradientOfTheirRowsInAWholeTable) {
  const Command one_step = {"train.steps=1",
                            "optimizer={weight_decay: 0, eps: 1, clip_norm: 0, lr: 1}"};
  plait(arguments("train", "rows", one_step));
  plait(arguments("train", "whole", joined(one_step, {"lora.also_train=[tokens, head]"})));
  plait({"export", scratch / "rows", scratch / "a"});
  plait({"export", scratch / "whole", scratch / "b"});
  for (const auto& [name, table] : open_weight_folder(scratch / "a")) {
    if (table.shape.size() != 2 || table.shape[0] != old_ids + added_ids) continue;
    const std::vector<float> alone = values_of(table);
    const std::vector<float> whole = values_of(open_weight_folder(scratch / "b").at(name));
    const Index first = old_ids * table.shape[1];
    EXPECT_LT(largest_difference(std::span(alone).subspan(first), std::span(whole).subspan(first)),
              1e-6)
        << name;
    EXPECT_GT(largest_difference(alone, whole), 1e-3) << name;
  }
}

// Of three tensor ranks, the first has none of the added rows, and the others share them.
TEST_P(AddedTokens, GiveTheSameBitsOnAnyLayoutAndAcrossAResume) {
  const Command exact = {"train.exact=true"};
  plait(arguments("train", "alone", exact));
  plait(arguments("train", "split", joined(exact, {"train.steps=2", "parallel.tensor.size=3"})), 3);
  const Command every_axis = {"parallel={data: {zero: 3}, pipeline: {size: 2}, recompute: 1}",
                              "parallel.tensor={size: 2, sequence_parallel: true}"};
  plait(arguments("train", "split", joined(exact, every_axis)), 8);
  EXPECT_EQ(last_step("split").at("state_hash"), last_step("alone").at("state_hash"));
  plait(
      arguments("parity", "none", {"parallel.tensor.size=3", "train.steps=2", "--against=single"}),
      3);
}

TEST_P(AddedTokens, AreTrainedInTheSpareRowsOfAPaddedVocabularyToo) {
  fs::copy(model, scratch / "base");
  model = scratch / "base";
  scratch.write("base/tokenizer.json", tokenizer_json(38, 0));
  scratch.write("tokenizer/tokenizer.json", tokenizer_json(38, 2));
  std::string text;
  for (int i = 0; i < 80; ++i) text += "A<0>B<1>";
  scratch.write("text.txt", text);
  plait(arguments("train", "run", {}));
  plait({"export", scratch / "run", scratch / "merged"});
  expect_changed_rows("merged", 38, 40);
}

// Tied, and untied with a bias.
INSTANTIATE_TEST_SUITE_P(Models, AddedTokens, ::testing::Values("gpt2", "codegen"),
                         [](const auto& model) { return model.param; });

}  // namespace
}  // namespace plait::testing
