#include "core/error.h"
#include "data/dataset/containers.h"
#include "data/dataset/record.h"

#ifndef PLAIT_PARQUET

namespace plait {

bool reads_parquet() { return false; }

std::unique_ptr<RecordReader> open_parquet_records(const std::filesystem::path& path,
                                                   const RecordOptions& /*options*/) {
  refuse(
      "{0}: is Parquet, and this Plait was built without Apache Arrow. Build it with Arrow (see "
      "docs/install.md), or convert the file to JSON Lines: python -c \"import pandas; "
      "pandas.read_parquet('{0}').to_json('{1}', orient='records', lines=True)\"",
      path.string(), std::filesystem::path(path).replace_extension(".jsonl").string());
}

}  // namespace plait

#else

#include <numeric>

#include <arrow/array.h>
#include <arrow/record_batch.h>
#include <arrow/type.h>
#include <parquet/arrow/reader.h>
#include <parquet/exception.h>

#include "core/file.h"
#include "data/tokenizer/utf8.h"

namespace plait {
namespace {

// Null for a type that no record has a use for.
Json to_json(const arrow::Array& array, Index row);

template <class Strings>
Json string_at(const arrow::Array& array, Index row) {
  return static_cast<const Strings&>(array).GetString(row);
}

template <class Lists>
Json list_at(const arrow::Array& array, Index row) {
  const auto items = static_cast<const Lists&>(array).value_slice(row);
  Json list = Json::array();
  for (Index item = 0; item < items->length(); ++item) list.push_back(to_json(*items, item));
  return list;
}

Json to_json(const arrow::Array& array, Index row) {
  if (array.IsNull(row)) return {};
  switch (array.type_id()) {
    case arrow::Type::STRING:
    case arrow::Type::BINARY: return string_at<arrow::BinaryArray>(array, row);
    case arrow::Type::LARGE_STRING:
    case arrow::Type::LARGE_BINARY: return string_at<arrow::LargeBinaryArray>(array, row);
    case arrow::Type::STRING_VIEW: return string_at<arrow::BinaryViewArray>(array, row);
    case arrow::Type::LIST: return list_at<arrow::ListArray>(array, row);
    case arrow::Type::LARGE_LIST: return list_at<arrow::LargeListArray>(array, row);
    case arrow::Type::DICTIONARY: {
      const auto& coded = static_cast<const arrow::DictionaryArray&>(array);
      return to_json(*coded.dictionary(), coded.GetValueIndex(row));
    }
    case arrow::Type::STRUCT: {
      const auto& members = static_cast<const arrow::StructArray&>(array);
      Json object = Json::object();
      for (int i = 0; i < members.num_fields(); ++i) {
        object[members.type()->field(i)->name()] = to_json(*members.field(i), row);
      }
      return object;
    }
    default: return {};
  }
}

// Reads only the columns that a record may need, a page and a few rows at a time.
class ParquetRecords final : public RecordReader {
 public:
  ParquetRecords(const std::filesystem::path& path, const RecordOptions& options)
      : name_(path.string()), file_size_(InputFile(path).size()), options_(options) {
    constexpr Index rows_at_a_time = 32;
    parquet::ReaderProperties pages;
    pages.enable_buffered_stream();
    pages.set_page_checksum_verification(true);
    parquet::ArrowReaderProperties rows;
    rows.set_batch_size(rows_at_a_time);
    rows.set_pre_buffer(false);
    parquet::arrow::FileReaderBuilder builder;
    check(builder.OpenFile(name_, /*memory_map=*/false, pages));
    file_ = checked(builder.properties(rows)->Build());

    const auto metadata = file_->parquet_reader()->metadata();
    total_rows_ = metadata->num_rows();
    std::vector<int> groups(metadata->num_row_groups());
    std::iota(groups.begin(), groups.end(), 0);
    batches_ = checked(file_->GetRecordBatchReader(groups, record_columns(*metadata->schema())));
  }

  std::optional<Record> next() override {
    while (!batch_ || row_ == batch_->num_rows()) {
      check(batches_->ReadNext(&batch_));
      if (!batch_) return std::nullopt;
      check(batch_->ValidateFull());
      row_ = 0;
    }
    Record record{.fields = Json::object(), .bytes = 1, .number = ++rows_read_};
    for (int column = 0; column < batch_->num_columns(); ++column) {
      Json value = to_json(*batch_->column(column), row_);
      if (const auto* text = value.get_ptr<const std::string*>()) add_text(*text, record);
      record.fields[*field_of_column(batch_->column_name(column), options_)] = std::move(value);
    }
    ++row_;
    return record;
  }

  Index position() const override {
    return static_cast<double>(file_size_) * rows_read_ / std::max({total_rows_, rows_read_, 1L});
  }

 private:
  void check(const arrow::Status& status) const {
    if (status.ok()) return;
    refuse("{}: cannot be read as Parquet: {:.300}. If it is cut short or damaged, copy it again.",
           name_, status.message());
  }

  template <class Value>
  Value checked(arrow::Result<Value> result) const {
    check(result.status());
    return std::move(result).ValueUnsafe();
  }

  // The leaves of the schema that they are made of.
  std::vector<int> record_columns(const parquet::SchemaDescriptor& schema) const {
    std::vector<int> leaves;
    std::vector<std::string> fields;
    std::string names;
    for (int leaf = 0; leaf < schema.num_columns(); ++leaf) {
      const std::string& name = schema.GetColumnRoot(leaf)->name();
      names += (leaf > 0 ? ", " : "") + name;
      const std::optional<std::string> field = field_of_column(name, options_);
      if (!field || (name != field && schema.group_node()->FieldIndex(*field) >= 0)) continue;
      leaves.push_back(leaf);
      fields.push_back(*field);
    }
    if (make_a_record(fields, options_)) return leaves;
    refuse(R"({}: needs the column "{}", or "prompt" and "completion", but has {:.200}. Name the )"
           "one with the text as data.field.",
           name_, options_.field, names);
  }

  void add_text(const std::string& text, Record& record) const {
    record.bytes += std::ssize(text);
    if (record.bytes > max_uncut_bytes) {
      refuse("{}: is longer than the limit of {} MiB. Split it.", place_of(record, name_),
             max_uncut_bytes >> 20);
    }
    if (valid_utf8_size(text) < text.size()) {
      refuse("{}: is not UTF-8. Store the column as strings.", place_of(record, name_));
    }
  }

  std::string name_;
  Index file_size_;
  RecordOptions options_;
  std::unique_ptr<parquet::arrow::FileReader> file_;
  std::unique_ptr<arrow::RecordBatchReader> batches_;
  std::shared_ptr<arrow::RecordBatch> batch_;
  Index row_ = 0;  // in the batch
  Index rows_read_ = 0;
  Index total_rows_ = 0;
};

}  // namespace

bool reads_parquet() { return true; }

std::unique_ptr<RecordReader> open_parquet_records(const std::filesystem::path& path,
                                                   const RecordOptions& options) {
  try {
    return std::make_unique<ParquetRecords>(path, options);
  } catch (const parquet::ParquetException& error) {
    refuse("{}: is a damaged Parquet file: {:.300}. Copy it again.", path.string(), error.what());
  }
}

}  // namespace plait

#endif
