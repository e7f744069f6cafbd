#pragma once

// The values of `data.train` and `data.validation`: one entry or a list of them, each a path or
// {path: P, split: S, weight: W, name: N, field: F, columns: C}.

#include <string>
#include <string_view>
#include <vector>

#include "launcher/config/config.h"

namespace plait {

// A refusal starts with `subject`.
std::vector<DataEntry> read_data_entries(const Yaml& value, std::string_view subject);

// One line of YAML. Names matter only to sources, and are left out unless the entries are such.
std::string write_data_entries(const std::vector<DataEntry>& entries, bool are_sources);

// The value of `data.columns`, or of an entry's own.
Columns read_columns(const Yaml& value, std::string_view subject);
std::string write_columns(const Columns& columns);

// Refuses weights that are all 0 or on validation data, and sources that share a name.
void check_data_entries(const DataSources& sources, const KeyPlaces& keys);

}  // namespace plait
