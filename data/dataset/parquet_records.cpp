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
#include <utility>

#include <arrow/array.h>
#include <arrow/extension_type.h>
#include <arrow/record_batch.h>
#include <arrow/type.h>
#include <parquet/arrow/reader.h>
#include <parquet/exception.h>

#include "core/file.h"
#include "data/tokenizer/utf8.h"

namespace plait {
namespace {

template <class Array>
const Array& as(const arrow::Array& array) {
  return static_cast<const Array&>(array);
}

// Null for a type that no record has a use for.
Json scalar_at(const arrow::Array& array, Index row) {
  if (array.IsNull(row)) return {};
  switch (array.type_id()) {
    case arrow::Type::STRING:
    case arrow::Type::BINARY: return as<arrow::BinaryArray>(array).GetString(row);
    case arrow::Type::LARGE_STRING:
    case arrow::Type::LARGE_BINARY: return as<arrow::LargeBinaryArray>(array).GetString(row);
    case arrow::Type::STRING_VIEW: return as<arrow::BinaryViewArray>(array).GetString(row);
    case arrow::Type::BOOL: return as<arrow::BooleanArray>(array).Value(row);
    case arrow::Type::INT8: return as<arrow::Int8Array>(array).Value(row);
    case arrow::Type::INT16: return as<arrow::Int16Array>(array).Value(row);
    case arrow::Type::INT32: return as<arrow::Int32Array>(array).Value(row);
    case arrow::Type::INT64: return as<arrow::Int64Array>(array).Value(row);
    case arrow::Type::UINT8: return as<arrow::UInt8Array>(array).Value(row);
    case arrow::Type::UINT16: return as<arrow::UInt16Array>(array).Value(row);
    case arrow::Type::UINT32: return as<arrow::UInt32Array>(array).Value(row);
    case arrow::Type::UINT64: return as<arrow::UInt64Array>(array).Value(row);
    case arrow::Type::FLOAT: return as<arrow::FloatArray>(array).Value(row);
    case arrow::Type::DOUBLE: return as<arrow::DoubleArray>(array).Value(row);
    case arrow::Type::DICTIONARY: {
      const auto& coded = as<arrow::DictionaryArray>(array);
      return scalar_at(*coded.dictionary(), coded.GetValueIndex(row));
    }
    default: return {};
  }
}

// Null unless it is a list.
std::shared_ptr<arrow::Array> items_at(const arrow::Array& array, Index row) {
  switch (array.type_id()) {
    case arrow::Type::MAP:
    case arrow::Type::LIST: return as<arrow::ListArray>(array).value_slice(row);
    case arrow::Type::LARGE_LIST: return as<arrow::LargeListArray>(array).value_slice(row);
    case arrow::Type::FIXED_SIZE_LIST: return as<arrow::FixedSizeListArray>(array).value_slice(row);
    default: return nullptr;
  }
}

// Bytes that are not UTF-8 stay as they are, to be refused if the field is used.
void write_string(std::string_view text, std::string& json) {
  json += '"';
  for (const unsigned char byte : text) {
    if (byte < ' ' || byte == '"' || byte == '\\') {
      json += fmt::format("\\u{:04x}", byte);
    } else {
      json += static_cast<char>(byte);
    }
  }
  json += '"';
}

// As text, which keeps the order of a struct's members. A struct has every member that any row has,
// so a null one is taken as absent.
void write_json(const arrow::Array& array, Index row, std::string& json) {
  const char* comma = "";
  if (array.IsNull(row)) {
    json += "null";
  } else if (array.type_id() == arrow::Type::EXTENSION) {
    const Json stored = scalar_at(*as<arrow::ExtensionArray>(array).storage(), row);
    const bool is_json = array.type()->ToString() == "extension<arrow.json>" && stored.is_string();
    json += is_json ? stored.get<std::string>() : "null";
  } else if (array.type_id() == arrow::Type::STRUCT) {
    const auto& members = as<arrow::StructArray>(array);
    json += '{';
    for (int i = 0; i < members.num_fields(); ++i) {
      if (members.field(i)->IsNull(row)) continue;
      write_string(members.type()->field(i)->name(), json += std::exchange(comma, ","));
      write_json(*members.field(i), row, json += ':');
    }
    json += '}';
  } else if (const auto items = items_at(array, row)) {
    const bool is_map = array.type_id() == arrow::Type::MAP;
    json += is_map ? '{' : '[';
    for (Index item = 0; item < items->length(); ++item) {
      json += std::exchange(comma, ",");
      if (is_map) write_json(*as<arrow::StructArray>(*items).field(0), item, json);
      if (is_map) json += ':';
      write_json(is_map ? *as<arrow::StructArray>(*items).field(1) : *items, item, json);
    }
    json += is_map ? '}' : ']';
  } else if (const Json value = scalar_at(array, row); value.is_string()) {
    write_string(value.get_ref<const std::string&>(), json);
  } else {
    json += value.dump();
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
      add_cell(*batch_->column(column), *field_of_column(batch_->column_name(column), options_),
               record);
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
    bool has_lists = false;
    for (int leaf = 0; leaf < schema.num_columns(); ++leaf) {
      const std::string& name = schema.GetColumnRoot(leaf)->name();
      names += (leaf > 0 ? ", " : "") + name;
      const std::optional<std::string> field = field_of_column(name, options_);
      if (!field || (name != field && schema.group_node()->FieldIndex(*field) >= 0)) continue;
      leaves.push_back(leaf);
      fields.push_back(*field);
      has_lists |=
          (field == "prompt" || field == "completion") && schema.GetColumnRoot(leaf)->is_group();
    }
    std::erase_if(leaves, [&](int leaf) {
      const std::string field = *field_of_column(schema.GetColumnRoot(leaf)->name(), options_);
      return is_unused(field, fields, has_lists, options_);
    });
    if (has_record_fields(fields, options_)) return leaves;
    refuse(R"({}: needs the column "{}", or "prompt" and "completion", but has {:.200}. Name the )"
           "one with the text as data.field.",
           name_, options_.field, names);
  }

  void add_cell(const arrow::Array& column, const std::string& field, Record& record) const {
    Json& value = record.fields[field] = scalar_at(column, row_);
    if (const auto* text = value.get_ptr<const std::string*>()) add_text(*text, record);
    if (!value.is_null() || column.IsNull(row_)) return;
    std::string json;
    write_json(column, row_, json);
    if (json == "null") return;
    value = json.starts_with('{') ? Json::object() : Json::array();
    record.bytes += std::ssize(json);
    record.nested.emplace_back(field, std::move(json));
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
