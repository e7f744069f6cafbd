#include <array>
#include <cmath>
#include <fstream>

#include <gmock/gmock.h>

#include "core/clock.h"
#include "core/units.h"
#include "tests/checkpoint/tiny_run.h"
#include "tests/support/errors.h"

namespace plait::testing {
namespace {

namespace fs = std::filesystem;
using ::testing::AllOf;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::ThrowsMessage;

// Element (r, c) is 1000 r + c.
std::vector<float> numbers(const CheckpointPiece& /*piece*/, const Region& region) {
  std::vector<float> out;
  for (Index row = region.rows.begin; row < region.rows.end; ++row) {
    for (Index column = region.columns.begin; column < region.columns.end; ++column) {
      out.push_back(1000 * row + column);
    }
  }
  return out;
}

std::vector<float> load(const Checkpoint& checkpoint, const Parameter& parameter,
                        const Region& region) {
  std::vector<float> out(region.size());
  checkpoint.reader(StateKind::weight)(parameter, region, out);
  return out;
}

// A parameter whose pieces span several blocks.
class Format : public ::testing::Test {
 protected:
  void save(const std::vector<Region>& regions) const {
    std::vector<std::string> manifests;
    for (const Region& region : regions) {
      std::vector<CheckpointPiece> pieces;
      if (!region.empty()) pieces.push_back({&parameter, StateKind::weight, region});
      manifests.push_back(write_rank_file(folder.path(), manifests.size(), pieces, numbers));
    }
    write_checkpoint_index(folder.path(), {R"({"a":1})", 7, 6, 112, {source}}, manifests);
  }

  void save_unevenly() const {
    save({{{0, 900}, {0, 400}}, {{0, 5}, {400, 700}}, {}, {{5, 900}, {400, 700}}});
  }

  std::vector<float> read(const Region& region) const {
    return load(Checkpoint(folder.path()), parameter, region);
  }

  auto opening() const {
    return [this] { Checkpoint(folder.path()).verify(); };
  }

  ScratchFolder folder;
  Parameter parameter{.name = "w", .rows = 900, .columns = 700};
  SavedSource source{.fingerprint = ~std::uint64_t{1}, .order = {.seq_len = 8, .shuffle_seed = 3}};
};

TEST_F(Format, ServesAnyRegionWhateverPiecesWereSaved) {
  save_unevenly();
  for (const Region& region :
       {parameter.whole(), Region{{4, 890}, {399, 402}}, {{899, 900}, {0, 1}}}) {
    EXPECT_TRUE(read(region) == numbers({}, region));
  }
  const CheckpointInfo info = Checkpoint(folder.path()).info();
  EXPECT_EQ(std::tie(info.model, info.step, info.adam_count, info.samples),
            std::tuple(R"({"a":1})", 7, 6, 112));
  ASSERT_EQ(info.sources.size(), 1);
  EXPECT_EQ(info.sources[0].fingerprint, source.fingerprint);
  EXPECT_EQ(info.sources[0].order, source.order);
}

TEST_F(Format, AMissingTensorOrAnotherShapeIsNamed) {
  save_unevenly();
  const Checkpoint checkpoint(folder.path());
  EXPECT_THAT([&] { checkpoint.require({parameter}, StateKind{"first_moment"}); },
              refuses("lacks w:first_moment"));
  parameter.rows = 899;
  EXPECT_THAT([&] { checkpoint.require({parameter}, StateKind::weight); },
              refuses("900 x 700", "899 x 700"));
}

TEST_F(Format, GapsOverlapsAndNonFiniteValuesAreNotSaved) {
  const auto does_not_tile = ThrowsMessage<RunError>(HasSubstr("tile"));
  EXPECT_THAT([&] { save({{{0, 899}, {0, 700}}}); }, does_not_tile);
  EXPECT_THAT([&] { save({{{0, 450}, {0, 700}}, {{449, 899}, {0, 700}}}); }, does_not_tile);
  CheckpointFileWriter writer(folder.path(), 0,
                              {{&parameter, StateKind::weight, {{0, 1}, {0, 1}}}});
  EXPECT_THAT([&] { writer.append(std::vector<float>{NAN}); },
              ThrowsMessage<Divergence>(AllOf(HasSubstr("w "), HasSubstr("finite"))));
}

TEST_F(Format, DamagedValuesAreFoundByWhoeverReadsThem) {
  save_unevenly();
  std::string bytes = folder.read("rank-00003.safetensors");
  bytes.back() ^= 1;
  folder.write("rank-00003.safetensors", bytes);
  EXPECT_NO_THROW(read({{0, 100}, {0, 700}}));
  EXPECT_THAT([&] { read(parameter.whole()); }, refuses("rank-00003", "checksum"));
  EXPECT_NO_THROW(Checkpoint(folder.path()).verify(0, 2));
  EXPECT_THAT([&] { Checkpoint(folder.path()).verify(1, 2); }, refuses("rank-00003", "checksum"));
  bytes.pop_back();
  folder.write("rank-00003.safetensors", bytes);
  EXPECT_THAT(opening(), refuses("rank-00003", "cut short"));
}

TEST_F(Format, ADamagedTableOrALyingIndexIsRefused) {
  save_unevenly();
  const std::string whole = folder.read(checkpoint_index_name);
  for (const auto& [from, to, message] : std::vector<std::array<const char*, 3>>{
           {"\"version\":3", "\"version\":4", "newer Plait"},
           {"\"side_files\":[]", R"("side_files":["../a"])", "not directly inside"},
           {"\"ranks\":4", "\"ranks\":3", "damaged where it lists w"},
           {"\"blocks\":5", "\"blocks\":4", "should have 224"},
           {"\"rows\":900", "\"rows\":901", "gap or overlap"},
           {"\"rows\":900", "\"rows\":900000000000", "whole number"}}) {
    edit_index(folder.path(), from, to);
    EXPECT_THAT(opening(), refuses(message)) << to;
    folder.write(checkpoint_index_name, whole);
  }
  std::string table = folder.read(block_table_name);
  table[8] ^= 4;
  folder.write(block_table_name, table);
  EXPECT_THAT(opening(), refuses("blocks.bin:"));
  folder.write(checkpoint_index_name, std::string(whole).replace(whole.find(":7,"), 2, ":8"));
  EXPECT_THAT(opening(), refuses("checkpoint.json", "checksum"));
}

TEST_F(Format, OnlyExactNamesAreListedNewestFirst) {
  for (const std::string name :
       {"step-000100", "step-000100.backup", "step-7", "step-1000000", "x"}) {
    folder.write(name + "/file", "");
  }
  folder.write("step-000300", "");
  EXPECT_THAT(checkpoints_in(folder.path()),
              ElementsAre(folder / "step-1000000", folder / "step-000100"));
}

// For a checkpoint whose pieces are one block each.
void rewrite_in_format_1(const fs::path& folder) {
  const CheckpointIndex index = read_checkpoint_index(folder);
  std::string text =
      R"({"format":"plait-checkpoint","version":1,"model":{},"step":1,"adam_count":1,"samples":1,)"
      R"("data_fingerprint":"0000000000000000","data_order":"","tensors":{)";
  for (const auto& [name, tensor] : index.tensors) {
    text += fmt::format(R"("{}":{{"rows":{},"columns":{},"pieces":[)", name, tensor.rows,
                        tensor.columns);
    for (const auto& [file, offset, region, checksum] : index.blocks_of(name)) {
      text += fmt::format(R"({{"file":"{}","rows":[{},{}],"columns":[{},{}],"xxh3":"{:016x}"}},)",
                          rank_file_name(file), region.rows.begin, region.rows.end,
                          region.columns.begin, region.columns.end, checksum);
    }
    text.back() = ']';
    text += "},";
  }
  text.back() = '}';
  write_index_text(folder, text);
  fs::remove(folder / block_table_name);
}

TEST_F(Format, ALyingIndexOfFormatOneIsRefused) {
  save({{{0, 300}, {0, 700}}, {{300, 600}, {0, 700}}, {{600, 900}, {0, 700}}});
  rewrite_in_format_1(folder.path());
  EXPECT_TRUE(read(parameter.whole()) == numbers({}, parameter.whole()));
  const std::string whole = folder.read(checkpoint_index_name);
  for (const auto& [from, to, message] : std::vector<std::array<const char*, 3>>{
           {"rank-00001", "../rank-00001", "../rank-00001"},
           {"[0,300]", "[0,299]", "it lacks w[0:299"},
           {"[600,900]", "[600,901]", "inside its tensor"},
           {"\"rows\":900", "\"rows\":901", "gap or overlap"}}) {
    edit_index(folder.path(), from, to);
    EXPECT_THAT(opening(), refuses(message)) << to;
    folder.write(checkpoint_index_name, whole);
  }
}

TEST_F(Format, TheOrderThatEarlierFormatsGaveInWordsBecomesFields) {
  save({{{0, 300}, {0, 700}}, {{300, 600}, {0, 700}}, {{600, 900}, {0, 700}}});
  rewrite_in_format_1(folder.path());
  const std::string whole = folder.read(checkpoint_index_name);
  for (const auto& [words, order] : std::vector<std::pair<std::string, SampleOrder>>{
           {"data.seq_len 8, data.shuffle false", {8}},
           {"data.seq_len 16, shuffled with train.seed 0, data.packing records", {16, 0, {}, true}},
           {"data.seq_len 4, data.shuffle false, train.objective masked with train.seed 9",
            {4, {}, 9}}}) {
    edit_index(folder.path(), R"(order":")", R"(order":")" + words);
    EXPECT_EQ(Checkpoint(folder.path()).info().sources.at(0).order, order) << words;
    folder.write(checkpoint_index_name, whole);
  }
}

TEST(EarlierRun, WhoseLongTextWasCutOffIsRefused) {
  const TinyRun run;
  run.scratch().write("pairs.jsonl", R"({"prompt": "q", "completion": "a"})");
  run.scratch().write("book.txt", std::string(300, 't'));
  const Job mixed = {
      1,
      {fmt::format("data.train=[{0}/pairs.jsonl, {0}/book.txt]", run.scratch().path().string())}};
  run.train(1, mixed);
  run.train(2, mixed);
  edit_index(run.checkpoint(2), R"(,"splits_texts":true)", "");
  expect_error(run.attempt(3, mixed), 2, {"checkpoint.allow_changed_data", "long texts"});
}

Index bytes_read_so_far() {
  std::string name;
  Index bytes = 0;
  std::ifstream("/proc/self/io") >> name >> bytes;
  return bytes;
}

TEST(Scale, LoadingFromMoreFilesThanStayOpenReadsEachOnce) {
  constexpr int ranks = 320;
  const ScratchFolder folder;
  std::vector<Parameter> parameters(8);
  for (int i = 0; i < 8; ++i) parameters[i] = {std::to_string(i), ranks, 4};
  std::vector<std::string> manifests(ranks);
  for (int rank = 0; rank < ranks; ++rank) {
    std::vector<CheckpointPiece> pieces;
    pieces.reserve(parameters.size());
    for (const Parameter& parameter : parameters) {
      pieces.push_back({&parameter, StateKind::weight, {{rank, rank + 1}, {0, 4}}});
    }
    manifests[rank] = write_rank_file(folder.path(), rank, pieces, numbers);
  }
  write_checkpoint_index(folder.path(), {}, manifests);

  for (const int version : {2, 1}) {
    if (version == 1) rewrite_in_format_1(folder.path());
    Index size = 0;
    for (const auto& file : fs::directory_iterator(folder.path())) size += file.file_size();
    const Index before = bytes_read_so_far();
    const Checkpoint checkpoint(folder.path());
    for (const Parameter& parameter : parameters) {
      EXPECT_TRUE(load(checkpoint, parameter, parameter.whole()) == numbers({}, parameter.whole()));
    }
    EXPECT_LT(bytes_read_so_far() - before, size + 4096) << "format " << version;
  }
}

// GPT-3 175B on 16 pipeline x 128 data x 8 tensor ranks under ZeRO, with zeros for its values.
class Gpt3 {
 public:
  static constexpr int ranks = 16'384;
  static constexpr Index hidden = 12'288;

  Gpt3() {
    buckets_[0].push_back({"tokens.weight", 50'304, hidden});
    for (int block = 0; block < 96; ++block) {
      for (const auto& [module, rows, columns] :
           {std::tuple("qkv", 3, 1), std::tuple("out", 1, 1), std::tuple("up", 4, 1),
            std::tuple("down", 1, 4)}) {
        const std::string name = fmt::format("blocks.{}.{}", block, module);
        buckets_[block].push_back({name + ".weight", rows * hidden, columns * hidden});
        buckets_[block].push_back({name + ".bias", 1, rows * hidden});
      }
    }
  }

  // Each piece, with its place in a file that has no header.
  std::string manifest_of(int rank) {
    std::string manifest;
    Index offset = 0;
    const int stage = rank / 1024;
    for (const std::vector<Parameter>& bucket : std::span(buckets_).subspan(6 * stage, 6)) {
      for (const auto& [parameter, region] : pieces_of(bucket, rank / 8 % 128, rank % 8)) {
        for (const StateKind kind :
             {StateKind::weight, StateKind{"first_moment"}, StateKind{"second_moment"}}) {
          StoredBlocks blocks;
          for (const Region& block : blocks_of_piece(region)) {
            blocks.push_back({rank, offset, block, checksum_of_zeros(block.size())});
            offset += 4 * block.size();
          }
          manifest += manifest_entry(*parameter, kind, blocks);
        }
      }
    }
    return manifest;
  }

  const Parameter& embedding() const { return buckets_[0][0]; }

 private:
  using Pieces = std::vector<std::pair<const Parameter*, Region>>;

  // A data rank has a run of the elements of its tensor rank's bucket, which may end within a row.
  static Pieces pieces_of(const std::vector<Parameter>& bucket, int data, int tensor) {
    Index size = 0;
    for (const Parameter& parameter : bucket) size += parameter.size() / 8;
    Range own = shard_of(size, 128, data);
    Pieces pieces;
    for (const Parameter& parameter : bucket) {
      Region part = parameter.whole();
      Range& split = parameter.rows > parameter.columns ? part.rows : part.columns;
      split = shard_of(split.size(), 8, tensor);
      const Index width = part.columns.size();
      for (Range left = intersect(own, {0, part.size()}); !left.empty();) {
        const Index column = left.begin % width;
        const Index rows = column == 0 ? std::max<Index>(1, left.size() / width) : 1;
        const Index columns = std::min(width - column, left.size());
        pieces.push_back({&parameter,
                          {Range{0, rows}.shifted(part.rows.begin + left.begin / width),
                           Range{0, columns}.shifted(part.columns.begin + column)}});
        left.begin += rows * columns;
      }
      own = own.shifted(-part.size());
    }
    return pieces;
  }

  std::uint64_t checksum_of_zeros(Index count) {
    const auto [entry, is_new] = checksums_.try_emplace(count);
    if (is_new) entry->second = checksum(std::span(zeros_).first(4 * count));
    return entry->second;
  }

  std::vector<std::vector<Parameter>> buckets_{96};
  std::vector<std::byte> zeros_ = std::vector<std::byte>(1 << 20);
  std::map<Index, std::uint64_t> checksums_;
};

TEST(Scale, TheIndexOfGpt3OnSixteenThousandRanksIsWrittenAndOpened) {
  const ScratchFolder folder;
  Gpt3 model;
  std::vector<std::string> manifests(Gpt3::ranks);
  for (int rank = 0; rank < Gpt3::ranks; ++rank) manifests[rank] = model.manifest_of(rank);
  const double start = seconds_now();
  write_checkpoint_index(folder.path(), {}, manifests);
  const double written = seconds_now();

  // Opening it and reading a row fetch a small part of the table.
  fs::resize_file(folder.write(rank_file_name(0), ""), 200 << 20);
  const Index before = bytes_read_so_far();
  const Region row{{7, 8}, {0, Gpt3::hidden}};
  EXPECT_TRUE(load(Checkpoint(folder.path()), model.embedding(), row) ==
              std::vector<float>(Gpt3::hidden));
  EXPECT_LT(bytes_read_so_far() - before, 2 << 20);
  const double opened = seconds_now();

  const CheckpointIndex index = read_checkpoint_index(folder.path());
  Index elements = 0;
  for (const auto& [name, tensor] : index.tensors) {
    for (const StoredBlock& block : index.blocks_of(name)) elements += block.region.size();
  }
  EXPECT_EQ(elements, 3 * (96 * (12 * Gpt3::hidden + 9) + 50'304) * Gpt3::hidden);
  fmt::print(
      "Written in {:.2f} s, opened in {:.2f} s, all {} read in {:.2f} s. {} of JSON, {} of "
      "table.\n",
      written - start, opened - written, counted(index.block_count, "block"),
      seconds_now() - opened, format_bytes(file_size(folder / checkpoint_index_name)),
      format_bytes(file_size(folder / block_table_name)));
}

}  // namespace
}  // namespace plait::testing
