#pragma once

// The records of a log in JSON. Like data/json.h, for .cpp files only.

#include <functional>
#include <string>

#include "data/json.h"

namespace plait {

// Takes a JSON object, and where it stands: "metrics.jsonl:12".
using RecordVisitor = std::function<void(const Json& record, const std::string& place)>;

// Of JSON Lines, of indented objects, or of lists of them.
void for_each_json_record(const std::string& file, const RecordVisitor& visit);

// A number, which may be in quotes. NaN if it is null or missing.
double number_in(const Json& record, const std::string& field, const std::string& place);

// A whole number from 0, which must be there.
Index count_in(const Json& record, const std::string& field, const std::string& place);

}  // namespace plait
