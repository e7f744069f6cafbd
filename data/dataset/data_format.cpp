#include "data/dataset/data_format.h"

#include "core/error.h"
#include "data/dataset/containers.h"
#include "data/words.h"

namespace plait {

DataFormat data_format(const std::filesystem::path& path) {
  std::string ending = lower_case(path.extension().string());
  if (ending == ".gz" || ending == ".zst" || ending == ".zstd") {
    ending = lower_case(path.stem().extension().string());
  }
  if (ending == ".bin") return DataFormat::tokens;
  if (ending == ".jsonl" || ending == ".ndjson" || ending == ".json") return DataFormat::json;
  if (ending == ".csv" || ending == ".tsv") return DataFormat::table;
  if (ending == ".parquet") return DataFormat::parquet;
  return DataFormat::text;
}

DataFormat inspect_format(const std::filesystem::path& path, const RecordOptions& options,
                          TokenRules rules, const Notify& notify) {
  const DataFormat format = data_format(path);
  if (format != DataFormat::table) return format;
  if (rules == TokenRules::version_0_1) return DataFormat::text;
  const std::optional<TableDialect> dialect = find_table_dialect(path, options);
  if (!dialect && notify) {
    notify(fmt::format(
        R"(Warning: {} has no column "{}", nor "prompt" and "completion", so the whole table is )"
        "read as raw text. To train on one column, name it as data.field.",
        path.string(), options.field));
  }
  if (dialect && dialect->has_title && notify) {
    notify(fmt::format("Warning: {} has its header in row {}. The rows above it are left out.",
                       path.string(), dialect->rows_above_header + 1));
  }
  return dialect ? format : DataFormat::text;
}

}  // namespace plait
