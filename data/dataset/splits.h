#pragma once

#include <filesystem>
#include <map>
#include <string>
#include <string_view>
#include <vector>

namespace plait {

// A data set's files by split, as their names tell: train.jsonl, test/a.csv, wiki.valid.txt or
// train_sft-00000-of-00003.parquet. Whatever could be meant in two ways is refused.
class Splits {
 public:
  // `files` are paths within the data set, which messages call `name`.
  Splits(std::string name, const std::vector<std::filesystem::path>& files);

  bool has(std::string_view split) const { return splits_.contains(split); }

  // The first of `wanted` that there is, in the order of the names' bytes. A data set without
  // splits gives all of its data.
  std::vector<std::filesystem::path> files(const std::vector<std::string>& wanted) const;
  // The same for a split that the user has named, which must be there.
  std::vector<std::filesystem::path> files_of(const std::string& split) const;

 private:
  // Files that are parts of one whole, under a pattern that matches them.
  using Series = std::map<std::string, std::vector<std::filesystem::path>>;

  std::vector<std::filesystem::path> only_one(const Series& series) const;
  [[noreturn]] void refuse_to_choose(std::string_view wanted) const;

  std::string name_;
  std::map<std::string, Series, std::less<>> splits_;
  Series unsplit_;
};

// The paths within it of a folder's files, to any depth. Hidden ones are left out.
std::vector<std::filesystem::path> files_within(const std::filesystem::path& folder);

}  // namespace plait
