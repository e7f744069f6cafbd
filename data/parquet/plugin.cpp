#include "data/parquet/plugin.h"

#include <algorithm>
#include <numeric>
#include <stdexcept>

#include <arrow/record_batch.h>
#include <fmt/format.h>
#include <parquet/arrow/reader.h>
#include <parquet/exception.h>

#include "data/parquet/json_writer.h"

namespace plait {
namespace {

[[noreturn]] void throw_damage(std::string_view cause) {
  throw std::runtime_error(fmt::format(
      "cannot be read as Parquet: {:.300}. If it is cut short or damaged, copy it again.", cause));
}

void check(const arrow::Status& status) {
  if (!status.ok()) throw_damage(status.message());
}

template <class Value>
Value checked(arrow::Result<Value> result) {
  check(result.status());
  return std::move(result).ValueUnsafe();
}

// Reads a page and a few rows at a time.
class ArrowFile final : public ParquetFile {
 public:
  explicit ArrowFile(const char* path) {
    constexpr int rows_at_a_time = 32;
    parquet::ReaderProperties pages;
    pages.enable_buffered_stream();
    pages.set_page_checksum_verification(true);
    parquet::ArrowReaderProperties rows;
    rows.set_batch_size(rows_at_a_time);
    rows.set_pre_buffer(false);
    parquet::arrow::FileReaderBuilder builder;
    check(builder.OpenFile(path, /*memory_map=*/false, pages));
    file_ = checked(builder.properties(rows)->Build());
    metadata_ = file_->parquet_reader()->metadata();
  }

  std::vector<std::string> column_names() const override {
    const parquet::schema::GroupNode& root = *metadata_->schema()->group_node();
    std::vector<std::string> names(root.field_count());
    for (int column = 0; column < root.field_count(); ++column)
      names[column] = root.field(column)->name();
    return names;
  }

  std::int64_t rows() const override { return metadata_->num_rows(); }

  // Arrow takes the leaves of the schema that the columns are made of.
  void select(std::vector<Member> members) override {
    members_ = std::move(members);
    const parquet::SchemaDescriptor& schema = *metadata_->schema();
    std::vector<int> leaves;
    for (int leaf = 0; leaf < schema.num_columns(); ++leaf) {
      const std::size_t column = schema.group_node()->FieldIndex(*schema.GetColumnRoot(leaf));
      if (std::ranges::count(members_, column, &Member::column) > 0) leaves.push_back(leaf);
    }
    std::vector<int> groups(metadata_->num_row_groups());
    std::iota(groups.begin(), groups.end(), 0);
    batches_ = checked(file_->GetRecordBatchReader(groups, leaves));
  }

  std::optional<std::string> next_row() override {
    while (!batch_ || row_ == batch_->num_rows()) {
      check(batches_->ReadNext(&batch_));
      if (!batch_) return std::nullopt;
      check(batch_->ValidateFull());
      if (batch_->num_columns() != std::ssize(members_)) throw_damage("a column is empty");
      row_ = 0;
    }
    JsonWriter writer;
    for (int column = 0; column < batch_->num_columns(); ++column) {
      writer.json += column == 0 ? '{' : ',';
      writer.write_string(members_[column].name);
      writer.json += ':';
      writer.write(*batch_->column(column), row_);
    }
    ++row_;
    return std::move(writer.json) + '}';
  }

 private:
  std::unique_ptr<parquet::arrow::FileReader> file_;
  std::shared_ptr<parquet::FileMetaData> metadata_;
  std::vector<Member> members_;
  std::unique_ptr<arrow::RecordBatchReader> batches_;
  std::shared_ptr<arrow::RecordBatch> batch_;
  std::int64_t row_ = 0;  // in the batch
};

}  // namespace
}  // namespace plait

plait::ParquetFile* plait_open_parquet(const char* path) {
  try {
    return new plait::ArrowFile(path);
  } catch (const parquet::ParquetException& error) {
    plait::throw_damage(error.what());
  }
}
