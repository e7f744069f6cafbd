#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include <arrow/type_fwd.h>

namespace plait {

// Writes Arrow's values as JSON text, which keeps the order of a struct's members.
struct JsonWriter {
  std::string json = {};

  void write_string(std::string_view text);
  // Throws for a type that JSON has no spelling for.
  void write(const arrow::Array& array, std::int64_t row);
};

}  // namespace plait
