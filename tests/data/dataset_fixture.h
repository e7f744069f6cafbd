#pragma once

#include <fstream>
#include <string>
#include <vector>

#include "core/mapped.h"
#include "data/dataset/corpus.h"
#include "tests/support/errors.h"
#include "tests/support/reports.h"
#include "tests/support/scratch_folder.h"

namespace plait::testing {

using Ids = std::vector<TokenId>;

template <class Number>
std::string packed(const std::vector<Number>& numbers) {
  return {reinterpret_cast<const char*>(numbers.data()), numbers.size() * sizeof(Number)};
}

inline Ids ids_of(const TokenStream& stream) {
  Ids ids(stream.size());
  stream.read(0, ids);
  return ids;
}

inline std::string text_of(const Ids& ids) { return {ids.begin(), ids.end()}; }

inline TokenStream open_corpus(const std::vector<std::filesystem::path>& paths,
                               const CorpusOptions& options) {
  const auto entries =
      mapped(paths, [](const std::filesystem::path& path) { return DataEntry{path}; });
  return open_train_and_validation({.train = entries}, options).train.front().tokens;
}

// Writes files, and opens them with the `bytes` tokenizer and a cache of its own.
class DatasetFixture : public ::testing::Test {
 protected:
  TokenStream open(std::string_view name) { return open_corpus({folder / name}, options); }
  TokenStream open(std::string_view name, std::string_view bytes) {
    folder.write(name, bytes);
    return open(name);
  }
  auto opening(const std::string& name, const std::string& bytes) {
    return [=, this] { open(name, bytes); };
  }
  void put(std::string_view name, Index offset, std::string_view bytes) {
    std::fstream(folder / name, std::ios::in | std::ios::out).seekp(offset) << bytes;
  }

  ScratchFolder folder;
  std::string notes;
  CorpusOptions options{
      .vocabulary = 100'000, .cache_folder = folder / "cache", .reporter = recording(notes)};
};

}  // namespace plait::testing
