#include "data/dataset/csv.h"

#include <algorithm>

#include "data/words.h"

namespace plait {

Index CsvRow::filled_cells() const {
  return std::ranges::count_if(cells, [](const auto& cell) { return !trim(cell).empty(); });
}

std::optional<CsvRow> CsvReader::next() {
  constexpr std::size_t max_columns = 100'000;
  if (text_.peek() == TextCursor::end) return std::nullopt;
  CsvRow row{.line = text_.line()};
  Index at = 0;
  do {
    if (row.cells.size() == max_columns) refuse_row("has more columns than the limit of 100,000");
    while (skips_spaces_ && at > 0 && text_.peek(at) == ' ') ++at;
    std::optional<std::string> quoted = quoted_cell(at);
    row.cells.push_back(quoted ? std::move(*quoted) : bare_cell(at));
  } while (text_.peek(at++) == separator_);
  if (text_.peek(at - 1) == '\r' && text_.peek(at) == '\n') ++at;
  row.bytes = text_.peek(at - 1) == TextCursor::end ? at - 1 : at;
  text_.skip(row.bytes);
  return row;
}

void CsvReader::refuse_row(std::string_view fault) const {
  throw BadCsvRow(fmt::format("{}:{}: {}.", text_.name(), text_.line(), fault));
}

bool CsvReader::ends_cell(int byte) const {
  return byte == separator_ || byte == '\n' || byte == '\r' || byte == TextCursor::end;
}

std::string CsvReader::bare_cell(Index& at) {
  const Index begin = at;
  while (!ends_cell(text_.peek(at))) ++at;
  return std::string(text_.view({begin, at}));
}

std::optional<std::string> CsvReader::quoted_cell(Index& at) {
  if (text_.peek(at) != '"') return std::nullopt;
  std::string cell;
  Index end = at + 1;
  for (int byte = 0; (byte = text_.peek(end)) != TextCursor::end; ++end) {
    if (byte == '"' && text_.peek(++end) != '"') {
      while (text_.peek(end) == ' ' && separator_ != ' ') ++end;
      if (!ends_cell(text_.peek(end))) break;
      at = end;
      return cell;
    }
    cell += static_cast<char>(byte);
  }
  // Many programs write TSV without any quoting.
  if (separator_ == '\t') return std::nullopt;
  refuse_row(text_.peek(end) == TextCursor::end
                 ? "a quote is never closed. The file may have been cut short: complete it"
                 : "a cell goes on after its closing quote. Write each quote inside it twice");
}

}  // namespace plait
