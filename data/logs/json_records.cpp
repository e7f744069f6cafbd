#include "data/logs/json_records.h"

#include <cmath>

#include "core/error.h"
#include "data/logs/loss_log.h"
#include "data/words.h"

namespace plait {

void for_each_json_line(std::string_view text, const std::string& file,
                        const RecordVisitor& visit) {
  Index records = 0;
  for (Index number = 1; !text.empty(); ++number) {
    const std::string_view line = take_line(text);
    if (trim(line).empty()) continue;
    if (++records > max_log_steps) refuse("{}: has over {} records.", file, max_log_steps);
    const Json record = parse_json(line, file, number);
    const std::string place = fmt::format("{}:{}", file, number);
    if (!record.is_object()) refuse("{}: is not a JSON object. Give one step a line.", place);
    visit(record, place);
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
