#pragma once

// What the readers of the logs' formats share, and those readers.

#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "data/logs/loss_log.h"

namespace plait {

// Which of a log's columns or fields hold what.
struct LossColumns {
  std::optional<int> step;
  std::optional<int> loss;
  std::optional<int> validation;  // The validation loss.
  std::optional<int> grad_norm;
  // In a table with one row for each step and metric: the metric's name. `loss` is then its value.
  std::optional<int> metric;

  // What such a table's row holds, if its metric is "train/loss", "eval_loss" or another.
  LossColumns of_metric(std::string_view name) const;
};

// Goes by the names that trainers and trackers use. Refuses two equally likely losses, in a
// message that starts with `place`.
LossColumns find_loss_columns(const std::vector<std::string>& names, std::string_view place);

// Makes a LossLog of entries that come in any order.
class LossCollector {
 public:
  explicit LossCollector(std::string file) : file_(std::move(file)) {}

  bool has_losses() const { return !losses_.empty(); }

  // Refuses another loss for a known step. `place` is where the entry stands: "loss.csv:12".
  void add(const LoggedLoss& entry, std::string_view place);
  // Keeps a step's first validation loss, since trainers end by validating again, on other samples
  // or weights.
  void add_validation(Index step, double loss);

  // Refuses a log without a training loss.
  LossLog finish() const;

 private:
  void check_size() const;

  std::string file_;
  std::map<Index, LoggedLoss> losses_;
  std::map<Index, double> validation_;
};

// Marks each loss as the mean since the one before, for a trainer that logs at a fixed interval.
// Its log need not go back to the start of the run.
void average_since_previous(std::vector<LoggedLoss>& losses);

// Reads what Megatron-LM, torchtitan, nanoGPT or llm.c printed, among any other lines and after any
// launcher's prefix. Empty if no line has a training loss in one of their forms.
std::optional<LossLog> read_loss_console(std::string_view text, const std::string& file);

// Reads a table as spreadsheets and experiment trackers save it: separated by commas, semicolons,
// tabs or vertical bars, with any lines above its header, and with decimal points or commas.
LossLog read_loss_csv(const std::string& file);

// Reads JSON Lines, a list of records, Transformers' trainer_state.json, or the golden values of
// Megatron-LM's tests.
LossLog read_loss_json(const std::string& file);

}  // namespace plait
