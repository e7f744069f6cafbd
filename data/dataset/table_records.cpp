#include <algorithm>

#include "core/units.h"
#include "data/dataset/containers.h"
#include "data/dataset/record.h"
#include "data/dataset/text_cursor.h"
#include "data/words.h"

namespace plait {
namespace {

namespace fs = std::filesystem;

constexpr std::size_t max_columns = 100'000;
constexpr Index max_rows_above_header = 20;

struct Row {
  std::vector<std::string> cells;
  Index line = 0;
  Index bytes = 0;

  Index filled_cells() const {
    return std::ranges::count_if(cells, [](const auto& cell) { return !trim(cell).empty(); });
  }
};

// A row that breaks the rules of its dialect, and so may be of another.
class BadRow : public InputError {
 public:
  using InputError::InputError;
};

// Splits a text into rows, as RFC 4180 says. A quote matters only at the start of a cell.
class Rows {
 public:
  Rows(const fs::path& path, const TableDialect& dialect, Index block_bytes)
      : text_(path, block_bytes), dialect_(dialect) {}

  const TextCursor& text() const { return text_; }

  std::optional<Row> next() {
    if (text_.peek() == TextCursor::end) return std::nullopt;
    Row row{.line = text_.line()};
    Index at = 0;
    do {
      if (row.cells.size() == max_columns) refuse_row("has more columns than the limit of 100,000");
      while (dialect_.skips_spaces && at > 0 && text_.peek(at) == ' ') ++at;
      std::optional<std::string> quoted = quoted_cell(at);
      row.cells.push_back(quoted ? std::move(*quoted) : bare_cell(at));
    } while (text_.peek(at++) == dialect_.separator);
    if (text_.peek(at - 1) == '\r' && text_.peek(at) == '\n') ++at;
    row.bytes = text_.peek(at - 1) == TextCursor::end ? at - 1 : at;
    text_.skip(row.bytes);
    return row;
  }

 private:
  [[noreturn]] void refuse_row(std::string_view fault) const {
    throw BadRow(fmt::format("{}:{}: {}.", text_.name(), text_.line(), fault));
  }

  bool ends_cell(int byte) const {
    return byte == dialect_.separator || byte == '\n' || byte == '\r' || byte == TextCursor::end;
  }

  std::string bare_cell(Index& at) {
    const Index begin = at;
    while (!ends_cell(text_.peek(at))) ++at;
    return std::string(text_.view({begin, at}));
  }

  std::optional<std::string> quoted_cell(Index& at) {
    if (text_.peek(at) != '"') return std::nullopt;
    std::string cell;
    Index end = at + 1;
    for (int byte = 0; (byte = text_.peek(end)) != TextCursor::end; ++end) {
      if (byte == '"' && text_.peek(++end) != '"') {
        while (text_.peek(end) == ' ') ++end;
        if (!ends_cell(text_.peek(end))) break;
        at = end;
        return cell;
      }
      cell += static_cast<char>(byte);
    }
    // Many programs write TSV without any quoting.
    if (dialect_.separator == '\t') return std::nullopt;
    refuse_row(text_.peek(end) == TextCursor::end
                   ? "a quote is never closed. The file may have been cut short: complete it"
                   : "a cell goes on after its closing quote. Write each quote inside it twice");
  }

  TextCursor text_;
  TableDialect dialect_;
};

// Titles and notes may stand above the header, but no row as full as it is: that would be data.
std::optional<TableDialect> try_separator(const fs::path& path, char separator,
                                          const RecordOptions& options) {
  TableDialect dialect{.separator = separator};
  Rows rows(path, dialect, probe_bytes);
  Rows trimmed_rows(path, {.separator = separator, .skips_spaces = true}, probe_bytes);
  Index fullest = 0;
  for (; dialect.rows_above_header <= max_rows_above_header; ++dialect.rows_above_header) {
    const std::optional<Row> row = rows.next();
    const std::optional<Row> trimmed = trimmed_rows.next();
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
      : rows_(path, dialect, block_bytes) {
    for (Index row = 0; row <= dialect.rows_above_header; ++row) {
      header_ = rows_.next().value_or(Row());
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
    while (std::optional<Row> row = rows_.next()) {
      if (row->filled_cells() > 0 && !repeats_header(*row)) return to_record(std::move(*row));
    }
    return std::nullopt;
  }

  Index position() const override { return rows_.text().position(); }

 private:
  const std::string& name() const { return rows_.text().name(); }

  // As in files that were joined. With one column, it could as well be a text.
  bool repeats_header(const Row& row) const {
    return row.cells.size() > 1 && row.cells == header_.cells;
  }

  Record to_record(Row row) const {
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

  Rows rows_;
  Row header_;
  std::vector<Column> columns_;
};

}  // namespace

std::optional<TableDialect> find_table_dialect(const fs::path& path, const RecordOptions& options) {
  std::optional<TableDialect> best;
  for (const char separator : table_separators) {
    std::optional<TableDialect> dialect;
    try {
      dialect = try_separator(path, separator, options);
    } catch (const BadRow&) {
      continue;
    }
    if (dialect && (!best || dialect->rows_above_header < best->rows_above_header)) best = dialect;
  }
  return best;
}

bool starts_as_table(const fs::path& path, const RecordOptions& options) {
  const std::optional<TableDialect> dialect = find_table_dialect(path, options);
  if (!dialect || !dialect->separator || dialect->has_title) return false;
  Rows rows(path, *dialect, probe_bytes);
  std::optional<Row> header;
  for (Index row = 0; row <= dialect->rows_above_header; ++row) header = rows.next();
  const std::optional<Row> first = rows.next();
  return header && first && first->cells.size() == header->cells.size();
}

std::unique_ptr<RecordReader> open_table_records(const fs::path& path, const TableDialect& dialect,
                                                 const RecordOptions& options, Index block_bytes) {
  return std::make_unique<TableRecords>(path, dialect, options, block_bytes);
}

}  // namespace plait
