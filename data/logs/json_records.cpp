#include "data/logs/json_records.h"

#include <cmath>

#include "core/error.h"
#include "data/dataset/containers.h"
#include "data/dataset/record.h"
#include "data/logs/loss_log.h"
#include "data/words.h"

namespace plait {

void for_each_json_record(const std::string& file, const RecordVisitor& visit) {
  const std::unique_ptr<RecordReader> reader = open_json_records(file, probe_bytes);
  for (Index count = 1; std::optional<Record> record = reader->next(); ++count) {
    if (count > max_log_steps) refuse("{}: has over {} records.", file, max_log_steps);
    const Json fields = parse_json(record->json, file, record->line, record->column);
    const std::string place = place_of(*record, file);
    if (!fields.is_object()) refuse("{}: is not a JSON object. Give one step a record.", place);
    visit(fields, place);
  }
}

double number_in(const Json& record, const std::string& field, const std::string& place) {
  const auto value = record.find(field);
  if (value == record.end() || value->is_null()) return NAN;
  if (value->is_number()) return value->get<double>();
  const auto quoted =
      value->is_string() ? parse_logged_number(value->get<std::string>()) : std::nullopt;
  if (!quoted) refuse("{}: {} is {:.40}. It must be a number.", place, field, value->dump());
  return *quoted;
}

Index count_in(const Json& record, const std::string& field, const std::string& place) {
  const double count = number_in(record, field, place);
  if (count >= 0 && count <= 0x1p53 && count == std::trunc(count)) return static_cast<Index>(count);
  refuse("{}: {} is missing or not a whole number from 0. Is this a training log?", place, field);
}

}  // namespace plait
