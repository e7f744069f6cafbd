#include "data/parquet/json_writer.h"

#include <cmath>
#include <stdexcept>
#include <utility>

#include <arrow/array.h>
#include <arrow/extension_type.h>
#include <arrow/scalar.h>
#include <arrow/type.h>
#include <arrow/util/float16.h>
#include <fmt/format.h>

namespace plait {
namespace {

using arrow::Type;

template <class Array>
const Array& as(const arrow::Array& array) {
  return static_cast<const Array&>(array);
}

// As Arrow prints it.
std::string printed(const arrow::Array& array, std::int64_t row) {
  return array.GetScalar(row).ValueOrDie()->ToString();
}

// The shortest digits that give the number back. A whole one keeps its point, as in Python.
std::string real_number(auto value) {
  if (!std::isfinite(value)) return "null";
  const std::string digits = fmt::format("{}", value);
  return digits.find_first_of(".e") == std::string::npos ? digits + ".0" : digits;
}

// ISO 8601, with no more than the value has. Arrow's JSON reader makes a timestamp of a plain date,
// so a local midnight is that date again.
std::string iso_time(std::string text) {
  const bool is_utc = text.ends_with('Z');
  if (is_utc) text.pop_back();
  const std::size_t point = text.find('.');
  while (point != std::string::npos && text.size() > point + 4 && text.ends_with("000"))
    text.resize(text.size() - 3);
  if (text.ends_with(".000")) text.resize(point);
  if (!is_utc && text.ends_with(" 00:00:00")) text.resize(text.find(' '));
  if (const std::size_t space = text.find(' '); space != std::string::npos) text[space] = 'T';
  return is_utc ? text + 'Z' : text;
}

// Null unless it is a list.
std::shared_ptr<arrow::Array> items_at(const arrow::Array& array, std::int64_t row) {
  switch (array.type_id()) {
    case Type::MAP:
    case Type::LIST: return as<arrow::ListArray>(array).value_slice(row);
    case Type::LARGE_LIST: return as<arrow::LargeListArray>(array).value_slice(row);
    case Type::FIXED_SIZE_LIST: return as<arrow::FixedSizeListArray>(array).value_slice(row);
    default: return nullptr;
  }
}

std::optional<std::string_view> text_at(const arrow::Array& array, std::int64_t row) {
  switch (array.type_id()) {
    case Type::STRING:
    case Type::BINARY: return as<arrow::BinaryArray>(array).GetView(row);
    case Type::LARGE_STRING:
    case Type::LARGE_BINARY: return as<arrow::LargeBinaryArray>(array).GetView(row);
    case Type::STRING_VIEW:
    case Type::BINARY_VIEW: return as<arrow::BinaryViewArray>(array).GetView(row);
    default: return std::nullopt;
  }
}

// A struct has every member that any row has, so a null one is taken as absent.
void write_struct(const arrow::StructArray& members, std::int64_t row, JsonWriter& out) {
  const char* comma = "";
  out.json += '{';
  for (int i = 0; i < members.num_fields(); ++i) {
    if (members.field(i)->IsNull(row)) continue;
    out.json += std::exchange(comma, ",");
    out.write_string(members.type()->field(i)->name());
    out.json += ':';
    out.write(*members.field(i), row);
  }
  out.json += '}';
}

void write_map(const arrow::StructArray& entries, JsonWriter& out) {
  out.json += '{';
  for (std::int64_t entry = 0; entry < entries.length(); ++entry) {
    if (entry > 0) out.json += ',';
    out.write_string(printed(*entries.field(0), entry));
    out.json += ':';
    out.write(*entries.field(1), entry);
  }
  out.json += '}';
}

void write_list(const arrow::Array& items, JsonWriter& out) {
  out.json += '[';
  for (std::int64_t item = 0; item < items.length(); ++item) {
    if (item > 0) out.json += ',';
    out.write(items, item);
  }
  out.json += ']';
}

// The types that JSON lacks.
void write_other(const arrow::Array& array, std::int64_t row, JsonWriter& out) {
  const Type::type type = array.type_id();
  if (type == Type::FLOAT) {
    out.json += real_number(as<arrow::FloatArray>(array).Value(row));
  } else if (type == Type::HALF_FLOAT) {
    out.json += real_number(
        arrow::util::Float16::FromBits(as<arrow::HalfFloatArray>(array).Value(row)).ToFloat());
  } else if (arrow::is_decimal(type)) {
    out.json += printed(array, row);
  } else if (arrow::is_temporal(type)) {
    out.write_string(iso_time(printed(array, row)));
  } else {
    throw std::runtime_error(
        fmt::format("has a value of the type {}, which no record can hold. Store it as a string.",
                    array.type()->ToString()));
  }
}

}  // namespace

void JsonWriter::write_string(std::string_view text) {
  json += '"';
  for (const unsigned char byte : text) {
    if (byte == '\n') {
      json += "\\n";
    } else if (byte < ' ' || byte == '"' || byte == '\\') {
      json += fmt::format("\\u{:04x}", byte);
    } else {
      json += static_cast<char>(byte);
    }
  }
  json += '"';
}

void JsonWriter::write(const arrow::Array& array, std::int64_t row) {
  const Type::type type = array.type_id();
  if (array.IsNull(row)) {
    json += "null";
  } else if (const std::optional<std::string_view> text = text_at(array, row)) {
    write_string(*text);
  } else if (type == Type::BOOL || arrow::is_integer(type)) {
    json += printed(array, row);
  } else if (type == Type::DOUBLE) {
    json += real_number(as<arrow::DoubleArray>(array).Value(row));
  } else if (type == Type::DICTIONARY) {
    const auto& coded = as<arrow::DictionaryArray>(array);
    write(*coded.dictionary(), coded.GetValueIndex(row));
  } else if (type == Type::STRUCT) {
    write_struct(as<arrow::StructArray>(array), row, *this);
  } else if (const auto items = items_at(array, row)) {
    type == Type::MAP ? write_map(as<arrow::StructArray>(*items), *this)
                      : write_list(*items, *this);
  } else if (array.type()->ToString() == "extension<arrow.json>") {
    json += text_at(*as<arrow::ExtensionArray>(array).storage(), row).value_or("null");
  } else {
    write_other(array, row, *this);
  }
}

}  // namespace plait
