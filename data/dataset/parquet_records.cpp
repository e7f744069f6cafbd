#include <dlfcn.h>
#include <fmt/ranges.h>

#include "core/environment.h"
#include "core/error.h"
#include "core/file.h"
#include "data/dataset/containers.h"
#include "data/dataset/record.h"
#include "data/parquet/plugin.h"
#include "data/tokenizer/utf8.h"

namespace plait {
namespace {

namespace fs = std::filesystem;

std::optional<fs::path> find_plugin() {
  for (const fs::path& folder : plugin_folders()) {
    if (is_there(folder / parquet_plugin_name)) return canonical(folder / parquet_plugin_name);
  }
  return std::nullopt;
}

// The plug-in stays loaded until the program ends.
auto load_plugin(const fs::path& data) {
  const std::optional<fs::path> plugin = find_plugin();
  if (!plugin) {
    refuse(
        "{}: is Parquet, and this Plait was built without Apache Arrow. Build it with "
        "scripts/setup, which fetches Arrow (see docs/install.md).",
        data.string());
  }
  void* library = dlopen(plugin->c_str(), RTLD_NOW | RTLD_LOCAL);
  void* entry = library == nullptr ? nullptr : dlsym(library, "plait_open_parquet");
  if (entry == nullptr) {
    refuse("{}: is Parquet, but its reader does not load: {}. Run scripts/setup again.",
           data.string(), dlerror());
  }
  return reinterpret_cast<decltype(&plait_open_parquet)>(entry);
}

// Reads only the columns that a record may need.
class ParquetRecords final : public RecordReader {
 public:
  ParquetRecords(const fs::path& path, const RecordOptions& options)
      : name_(path.string()), file_size_(InputFile(path).size()) {
    const auto open = load_plugin(path);
    file_.reset(with_place([&] { return open(path.c_str()); }));
    const std::vector<std::string> names = file_->column_names();
    std::vector<ParquetFile::Member> members;
    for (const auto& [index, field] : record_columns(names, options))
      members.push_back({index, field});
    if (members.empty()) {
      refuse("{}: is a table whose columns make no record. It has {:.200}. {}", name_,
             fmt::format("{}", fmt::join(names, ", ")), how_to_make_a_record(options));
    }
    with_place([&] { file_->select(std::move(members)); });
  }

  std::optional<Record> next() override {
    ++rows_begun_;
    std::optional<std::string> json = with_place([&] { return file_->next_row(); });
    if (!json) return std::nullopt;
    const Index bytes = std::ssize(*json);
    if (bytes > max_uncut_bytes) {
      refuse("{}: is longer than the limit of {} MiB. Split it.", place(), max_uncut_bytes >> 20);
    }
    if (valid_utf8_size(*json) < json->size())
      refuse("{}: is not UTF-8. Store its columns as strings.", place());
    return Record{.json = std::move(*json), .bytes = bytes, .number = rows_begun_};
  }

  Index position() const override {
    return static_cast<double>(file_size_) * rows_begun_ /
           std::max({file_->rows(), rows_begun_, 1L});
  }

 private:
  std::string place() const { return place_of({.number = rows_begun_}, name_); }

  template <class Call>
  std::invoke_result_t<Call> with_place(const Call& call) const {
    try {
      return call();
    } catch (const std::exception& error) {
      refuse("{}: {}", place(), error.what());
    }
  }

  std::string name_;
  Index file_size_;
  std::unique_ptr<ParquetFile> file_;
  Index rows_begun_ = 0;
};

}  // namespace

std::unique_ptr<RecordReader> open_parquet_records(const fs::path& path,
                                                   const RecordOptions& options) {
  return std::make_unique<ParquetRecords>(path, options);
}

}  // namespace plait
