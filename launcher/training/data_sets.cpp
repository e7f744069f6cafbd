#include "launcher/training/data_sets.h"

#include "core/error.h"
#include "core/file.h"
#include "core/mapped.h"
#include "data/dataset/splits.h"
#include "data/hub/data_set.h"

namespace plait {
namespace {

namespace fs = std::filesystem;

// A folder, or its like on the hub.
class DataSet {
 public:
  static bool is_named_by(const DataEntry& entry) {
    std::error_code ignored;
    if (is_directory(entry.path, ignored) || is_on_hub(entry.path)) return true;
    if (!entry.split) return false;
    refuse("{}: is no folder or hub data set, so it has no split {}. Check the path.", entry.name,
           *entry.split);
  }

  DataSet(const fs::path& path, const Reporter& reporter)
      : path_(path),
        hub_(is_on_hub(path) ? std::make_unique<HubDataSet>(path, reporter) : nullptr),
        splits_(path, hub_ ? hub_->files() : files_within(path)) {}

  bool has(std::string_view split) const { return splits_.has(split); }

  void choose(DataEntry& entry, const std::vector<std::string>& usual, DataUse use) const {
    std::vector<fs::path> files;
    if (hub_) files = hub_->named_files();
    if (entry.split) files = splits_.files_of(*entry.split);
    if (files.empty()) files = splits_.files(usual);
    if (hub_ && use == DataUse::planning) files.resize(1);
    entry.split_files = hub_ ? hub_->fetch(files)
                             : mapped(files, [&](const fs::path& file) { return path_ / file; });
  }

 private:
  fs::path path_;
  std::unique_ptr<HubDataSet> hub_;
  Splits splits_;
};

void choose_files(std::vector<DataEntry>& entries, const std::vector<std::string>& usual,
                  DataUse use, const Reporter& reporter) {
  for (DataEntry& entry : entries) {
    if (entry.split_files.empty() && DataSet::is_named_by(entry))
      DataSet(entry.path, reporter).choose(entry, usual, use);
  }
}

std::vector<DataEntry> validation_splits_of(const std::vector<DataEntry>& train,
                                            const Reporter& reporter) {
  std::vector<DataEntry> entries;
  for (const DataEntry& entry : train) {
    if (entry.split || !DataSet::is_named_by(entry)) continue;
    if (!DataSet(entry.path, reporter).has("validation")) continue;
    entries.push_back({entry.path, entry.name, /*weight=*/{}, entry.field, entry.columns});
  }
  return entries;
}

}  // namespace

bool is_on_hub(const fs::path& path) {
  if (!HubDataSet::is_name(path) || is_taken(*path.begin())) return false;
  const fs::path name = uncompressed(*std::next(path.begin()));
  return data_format(name) == DataFormat::text && name.extension() != ".txt" &&
         name.extension() != ".idx";
}

DataConfig with_splits(DataConfig data, DataUse use, const KeyPlaces& keys,
                       const Reporter& reporter) {
  DataSources& sources = data.sources;
  if (!keys.has("data.validation") && !sources.has_validation())
    sources.validation = validation_splits_of(sources.train, reporter);
  if (use != DataUse::validation || sources.validation_fraction > 0)
    choose_files(sources.train, {"train"}, use, reporter);
  choose_files(sources.validation, {"validation", "test"}, use, reporter);
  if (use != DataUse::planning) choose_files(data.tasks, {"validation", "test"}, use, reporter);
  return data;
}

}  // namespace plait
