#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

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

}  // namespace plait
