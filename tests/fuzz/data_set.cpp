// The hub's list of a data set's files, and the splits that their names make. No file that is
// chosen lies outside the data set, or in two splits.

#include "data/hub/data_set.h"

#include <algorithm>

#include "data/dataset/splits.h"
#include "tests/fuzz/fuzz.h"

namespace plait::testing {
namespace {

void read(std::string_view input, const ScratchFolder& /*folder*/) {
  std::vector<std::filesystem::path> files;
  for (const auto& [file, bytes] : Listing::parse(input, "listing").bytes) {
    if (!("root" / file).lexically_normal().string().starts_with("root/") || bytes < 0)
      fail("a file lies outside the data set, or has no size");
    files.push_back(file);
  }
  const Splits splits("data", files);
  const std::vector<std::filesystem::path> train = splits.files({"train"});
  if (train.empty()) fail("a split is empty");
  for (const std::filesystem::path& file : splits.files_of("validation")) {
    if (std::ranges::count(train, file) > 0) fail("validation data is trained on");
  }
}

}  // namespace
}  // namespace plait::testing

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  return plait::testing::fuzz(data, size, plait::testing::read);
}
