#pragma once

// Apache Arrow is larger than all of Plait, so it lives in a plug-in that is loaded only for a
// Parquet file. The plug-in knows nothing of records, and gives each row as JSON.

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace plait {

// Faults are a std::exception whose message goes on from the file's name.
class ParquetFile {
 public:
  // The column with that index becomes the member `name` of each row's object.
  struct Member {
    std::size_t column;
    std::string name;
  };

  virtual ~ParquetFile() = default;

  virtual std::vector<std::string> column_names() const = 0;
  virtual std::int64_t rows() const = 0;
  // Comes before the first row. Only these columns, which are in order, are read.
  virtual void select(std::vector<Member> members) = 0;
  // Bytes that are not UTF-8 stay as they are.
  virtual std::optional<std::string> next_row() = 0;
};

constexpr const char* parquet_plugin_name = "plait-parquet.so";

}  // namespace plait

// The caller owns the result.
extern "C" plait::ParquetFile* plait_open_parquet(const char* path);
