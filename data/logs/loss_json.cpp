#include <algorithm>
#include <cmath>
#include <map>

#include "core/error.h"
#include "data/json_fields.h"
#include "data/logs/json_records.h"
#include "data/logs/loss_collector.h"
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
  // The closing summary has the whole run's mean as `train_loss`.
  if (record.contains("train_runtime")) return std::nullopt;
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

// In Transformers' trainer_state.json, each loss is the mean since the one before.
void read_trainer_state(const JsonField& state, LossCollector& collector) {
  Index previous_step = 0;
  for (const JsonField& record : state["log_history"].items()) {
    if (!record.json().is_object()) record.refuse_as_not("an object");
    std::optional<LoggedLoss> entry = read_record(record.json(), record.place(), collector);
    if (!entry) continue;
    entry->steps_averaged = std::max<Index>(1, entry->step - previous_step);
    previous_step = entry->step;
    collector.add(*entry, record.place());
  }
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

void read_golden_values(const JsonField& root, LossCollector& collector) {
  const std::map<Index, double> norms = golden_series(root["grad-norm"]);
  for (const auto& [step, loss] : golden_series(root["lm loss"])) {
    LoggedLoss entry = {.step = step, .loss = loss};
    if (norms.contains(step)) entry.grad_norm = norms.at(step);
    collector.add(entry, root.place());
  }
  for (const auto& [step, loss] : golden_series(root["lm loss validation"])) {
    collector.add_validation(step, loss);
  }
}

}  // namespace

LossLog read_loss_json(const std::string& file) {
  LossCollector collector(file);
  bool has_means = false;
  bool is_exact = false;
  for_each_json_record(file, [&](const Json& record, const std::string& place) {
    const JsonField root(record, file);
    if (root["lm loss"].json().is_object()) return read_golden_values(root, collector);
    if (record.contains("log_history")) return read_trainer_state(root, collector);
    has_means |= is_llama_factorys(record);
    is_exact |= record.contains("state_hash");
    if (const auto entry = read_record(record, place, collector)) collector.add(*entry, place);
  });
  LossLog log = collector.finish();
  log.is_exact = is_exact;
  if (has_means) average_since_previous(log.losses);
  return log;
}

}  // namespace plait
