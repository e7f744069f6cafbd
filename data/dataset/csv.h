#pragma once

// Comma-separated values as RFC 4180 has them, with any separator. Datasets and loss logs both come
// as such tables.

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "data/dataset/text_cursor.h"

namespace plait {

struct CsvRow {
  std::vector<std::string> cells;
  Index line = 0;
  Index bytes = 0;

  // Those with more than white space.
  Index filled_cells() const;
};

// A row that breaks the rules of its dialect, and so may be of another.
class BadCsvRow : public InputError {
 public:
  using InputError::InputError;
};

// A quote matters only at the start of a cell, which may then hold separators and line ends.
class CsvReader {
 public:
  // Without a separator, the table has one column. `skips_spaces` is about those after a separator.
  CsvReader(const std::filesystem::path& path, std::optional<char> separator, bool skips_spaces,
            Index block_bytes = probe_bytes)
      : text_(path, block_bytes), separator_(separator), skips_spaces_(skips_spaces) {}

  const TextCursor& text() const { return text_; }
  std::optional<CsvRow> next();

 private:
  [[noreturn]] void refuse_row(std::string_view fault) const;
  bool ends_cell(int byte) const;
  // Both move `at`, an offset from the row's start, to the cell's end.
  std::string bare_cell(Index& at);
  std::optional<std::string> quoted_cell(Index& at);

  TextCursor text_;
  std::optional<char> separator_;
  bool skips_spaces_;
};

}  // namespace plait
