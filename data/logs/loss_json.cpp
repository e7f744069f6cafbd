#include "data/logs/loss_json.h"

#include <algorithm>
#include <cmath>
#include <map>

#include "core/error.h"
#include "data/json_fields.h"
#include "data/logs/json_records.h"
#include "data/logs/loss_collector.h"
#include "data/logs/loss_columns.h"
#include "data/words.h"

namespace plait {
namespace {

bool is_llama_factorys(const Json& record) { return record.contains("current_steps"); }

// A null loss is one that was not finite, except where older versions of LLaMA-Factory fill the
// rows of evaluations and of the closing summary with nulls.
bool is_blank(const Json& record, const std::string& field) {
  return record[field].is_null() && is_llama_factorys(record) &&
         !record.value("learning_rate", record.value("lr", Json())).is_number();
}

// Adds the record's validation loss, if it has one, and returns its training loss.
std::optional<LoggedLoss> read_record(const Json& record, const std::string& place,
                                      LossCollector& collector) {
  std::vector<std::string> fields;
  for (const auto& field : record.items()) fields.push_back(field.key());
  LossColumns columns = find_loss_columns(fields, place);
  if (columns.metric) columns = columns.of_metric(record[fields[*columns.metric]].dump());
  const auto number = [&](int column) { return number_in(record, fields[column], place); };
  const auto step = [&] {
    return count_in(record, columns.step ? fields[*columns.step] : "step", place);
  };
  const auto has_number = [&](std::optional<int> column) {
    return column && record[fields[*column]].is_number();
  };
  if (has_number(columns.validation) && has_number(columns.step)) {
    collector.add_validation(step(), number(*columns.validation));
  }
  if (!columns.loss || is_blank(record, fields[*columns.loss])) return std::nullopt;
  LoggedLoss entry = {.step = step(), .loss = number(*columns.loss)};
  if (columns.grad_norm) entry.grad_norm = number(*columns.grad_norm);
  return entry;
}

LossLog read_lines(std::string_view text, const std::string& file) {
  LossCollector collector(file);
  bool has_means = false;
  bool is_exact = false;
  for_each_json_line(text, file, [&](const Json& record, const std::string& place) {
    has_means |= is_llama_factorys(record);
    is_exact |= record.contains("state_hash");
    if (const auto entry = read_record(record, place, collector)) collector.add(*entry, place);
  });
  LossLog log = collector.finish();
  log.is_exact = is_exact;
  if (has_means) average_since_previous(log.losses);
  return log;
}

// A list of records, or a trainer's state that has one.
LossLog read_list(const Json& document, const std::string& file) {
  const bool is_trainer_state = document.contains("log_history");
  const Json& records = is_trainer_state ? document["log_history"] : document;
  if (!records.is_array()) refuse("{}: has no list called log_history.", file);
  LossCollector collector(file);
  Index number = 0;
  Index previous_step = 0;
  for (const Json& record : records) {
    const std::string place = fmt::format("{}: entry {}", file, ++number);
    if (!record.is_object()) refuse("{}: is not a JSON object. Give one step an entry.", place);
    // The closing summary has the whole run's mean as `train_loss`.
    if (record.contains("train_runtime")) continue;
    std::optional<LoggedLoss> entry = read_record(record, place, collector);
    if (!entry) continue;
    if (is_trainer_state) entry->steps_averaged = std::max<Index>(1, entry->step - previous_step);
    previous_step = entry->step;
    collector.add(*entry, place);
  }
  return collector.finish();
}

// One metric's golden values, by step. The text "nan" stands for a step that was not logged.
std::map<Index, double> golden_series(const JsonField& metric) {
  std::map<Index, double> series;
  if (!metric) return series;
  const auto add = [&](Index step, const JsonField& value) {
    if (value.json() != "nan") series[step] = value && value.json() != "inf" ? value.number() : NAN;
  };
  const JsonField values = metric["values"];
  if (values.json().is_array()) {
    // Older files have a slice of the list of all steps' values, so they count from 0.
    Index step = metric["start_step"].count(max_log_steps) + 1;
    const Index interval = metric["step_interval"].count(max_log_steps);
    for (const JsonField& value : values.items()) add(std::exchange(step, step + interval), value);
    return series;
  }
  for (const auto& [key, value] : values.members()) {
    const std::optional<Index> step = parse_integer(key);
    if (!step) refuse("{} has the step '{:.40}'. Give a whole number.", values.place(), key);
    add(*step, value);
  }
  return series;
}

LossLog read_golden_values(const Json& document, const std::string& file) {
  const JsonField root(document, file);
  LossCollector collector(file);
  const std::map<Index, double> norms = golden_series(root["grad-norm"]);
  for (const auto& [step, loss] : golden_series(root["lm loss"])) {
    LoggedLoss entry = {.step = step, .loss = loss};
    if (norms.contains(step)) entry.grad_norm = norms.at(step);
    collector.add(entry, file);
  }
  for (const auto& [step, loss] : golden_series(root["lm loss validation"])) {
    collector.add_validation(step, loss);
  }
  return collector.finish();
}

}  // namespace

LossLog read_loss_json(std::string_view text, const std::string& file) {
  const auto has = [&](std::string_view key) { return text.find(key) != std::string_view::npos; };
  if (has("\"lm loss\"") && has("\"values\"")) {
    return read_golden_values(parse_json(text, file), file);
  }
  std::string_view rest = trim(text);
  const std::string_view first_line = trim(take_line(rest));
  if (first_line.starts_with('[') || first_line == "{" || has("\"log_history\"")) {
    return read_list(parse_json(text, file), file);
  }
  return read_lines(text, file);
}

}  // namespace plait
