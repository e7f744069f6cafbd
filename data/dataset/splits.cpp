#include "data/dataset/splits.h"

#include <algorithm>
#include <optional>

#include <fmt/ranges.h>

#include "core/error.h"
#include "data/dataset/data_format.h"
#include "data/words.h"

namespace plait {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view digits = "0123456789";
constexpr std::string_view separators = "-_. ";

// Such as ".jsonl", also for a.JSONL.gz.
std::string ending_of(const fs::path& file) {
  return lower_case(uncompressed(file).extension().string());
}

// Readers' notes, and what the `datasets` library keeps beside the data, are none.
bool is_data(const fs::path& file) {
  const std::string name = lower_case(file.filename().string());
  const std::string stem = name.substr(0, name.find('.'));
  for (const char* side_file :
       {"readme", "license", "licence", "dataset_info", "dataset_infos", "dataset_dict"}) {
    if (stem == side_file) return false;
  }
  return data_format(file) != DataFormat::text || ending_of(file) == ".txt";
}

std::optional<std::string> split_called(std::string_view word) {
  static const std::map<std::string, std::string> splits = {
      {"train", "train"},      {"training", "train"}, {"validation", "validation"},
      {"valid", "validation"}, {"val", "validation"}, {"dev", "validation"},
      {"test", "test"},        {"testing", "test"},   {"eval", "test"},
      {"evaluation", "test"}};
  const auto found = splits.find(lower_case(word));
  return found == splits.end() ? std::nullopt : std::optional(found->second);
}

struct Place {
  std::string split;  // Empty if the file has none.
  fs::path series;    // The start of a pattern.
};

Place place_of(const fs::path& file) {
  const std::string stem = uncompressed(file).stem();
  fs::path folder;
  for (const fs::path& part : file.parent_path()) {
    folder /= part;
    if (const auto split = split_called(part.string())) return {*split, folder / "**/*"};
  }
  // A shard's name has its split in front, whatever that is called.
  constexpr std::string_view number = "-00000";
  const std::size_t of = stem.rfind("-of-");
  if (of != std::string::npos && of > number.size() && stem[of - number.size()] == '-' &&
      stem.find_first_not_of(digits, of - number.size() + 1) == of) {
    const std::string name = stem.substr(0, of - number.size());
    const std::size_t last = name.find_last_of(separators) + 1;
    return {split_called(name.substr(last)).value_or(name), folder / (name + "-*")};
  }
  // Otherwise a word of the name tells it, and any number after that word counts the parts.
  for (std::size_t begin = 0, end = 0; end < stem.size(); begin = end + 1) {
    end = std::min(stem.find_first_of(separators, begin), stem.size());
    const std::string word =
        stem.substr(begin, std::min(end, stem.find_first_of(digits, begin)) - begin);
    if (const auto split = split_called(word))
      return {*split, folder / (stem.substr(0, stem.find_first_of(digits, begin)) + "*")};
  }
  return {"", "**/*"};
}

}  // namespace

Splits::Splits(std::string name, const std::vector<fs::path>& files) : name_(std::move(name)) {
  for (const fs::path& file : files) {
    if (!is_data(file)) continue;
    const auto [split, series] = place_of(file);
    const std::string packing = uncompressed(file) == file ? "" : file.extension();
    const std::string pattern = series.string() + uncompressed(file).extension().string() + packing;
    (split.empty() ? unsplit_ : splits_[split])[pattern].push_back(file);
  }
}

std::vector<fs::path> Splits::files(const std::vector<std::string>& wanted) const {
  const auto split =
      std::ranges::find_if(wanted, [&](const std::string& name) { return has(name); });
  if (split != wanted.end()) {
    const std::vector<fs::path> files = files_of(*split);
    // A book called "The Last Train" must not keep the others out.
    for (const auto& [pattern, others] : unsplit_) {
      if (ending_of(others.front()) != ending_of(files.front())) continue;
      refuse(
          "{0}: {1} is named as the split {2}, but {3} is in no split. For all of them, write "
          "{0}/{4}. For the split alone, write {{path: {0}, split: {2}}}.",
          name_, files.front().string(), *split, others.front().string(), pattern);
    }
    return files;
  }
  // Shards of one name, such as data-00000-of-00008, are simply the data.
  if (splits_.size() == 1 && unsplit_.empty() && !split_called(splits_.begin()->first))
    return files_of(splits_.begin()->first);
  if (!splits_.empty()) refuse_to_choose(wanted.front());
  if (unsplit_.empty()) {
    refuse(
        "{}: has no file that ends in .txt, .jsonl, .json, .csv, .tsv, .parquet or .bin. Name its "
        "files by a pattern, or save them in one of these formats.",
        name_);
  }
  return only_one(unsplit_);
}

std::vector<fs::path> Splits::files_of(const std::string& split) const {
  const auto found = splits_.find(split_called(split).value_or(split));
  if (found == splits_.end()) refuse_to_choose(split);
  return only_one(found->second);
}

// Several are most often subsets, or the same records in two formats.
std::vector<fs::path> Splits::only_one(const Series& series) const {
  if (series.size() > 1) {
    refuse(
        "{0}: has {1} and {2}{3}, which may be other subsets or the same data twice. Name those "
        "that you want, as in {0}/{1}, or their folder.",
        name_, series.begin()->first, std::next(series.begin())->first,
        series.size() > 2 ? fmt::format(" and {} more", series.size() - 2) : "");
  }
  std::vector<fs::path> files = series.begin()->second;
  std::ranges::sort(files, {}, &fs::path::native);
  return files;
}

void Splits::refuse_to_choose(std::string_view wanted) const {
  if (splits_.empty()) refuse("{}: has no split {}, and no other. Leave it out.", name_, wanted);
  std::vector<std::string_view> names;
  names.reserve(splits_.size());
  for (const auto& [name, series] : splits_) names.push_back(name);
  refuse(
      "{0}: has no split {1}, but {2:.300}. Name one, as in {{path: {0}, split: {3}}}, or its "
      "files.",
      name_, wanted, fmt::format("{}", fmt::join(names, ", ")), names.front());
}

std::vector<fs::path> files_within(const fs::path& folder) {
  std::vector<fs::path> files;
  try {
    for (fs::recursive_directory_iterator entry(folder), end; entry != end; ++entry) {
      if (entry->path().filename().string().starts_with('.')) {
        entry.disable_recursion_pending();
      } else if (!entry->is_directory()) {
        files.push_back(entry->path().lexically_relative(folder));
      } else if (entry->is_symlink()) {
        refuse("{}: is a link to a folder, which could lead in a circle. Name it by itself.",
               entry->path().string());
      }
    }
  } catch (const fs::filesystem_error& error) {
    refuse("{}: cannot be listed: {}.", folder.string(), error.code().message());
  }
  return files;
}

}  // namespace plait
