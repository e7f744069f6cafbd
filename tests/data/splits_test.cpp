#include "data/dataset/splits.h"

#include "data/dataset/file_names.h"
#include "tests/support/errors.h"
#include "tests/support/scratch_folder.h"

namespace plait::testing {
namespace {

using ::testing::AllOf;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::ThrowsMessage;
using Paths = std::vector<std::filesystem::path>;

Paths training_files(const Paths& files) { return Splits("set", files).files({"train"}); }

auto is_refused_naming(const std::string& one, const std::string& other) {
  return ThrowsMessage<InputError>(AllOf(HasSubstr(one), HasSubstr(other)));
}

TEST(Splits, AreToldByTheNamesThatPeopleGive) {
  struct Case {
    Paths train, validation, others;
  };
  const std::vector<Case> cases = {
      {{"train.jsonl"}, {"validation.jsonl"}, {"test.jsonl", "README.md", "dataset_infos.json"}},
      {{"data/train-00000-of-00002-a1.parquet", "data/train-00001-of-00002-7f.parquet"},
       {"data/validation-00000-of-00001-c3.parquet"},
       {"data/unsupervised-00000-of-00001.parquet", "stats.json"}},
      {{"train/a.txt", "train/more/test.txt"}, {"dev/a.txt"}, {"LICENSE.txt"}},
      {{"wiki.train.txt"}, {"wiki.valid.txt"}, {"wiki.test.txt"}},
      {{"web_train_000001.bin", "web_train_000002.bin"}, {"web_val_000000.bin"}, {}},
      {{"en/c4-train.00000-of-01024.json.gz"}, {"en/c4-validation.00000-of-00008.json.gz"}, {}},
      {{"Train1.CSV", "Train2.CSV"}, {"My Val.csv"}, {"notes.docx"}}};
  for (const auto& [train, validation, others] : cases) {
    Paths all = others;
    all.insert(all.end(), train.rbegin(), train.rend());
    all.insert(all.end(), validation.begin(), validation.end());
    EXPECT_EQ(training_files(all), train);
    EXPECT_EQ(Splits("set", all).files({"validation", "test"}), validation);
  }
}

TEST(Splits, DataWithoutAnyIsTakenWhole) {
  const Paths books = {"a/contest.txt", "b/trains.txt", "valley.txt"};
  EXPECT_EQ(training_files(books), books);
  const Paths shards = {"data-00000-of-00002.parquet", "data-00001-of-00002.parquet"};
  EXPECT_EQ(training_files(shards), shards);
}

TEST(Splits, WhatCouldBeMeantInTwoWaysIsRefusedWithBoth) {
  const auto training_on = [](const Paths& files) { return [files] { training_files(files); }; };
  EXPECT_THAT(training_on({"main/train.parquet", "socratic/train.parquet"}),
              is_refused_naming("main/train*", "socratic/train*"));
  EXPECT_THAT(training_on({"train.csv", "train.jsonl"}), is_refused_naming(".csv", ".jsonl"));
  EXPECT_THAT(training_on({"a.jsonl", "a.jsonl.gz"}), is_refused_naming(".jsonl ", ".jsonl.gz"));
  EXPECT_THAT(training_on({"the last train.txt", "emma.txt"}),
              is_refused_naming("the last train.txt", "emma.txt"));
  EXPECT_THAT(training_on({"test.jsonl"}), is_refused_naming("no split train", "test"));
  EXPECT_THAT(training_on({"train/data.arrow"}), is_refused_naming("set", ".parquet"));

  const Paths stages = {"train_gen-00000-of-00001.parquet", "train_sft-00000-of-00001.parquet"};
  EXPECT_THAT(training_on(stages), is_refused_naming("train_gen", "train_sft"));
  EXPECT_THAT(Splits("set", stages).files_of("train_sft"), ElementsAre(stages[1]));
}

TEST(Splits, AFolderStandsForItsTrainingFilesWithoutTheHiddenOnes) {
  const ScratchFolder folder;
  for (const char* name :
       {"train/a.txt", "train/._a.txt", "train/.ipynb_checkpoints/a.txt", "test/a.txt"})
    folder.write(name, "text");
  EXPECT_THAT(files_named({folder.path()}), ElementsAre(folder / "train/a.txt"));
  EXPECT_THAT(files_named({folder / ""}), ElementsAre(folder / "train/a.txt"));
}

}  // namespace
}  // namespace plait::testing
