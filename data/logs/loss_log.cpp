#include "data/logs/loss_log.h"

#include <algorithm>
#include <cmath>
#include <map>

#include "core/error.h"
#include "core/file.h"
#include "data/logs/json_records.h"
#include "data/words.h"
#include "data/logs/loss_columns.h"
#include "data/logs/loss_csv.h"

namespace plait {
namespace {

namespace fs = std::filesystem;

fs::path log_file(const fs::path& path) {
  std::error_code ignored;
  if (!fs::is_directory(path, ignored)) return path;
  const fs::path theirs = path / "trainer_state.json";
  return fs::exists(theirs, ignored) ? theirs : path / "metrics.jsonl";
}

// None for a record without a training loss, such as that of an evaluation.
std::optional<LoggedLoss> loss_in(const Json& record, const std::string& place) {
  std::vector<std::string> fields;
  for (const auto& field : record.items()) fields.push_back(field.key());
  const LossColumns columns = find_loss_columns(fields, place);
  if (!columns.loss) return std::nullopt;
  if (columns.metric && !names_training_loss(record[fields[*columns.metric]].dump())) return {};
  LoggedLoss entry = {
      .step = count_in(record, columns.step ? fields[*columns.step] : "step", place),
      .loss = number_in(record, fields[*columns.loss], place)};
  if (columns.grad_norm) entry.grad_norm = number_in(record, fields[*columns.grad_norm], place);
  return entry;
}

// A list of records, or a trainer's state that has one.
void read_document(const Json& document, const std::string& file, const LossSink& sink) {
  const bool is_trainer_state = document.contains("log_history");
  const Json& records = is_trainer_state ? document["log_history"] : document;
  if (!records.is_array()) refuse("{}: has no list called log_history.", file);
  Index number = 0;
  Index previous_step = 0;
  for (const Json& record : records) {
    const std::string place = fmt::format("{}: entry {}", file, ++number);
    if (!record.is_object()) refuse("{}: is not a JSON object. Give one step an entry.", place);
    // The closing summary has the whole run's mean as `train_loss`.
    if (record.contains("train_runtime")) continue;
    std::optional<LoggedLoss> entry = loss_in(record, place);
    if (!entry) continue;
    if (is_trainer_state) entry->steps_averaged = std::max<Index>(1, entry->step - previous_step);
    previous_step = entry->step;
    sink(*entry, place);
  }
}

double rounding_of(const std::vector<LoggedLoss>& losses) {
  for (int decimals = 3; decimals <= 7; ++decimals) {
    const double scale = std::pow(10, decimals);
    const auto has_more = [&](const LoggedLoss& entry) {
      return std::abs(entry.loss * scale - std::round(entry.loss * scale)) > 1e-6;
    };
    if (std::none_of(losses.begin(), losses.end(), has_more)) return 0.5 / scale;
  }
  return 0;
}

}  // namespace

LossLog read_loss_log(const fs::path& path) {
  const std::string file = log_file(path).string();
  const std::string text = read_text(file, max_log_bytes);

  std::map<Index, LoggedLoss> by_step;
  const LossSink sink = [&](const LoggedLoss& entry, const std::string& place) {
    if (entry.step < 0) refuse("{}: the step is {}. Steps count from 1.", place, entry.step);
    const double known = by_step.emplace(entry.step, entry).first->second.loss;
    if (known != entry.loss && !(std::isnan(known) && std::isnan(entry.loss))) {
      refuse("{}: step {} has the loss {} here, and {} earlier. Keep one run's rows.", place,
             entry.step, entry.loss, known);
    }
    if (std::ssize(by_step) > max_log_steps) refuse("{}: has over {} steps.", file, max_log_steps);
  };

  std::string_view rest = trim(text);
  const std::string_view first_line = trim(take_line(rest));
  const bool is_json = first_line.starts_with('{') || first_line.starts_with('[') ||
                       file.ends_with(".json") || file.ends_with(".jsonl");
  if (!is_json) {
    read_loss_csv(text, file, sink);
  } else if (first_line.starts_with('[') || first_line == "{" ||
             text.find("\"log_history\"") != std::string::npos) {
    read_document(parse_json(text, file), file, sink);
  } else {
    for_each_json_line(text, file, [&](const Json& record, const std::string& place) {
      if (const auto entry = loss_in(record, place)) sink(*entry, place);
    });
  }
  if (by_step.empty()) refuse("{}: has no step with a training loss. Is it the right file?", file);

  LossLog log;
  for (const auto& [step, entry] : by_step) log.losses.push_back(entry);
  log.rounding = rounding_of(log.losses);
  return log;
}

}  // namespace plait
