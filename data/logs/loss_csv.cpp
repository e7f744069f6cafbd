#include "data/logs/loss_csv.h"

#include <algorithm>
#include <cmath>

#include "core/error.h"
#include "data/logs/loss_collector.h"
#include "data/logs/loss_columns.h"
#include "data/words.h"

namespace plait {
namespace {

constexpr std::size_t max_columns = 100'000;
constexpr int max_rows_above_header = 100;

using Row = std::vector<std::string>;

// Splits a text into rows of trimmed cells. A quoted cell may hold separators and line ends.
class Rows {
 public:
  Rows(std::string_view text, std::string_view file, char separator)
      : text_(text), file_(file), separator_(separator) {}

  // Of the row that was read last.
  std::string place() const { return fmt::format("{}:{}", file_, row_line_); }
  bool ended_in_quotes() const { return in_quotes_; }

  // The next row that is neither blank nor a comment.
  std::optional<Row> next() {
    while (!text_.empty()) {
      Row row = read_row();
      const bool blank = std::count(row.begin(), row.end(), "") == std::ssize(row);
      if (!blank && !row.front().starts_with("# ") && (separator_ != ' ' || row.front() != "#"))
        return row;
    }
    return std::nullopt;
  }

 private:
  Row read_row() {
    row_line_ = lines_read_ + 1;
    Row row(1);
    do {
      std::string_view line = take_line(text_);
      if (separator_ == ' ') line = trim(line);
      ++lines_read_;
      for (std::size_t i = 0; i < line.size(); ++i) {
        if (line[i] == '"' && (in_quotes_ || trim(row.back()).empty())) {
          const bool doubled = in_quotes_ && line.substr(i + 1).starts_with('"');
          if (doubled) row.back() += line[++i];
          in_quotes_ = doubled || !in_quotes_;
        } else if (line[i] == separator_ && !in_quotes_) {
          if (separator_ == ' ' && row.back().empty()) continue;  // Spaces also align columns.
          if (row.size() == max_columns) refuse("{}: has over {} columns.", place(), max_columns);
          row.emplace_back();
        } else {
          row.back() += line[i];
        }
      }
    } while (in_quotes_ && !text_.empty());
    for (std::string& cell : row) cell = trim(cell);
    return row;
  }

  std::string_view text_;
  std::string_view file_;
  char separator_;
  Index lines_read_ = 0;
  Index row_line_ = 0;
  bool in_quotes_ = false;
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

LossLog read_rows(Rows rows, const Row& header, const LossColumns& table, const std::string& file) {
  LossCollector collector(file);
  bool has_decimal_commas = false;
  while (std::optional<Row> next = rows.next()) {
    if (rows.ended_in_quotes()) refuse("{}: a quote is never closed. Close it.", rows.place());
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

LossLog read_loss_csv(std::string_view text, const std::string& file) {
  constexpr char separators[] = {'\t', ';', ',', '|', ' '};
  for (const char separator : separators) {
    Rows rows(text, file, separator);
    for (int above = 0; above <= max_rows_above_header; ++above) {
      const std::optional<Row> header = rows.next();
      if (!header) break;
      // A line of prose has words between spaces too, so such a header stands first and alone.
      if (separator == ' ' && (above > 0 || header->size() != 2)) break;
      const LossColumns columns = find_loss_columns(*header, rows.place());
      if (columns.step && columns.loss) return read_rows(rows, *header, columns, file);
    }
  }
  for (const char separator : separators) {
    const Rows rows(text, file, separator);
    const std::optional<Row> first = Rows(rows).next();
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
