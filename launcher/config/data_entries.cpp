#include "launcher/config/data_entries.h"

#include <algorithm>
#include <set>

#include <fmt/ranges.h>

#include "core/environment.h"
#include "core/error.h"
#include "core/mapped.h"
#include "launcher/config/values.h"

namespace plait {
namespace {

DataEntry entry_of_path(const Yaml& value, std::string_view subject) {
  const std::string written = read_word(value, subject);
  return {expand_home(written), written};
}

DataEntry read_entry(const Yaml& value, std::string_view subject) {
  if (value.kind != Yaml::Kind::map) return entry_of_path(value, subject);
  const auto path = std::ranges::find(value.items, "path", &Yaml::key);
  if (path == value.items.end()) {
    refuse("{} is a map without a path. Write it as {{path: books.txt, weight: 2}}.", subject);
  }
  DataEntry entry = entry_of_path(*path, fmt::format("{}'s path", subject));
  for (const Yaml& item : value.items) {
    const std::string member = fmt::format("{}'s {:.80}", subject, item.key);
    if (item.key == "weight") {
      entry.weight = read_number(item, member, from_zero);
    } else if (item.key == "name") {
      entry.name = read_word(item, member);
    } else if (item.key == "split") {
      entry.split = read_word(item, member);
    } else if (item.key == "field") {
      entry.field = read_word(item, member);
    } else if (item.key == "columns") {
      entry.columns = read_columns(item, member);
    } else if (item.key != "path") {
      refuse(
          "{} is not a key. Those that can stand there are path, split, weight, name, field and "
          "columns.",
          member);
    }
  }
  return entry;
}

std::string write_entry(const DataEntry& entry, bool is_source) {
  std::string more;
  if (entry.split) more += ", split: " + yaml_string(*entry.split);
  if (entry.weight) more += ", weight: " + write_number(*entry.weight);
  if (is_source && entry.name != entry.path.string()) more += ", name: " + yaml_string(entry.name);
  if (entry.field) more += ", field: " + yaml_string(*entry.field);
  if (entry.columns) more += ", columns: " + write_columns(*entry.columns);
  const std::string path = yaml_string(entry.path.string());
  return more.empty() ? path : fmt::format("{{path: {}{}}}", path, more);
}

void require_own_names(const std::vector<DataEntry>& entries, std::string_view subject) {
  std::set<std::string_view> names;
  for (const DataEntry& entry : entries) {
    if (names.insert(entry.name).second) continue;
    refuse("{} has the source {} twice. Keep one, or tell them apart as {{path: P, name: N}}.",
           subject, entry.name);
  }
}

}  // namespace

std::vector<DataEntry> read_data_entries(const Yaml& value, std::string_view subject) {
  if (value.kind == Yaml::Kind::null) return {};
  if (value.items.empty() || value.kind == Yaml::Kind::map) return {read_entry(value, subject)};
  return tabulated(value.items.size(), [&](std::size_t i) {
    return read_entry(value.items[i], fmt::format("{}'s item {}", subject, i + 1));
  });
}

std::string write_data_entries(const std::vector<DataEntry>& entries, bool are_sources) {
  if (entries.empty()) return "~";
  const auto write = [&](const DataEntry& entry) { return write_entry(entry, are_sources); };
  const std::string line = fmt::format("{}", fmt::join(mapped(entries, write), ", "));
  return entries.size() == 1 && !are_sources ? line : "[" + line + "]";
}

Columns read_columns(const Yaml& value, std::string_view subject) {
  if (value.kind != Yaml::Kind::map && value.kind != Yaml::Kind::null) {
    refuse("{} is {}. Use a map, such as {{prompt: question, completion: answer}}.", subject,
           shown(value));
  }
  Columns columns;
  for (const Yaml& item : value.items) {
    if (std::ranges::count(record_parts, item.key) == 0) {
      refuse(
          "{} names '{:.80}', which is no part of a record. Write each as PART: YOUR_NAME, where "
          "PART is one of {}.",
          subject, item.key, fmt::join(record_parts, ", "));
    }
    columns[item.key] = read_word(item, fmt::format("{}.{}", subject, item.key));
  }
  return columns;
}

std::string write_columns(const Columns& columns) {
  std::vector<std::string> names;
  for (const auto& [part, name] : columns) names.push_back(part + ": " + yaml_string(name));
  return fmt::format("{{{}}}", fmt::join(names, ", "));
}

void check_data_entries(const DataSources& sources, const KeyPlaces& keys) {
  for (const DataEntry& entry : sources.validation) {
    if (!entry.weight) continue;
    refuse("{} gives {} a weight, but validation counts every token once. Leave it out.",
           keys.name("data.validation"), entry.name);
  }
  if (!sources.has_weights()) return;
  if (std::ranges::all_of(sources.train,
                          [](const DataEntry& entry) { return entry.weight == 0; })) {
    refuse("{} has only weights of 0. Raise one.", keys.name("data.train"));
  }
  require_own_names(sources.train, keys.name("data.train"));
  require_own_names(sources.validation, keys.name("data.validation"));
}

}  // namespace plait
