#pragma once

// The files that hold records. `block_bytes` is how much text is read at a time.

#include <filesystem>
#include <memory>
#include <optional>

#include "data/dataset/data_format.h"

namespace plait {

class RecordReader;

// Objects one after another, on a line each or indented, and arrays of them.
std::unique_ptr<RecordReader> open_json_records(const std::filesystem::path& path,
                                                Index block_bytes);

// Whether it starts with a record, or with two objects of any keys.
bool starts_as_json_records(const std::filesystem::path& path, const RecordOptions& options);

constexpr char table_separators[] = {',', '\t', ';', '|'};

// How a CSV or TSV file is written.
struct TableDialect {
  std::optional<char> separator;  // none in a table of one column
  bool skips_spaces = false;      // after a separator
  Index rows_above_header = 0;
  bool has_title = false;  // Some of those rows say something.
};

// Empty if none of the first rows is a header whose columns make a record.
std::optional<TableDialect> find_table_dialect(const std::filesystem::path& path,
                                               const RecordOptions& options);

// Whether it starts with such a header, of several columns, and a row of as many.
bool starts_as_table(const std::filesystem::path& path, const RecordOptions& options);

std::unique_ptr<RecordReader> open_table_records(const std::filesystem::path& path,
                                                 const TableDialect& dialect,
                                                 const RecordOptions& options, Index block_bytes);

// If Plait was built without Apache Arrow, the refusal says how to get that.
std::unique_ptr<RecordReader> open_parquet_records(const std::filesystem::path& path,
                                                   const RecordOptions& options);

// Any of these.
std::unique_ptr<RecordReader> open_records(const std::filesystem::path& path, DataFormat format,
                                           const RecordOptions& options, Index block_bytes);

}  // namespace plait
