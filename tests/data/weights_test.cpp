#include <cmath>
#include <numeric>

#include "data/weights/pickle.h"
#include "data/weights/safetensors.h"
#include "data/weights/torch_file.h"
#include "data/weights/weight_folder.h"
#include "tests/support/errors.h"
#include "tests/support/program.h"
#include "tests/support/scratch_folder.h"

namespace plait::testing {
namespace {

using ::testing::ElementsAre;

std::string fixture(const std::string& name) {
  const InputFile file(source_path("tests/data/fixtures/" + name));
  return file.read(0, file.size());
}

std::string replaced(std::string text, std::string_view from, std::string_view to) {
  return text.replace(text.find(from), from.size(), to);
}

std::vector<float> values(const StoredTensor& tensor, std::optional<Region> region = {}) {
  const Index rows = tensor.shape.size() == 2 ? tensor.shape[0] : 1;
  if (!region) region = {{0, rows}, {0, tensor.shape.back()}};
  std::vector<float> out(region->size());
  tensor.read(*region, out);
  return out;
}

// The files that PyTorch and safetensors wrote.
class WeightFile : public ::testing::TestWithParam<std::string> {
 protected:
  StoredTensors open(std::string_view bytes) const {
    const bool is_torch = GetParam().ends_with(".bin");
    folder.write(is_torch ? "pytorch_model.bin" : "model.safetensors", bytes);
    return open_weight_folder(folder.path());
  }

  ScratchFolder folder;
};

TEST_P(WeightFile, GivesEveryTypeAndView) {
  const StoredTensors tensors = open(fixture(GetParam()));
  EXPECT_THAT(values(tensors.at("matrix"), Region{{1, 3}, {1, 3}}), ElementsAre(5, 6, 9, 10));
  EXPECT_THAT(values(tensors.at("transposed"), Region{{2, 4}, {0, 3}}),
              ElementsAre(2, 6, 10, 3, 7, 11));
  EXPECT_EQ(values(tensors.at("transposed").transposed()), values(tensors.at("matrix")));
  EXPECT_THAT(values(tensors.at("window")), ElementsAre(5, 7, 9, 11));
  EXPECT_THAT(values(tensors.at("half")), ElementsAre(1.5, -65504, 0x1p-24));
  EXPECT_THAT(values(tensors.at("brain")), ElementsAre(-2.5, 0x1p100));
  EXPECT_FALSE(tensors.at("mask").type);
  EXPECT_THAT(tensors.at("scalar").shape, ElementsAre());
}

TEST_P(WeightFile, IsRefusedWhereverItIsCut) {
  const std::string whole = fixture(GetParam());
  for (std::size_t size = 0; size < whole.size(); size += 1 + size / 40) {
    EXPECT_THAT([&] { open(whole.substr(0, size)); }, refuses("model.")) << size;
  }
  EXPECT_THAT([&] { open(whole.substr(0, whole.size() - 1)); }, refuses("model."));
}

TEST_P(WeightFile, WithAWrongByteIsReadOrRefused) {
  const std::string whole = fixture(GetParam());
  int refusals = 0;
  for (std::size_t at = 0; at < whole.size(); at += 3) {
    std::string bytes = whole;
    bytes[at] = static_cast<char>(bytes[at] ^ (1 << at % 8));
    try {
      for (const auto& [name, tensor] : open(bytes)) {
        if (tensor.type && (tensor.shape.size() == 1 || tensor.shape.size() == 2)) values(tensor);
      }
    } catch (const InputError&) {
      ++refusals;
    }
  }
  EXPECT_GT(refusals, 50);
}

TEST_P(WeightFile, AGitLfsPointerIsNamed) {
  EXPECT_THAT([&] { open("version https://git-lfs.github.com/spec/v1\n"); }, refuses("git lfs"));
}

INSTANTIATE_TEST_SUITE_P(, WeightFile,
                         ::testing::Values("zip.bin", "protocol4.bin", "legacy.bin",
                                           "tensors.safetensors"));

auto opening_torch_file(const std::string& bytes) {
  return [bytes] { open_torch_file(ScratchFolder().write("a.bin", bytes)); };
}

TEST(Pickle, ANameOutsideTheListIsRefused) {
  EXPECT_THAT(opening_torch_file("\x80\x02"
                                 "cbuiltins\nprint\n)R."),
              refuses("builtins.print", "never runs"));
  EXPECT_THAT(opening_torch_file("\x8c\x05torch\x8c\x04load\x93."), refuses("torch.load"));
}

TEST(Pickle, LyingSizesAreRefused) {
  EXPECT_THAT(opening_torch_file("X\xff\xff\xff\x7f"
                                 "a."),
              refuses("cut short"));
  EXPECT_THAT(opening_torch_file("Nr\xff\xff\xff\x7f."), refuses("objects"));
  EXPECT_THAT(opening_torch_file(std::string(max_pickle_objects + 9, 'N')), refuses("more than"));
  // The matrix's shape (3, 4) becomes (9, 4), and then its strides (4, 1) become (9, 1).
  for (const auto& [from, to] : {std::pair{"K\3K\4", "K\tK\4"}, {"K\4K\1", "K\tK\1"}}) {
    EXPECT_THAT(opening_torch_file(replaced(fixture("legacy.bin"), from, to)),
                refuses("matrix", "outside"));
  }
}

auto opening_safetensors(const std::string& header, std::uint64_t length = 0) {
  if (length == 0) length = header.size();
  const std::string bytes =
      std::string(reinterpret_cast<const char*>(&length), 8) + header + std::string(16, '\0');
  return [bytes] { open_safetensors(ScratchFolder().write("a.safetensors", bytes)); };
}

TEST(Safetensors, ALyingHeaderIsRefused) {
  const auto entry = [](std::string_view shape, std::string_view offsets) {
    return fmt::format(R"({{"dtype":"F32","shape":{},"data_offsets":{}}})", shape, offsets);
  };
  const auto with = [&](std::string_view shape, std::string_view offsets) {
    return opening_safetensors("{\"a\":" + entry(shape, offsets) + "}");
  };
  EXPECT_NO_THROW(with("[2,2]", "[0,16]")());
  EXPECT_THAT(with("[2,3]", "[0,16]"), refuses("16 bytes", "[2, 3]"));
  EXPECT_THAT(with("[2,3]", "[0,24]"), refuses("cut short"));
  EXPECT_THAT(with("[4294967296,4294967296]", "[0,0]"), refuses("damaged"));
  EXPECT_THAT(with("[-2,-2]", "[0,16]"), refuses("a.shape[0] is -2"));
  EXPECT_THAT(with("[2,2]", "[16,0]"), refuses("a.data_offsets"));
  EXPECT_THAT(opening_safetensors("{\"a\":" + entry("[3]", "[0,12]") +
                                  ",\"b\":" + entry("[2]", "[8,16]") + "}"),
              refuses("share byte"));
  EXPECT_THAT(opening_safetensors("[]"), refuses("an object"));
  EXPECT_THAT(opening_safetensors("{}", std::uint64_t{1} << 63), refuses("limit"));
}

TEST(Safetensors, HalfPrecisionRoundsToEvenAndOverflows) {
  const ScratchFolder folder;
  SafetensorsWriter writer(folder / "a", {{"a", DType::f16, {6}}});
  writer.append(std::vector<float>{2049, 2051, 0x1.8p-24F, 0x1p-25F, 65519, -65520});
  writer.commit();
  EXPECT_THAT(values(open_safetensors(folder / "a").at("a")),
              ElementsAre(2048, 2052, 0x1p-23, 0, 65504, -INFINITY));
}

TEST(Safetensors, RegionsLargerThanTheBufferAreReadBothWaysRound) {
  const ScratchFolder folder;
  std::vector<float> numbers(701 * 503);
  std::iota(numbers.begin(), numbers.end(), 0);
  SafetensorsWriter writer(folder / "a", {{"a", DType::f32, {701, 503}}});
  writer.append(numbers);
  writer.commit();
  const StoredTensor tensor = open_safetensors(folder / "a").at("a");
  EXPECT_TRUE(values(tensor) == numbers);
  std::vector<float> expected;
  for (int column = 3; column < 500; ++column) {
    for (int row = 1; row < 701; ++row) expected.push_back(row * 503 + column);
  }
  EXPECT_TRUE(values(tensor.transposed(), Region{{3, 500}, {1, 701}}) == expected);
}

TEST(ShardIndex, MustNameFilesInItsFolderThatHoldTheTensors) {
  const ScratchFolder folder;
  folder.write("model/shard", fixture("tensors.safetensors"));
  folder.write("outside", fixture("tensors.safetensors"));
  const auto opening = [&](const std::string& entry) {
    folder.write("model/model.safetensors.index.json", "{\"weight_map\": {" + entry + "}}");
    return [&] { return open_weight_folder(folder / "model"); };
  };
  EXPECT_EQ(opening(R"("half": "shard", "brain": "shard")")().size(), 2);
  EXPECT_THAT(opening(R"("half": "../outside")"), refuses("not directly inside"));
  EXPECT_THAT(opening(R"("absent": "shard")"), refuses("lacks absent"));
  EXPECT_THAT(opening(R"("half": "absent")"), refuses("absent:"));
}

}  // namespace
}  // namespace plait::testing
