#include <algorithm>
#include <cmath>

#include "core/error.h"
#include "data/dataset/csv.h"
#include "data/logs/loss_collector.h"
#include "data/words.h"

namespace plait {
namespace {

constexpr int max_rows_above_header = 100;

using Row = std::vector<std::string>;

// A table's rows of trimmed cells, without those that are blank or comments.
class Rows {
 public:
  Rows(const std::string& file, char separator)
      : reader_(file, separator, /*skips_spaces=*/true), is_aligned_(separator == ' ') {}

  // Of the row that was read last.
  std::string place() const { return fmt::format("{}:{}", reader_.text().name(), line_); }

  std::optional<Row> next() {
    while (std::optional<CsvRow> row = reader_.next()) {
      if (row->filled_cells() == 0) continue;
      line_ = row->line;
      for (std::string& cell : row->cells) cell = trim(cell);
      if (is_aligned_) std::erase(row->cells, "");
      const std::string& first = row->cells.front();
      if (is_aligned_ ? first != "#" : !first.starts_with("# ")) return std::move(row->cells);
    }
    return std::nullopt;
  }

  // The same, but nothing if the text does not fit this separator.
  std::optional<Row> try_next() {
    try {
      return next();
    } catch (const BadCsvRow&) {
      return std::nullopt;
    }
  }

 private:
  CsvReader reader_;
  bool is_aligned_;  // By any number of spaces.
  Index line_ = 0;
};

// A spreadsheet may group a step's digits, as in 1,000 or 1 000, or give it decimals, as in 1,0.
std::optional<Index> parse_step(std::string cell, bool has_decimal_commas) {
  for (const std::string_view no_break_space : {"\u00a0", "\u202f"}) {
    for (auto at = cell.find(no_break_space); at < 32; at = cell.find(no_break_space)) {
      cell.replace(at, no_break_space.size(), " ");
    }
  }
  const std::string_view group_marks = has_decimal_commas ? ". '" : ", '";
  const std::size_t mark = cell.find_last_of(group_marks);
  if (mark != std::string::npos && cell.size() - mark == 4) {
    std::erase_if(cell, [&](char letter) { return group_marks.find(letter) != std::string::npos; });
  }
  std::replace(cell.begin(), cell.end(), ',', '.');
  return parse_integer(cell);
}

// Losses are too small for a comma to be anything but a decimal one.
std::optional<double> parse_decimal(std::string cell) {
  std::replace(cell.begin(), cell.end(), ',', '.');
  return parse_logged_number(cell);
}

// Empty if the cell is.
std::optional<double> parse_cell(const std::string& cell, std::string_view what, const Rows& rows) {
  const std::string word = lower_case(cell);
  if (word.empty() || word == "na" || word == "n/a" || word == "#n/a") return std::nullopt;
  if (word == "null") return NAN;
  const std::optional<double> number = parse_decimal(cell);
  if (!number) refuse("{}: the {} is '{:.40}'. It must be a number.", rows.place(), what, word);
  return number;
}

LossLog read_rows(Rows& rows, const Row& header, const LossColumns& table,
                  const std::string& file) {
  LossCollector collector(file);
  bool has_decimal_commas = false;
  while (std::optional<Row> next = rows.next()) {
    Row& row = *next;
    if (row == header) continue;  // Files that were joined repeat it.
    while (row.size() > header.size() && row.back().empty()) row.pop_back();
    if (row.size() > header.size()) {
      refuse("{}: has {} cells, but the table has {} columns. Quote any number with a comma.",
             rows.place(), row.size(), header.size());
    }
    row.resize(header.size());
    const LossColumns columns = table.metric ? table.of_metric(row[*table.metric]) : table;
    for (const std::optional<int> column : {columns.loss, columns.validation}) {
      has_decimal_commas |= column && row[*column].find(',') != std::string::npos;
    }
    const std::optional<Index> step = parse_step(row[*columns.step], has_decimal_commas);
    const auto validation =
        columns.validation ? parse_decimal(row[*columns.validation]) : std::nullopt;
    if (step && validation) collector.add_validation(*step, *validation);
    if (!columns.loss) continue;
    const std::optional<double> loss = parse_cell(row[*columns.loss], "loss", rows);
    if (!step && (loss || !row[*columns.step].empty())) {
      refuse("{}: the step is '{:.40}'. Give a whole number, or remove the row.", rows.place(),
             row[*columns.step]);
    }
    if (!loss) continue;
    LoggedLoss entry = {.step = *step, .loss = *loss};
    if (columns.grad_norm) entry.grad_norm = parse_cell(row[*columns.grad_norm], "norm", rows);
    collector.add(entry, rows.place());
  }
  return collector.finish();
}

}  // namespace

LossLog read_loss_csv(const std::string& file) {
  constexpr char separators[] = {'\t', ';', ',', '|', ' '};
  for (const char separator : separators) {
    Rows rows(file, separator);
    for (int above = 0; above <= max_rows_above_header; ++above) {
      const std::optional<Row> header = rows.try_next();
      if (!header) break;
      // A line of prose has words between spaces too, so such a header stands first and alone.
      if (separator == ' ' && (above > 0 || header->size() != 2)) break;
      const LossColumns columns = find_loss_columns(*header, rows.place());
      if (columns.step && columns.loss) return read_rows(rows, *header, columns, file);
    }
  }
  for (const char separator : separators) {
    Rows rows(file, separator);
    const std::optional<Row> first = Rows(file, separator).try_next();
    if (first && first->size() == 2 && parse_integer(first->front())) {
      return read_rows(rows, {"step", "loss"}, {.step = 0, .loss = 1}, file);
    }
  }
  refuse(
      "{}: has no header with a step and a loss, and no line with a loss from Megatron-LM, "
      "torchtitan, nanoGPT or llm.c. Give a table with the columns 'step' and 'loss'.",
      file);
}

}  // namespace plait
