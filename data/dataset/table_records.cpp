#include <algorithm>

#include "core/units.h"
#include "data/dataset/containers.h"
#include "data/dataset/csv.h"
#include "data/dataset/record.h"

namespace plait {
namespace {

namespace fs = std::filesystem;

constexpr Index max_rows_above_header = 20;

// Titles and notes may stand above the header, but no row as full as it is: that would be data.
std::optional<TableDialect> try_separator(const fs::path& path, char separator,
                                          const RecordOptions& options) {
  TableDialect dialect{.separator = separator};
  CsvReader rows(path, separator, /*skips_spaces=*/false);
  CsvReader trimmed_rows(path, separator, /*skips_spaces=*/true);
  Index fullest = 0;
  for (; dialect.rows_above_header <= max_rows_above_header; ++dialect.rows_above_header) {
    const std::optional<CsvRow> row = rows.next();
    const std::optional<CsvRow> trimmed = trimmed_rows.next();
    if (!row || !trimmed) break;
    if (row->filled_cells() > fullest && !record_columns(trimmed->cells, options).empty()) {
      if (row->cells.size() == 1) dialect.separator.reset();
      dialect.skips_spaces = row->cells.size() > 1 && row->cells[1].starts_with(' ');
      return dialect;
    }
    // Excel's own note of the separator.
    if (row->cells[0].starts_with("sep=")) continue;
    fullest = std::max(fullest, row->filled_cells());
    dialect.has_title = fullest > 0;
  }
  return std::nullopt;
}

class TableRecords final : public RecordReader {
 public:
  TableRecords(const fs::path& path, const TableDialect& dialect, const RecordOptions& options,
               Index block_bytes)
      : rows_(path, dialect.separator, dialect.skips_spaces, block_bytes) {
    for (Index row = 0; row <= dialect.rows_above_header; ++row) {
      header_ = rows_.next().value_or(CsvRow());
    }
    columns_ = record_columns(header_.cells, options);
    if (columns_.empty()) refuse("{}: changed while it was being read. Try again.", name());
    for (const Column& column : columns_) {
      if (std::ranges::count(columns_, column.field, &Column::field) == 1) continue;
      refuse("{}:{}: has two columns named \"{}\". Rename one.", name(), header_.line,
             column.field);
    }
  }

  std::optional<Record> next() override {
    while (std::optional<CsvRow> row = rows_.next()) {
      if (row->filled_cells() > 0 && !repeats_header(*row)) return to_record(std::move(*row));
    }
    return std::nullopt;
  }

  Index position() const override { return rows_.text().position(); }

 private:
  const std::string& name() const { return rows_.text().name(); }

  // As in files that were joined. With one column, it could as well be a text.
  bool repeats_header(const CsvRow& row) const {
    return row.cells.size() > 1 && row.cells == header_.cells;
  }

  Record to_record(CsvRow row) const {
    std::vector<std::string>& cells = row.cells;
    while (cells.size() > header_.cells.size() && cells.back().empty()) cells.pop_back();
    if (cells.size() > header_.cells.size() || cells.size() <= columns_.back().index) {
      refuse(
          "{}:{}: has {}, but the table has {} columns. Put quotes around each text that has a "
          "separator or a line end.",
          name(), row.line, counted(std::ssize(cells), "cell"), header_.cells.size());
    }
    Record record{.bytes = row.bytes, .line = row.line};
    for (const auto& [index, field] : columns_) {
      require_utf8(cells[index], name(), row.line);
      record.fields[field] = std::move(cells[index]);
    }
    return record;
  }

  CsvReader rows_;
  CsvRow header_;
  std::vector<Column> columns_;
};

}  // namespace

std::optional<TableDialect> find_table_dialect(const fs::path& path, const RecordOptions& options) {
  std::optional<TableDialect> best;
  for (const char separator : table_separators) {
    std::optional<TableDialect> dialect;
    try {
      dialect = try_separator(path, separator, options);
    } catch (const BadCsvRow&) {
      continue;
    }
    if (dialect && (!best || dialect->rows_above_header < best->rows_above_header)) best = dialect;
  }
  return best;
}

bool starts_as_table(const fs::path& path, const RecordOptions& options) {
  const std::optional<TableDialect> dialect = find_table_dialect(path, options);
  if (!dialect || !dialect->separator || dialect->has_title) return false;
  CsvReader rows(path, dialect->separator, dialect->skips_spaces);
  std::optional<CsvRow> header;
  for (Index row = 0; row <= dialect->rows_above_header; ++row) header = rows.next();
  const std::optional<CsvRow> first = rows.next();
  return header && first && first->cells.size() == header->cells.size();
}

std::unique_ptr<RecordReader> open_table_records(const fs::path& path, const TableDialect& dialect,
                                                 const RecordOptions& options, Index block_bytes) {
  return std::make_unique<TableRecords>(path, dialect, options, block_bytes);
}

}  // namespace plait
