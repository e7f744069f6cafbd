#include "launcher/run/resolved_values.h"

#include <algorithm>

#include "core/error.h"
#include "core/file.h"
#include "data/json.h"
#include "data/words.h"
#include "launcher/run/run_folder.h"

namespace plait {
namespace {

namespace fs = std::filesystem;

constexpr Index max_resolved_bytes = 1 << 20;

// `comments` are by the place of their line.
void add_commented(const Yaml& section, const std::string& prefix, const ResolvedValues& comments,
                   ResolvedValues& values) {
  for (const Yaml& item : section.items) {
    if (item.kind == Yaml::Kind::map) {
      add_commented(item, prefix + item.key + ".", comments, values);
    } else if (comments.contains(item.place)) {
      values[prefix + item.key] = comments.at(item.place);
    }
  }
}

// Older run folders have the values only as comments in their config: "size: auto  # 4".
ResolvedValues from_comments(const fs::path& config) {
  const std::string whole = read_text(config, max_yaml_bytes);
  std::string_view text = whole;
  ResolvedValues comments;
  for (int number = 1; !text.empty(); ++number) {
    const std::string_view line = take_line(text);
    const std::size_t start = line.find(" # ");
    if (start == std::string_view::npos) continue;
    comments[fmt::format("{}:{}", config.string(), number)] = trim(line.substr(start + 2));
  }
  ResolvedValues values;
  add_commented(read_yaml(config), "", comments, values);
  return values;
}

}  // namespace

void write_resolved_values(const fs::path& run_folder, const ResolvedValues& values) {
  write_file(run_folder / resolved_file_name, json_text(values, 2) + '\n');
}

ResolvedValues read_resolved_values(const fs::path& run_folder) {
  const fs::path file = run_folder / resolved_file_name;
  if (!is_there(file)) {
    const fs::path config = run_folder / config_file_name;
    return is_there(config) ? from_comments(config) : ResolvedValues{};
  }
  const Json json = read_json(file, max_resolved_bytes);
  if (!json.is_object() ||
      !std::all_of(json.begin(), json.end(), [](const Json& value) { return value.is_string(); })) {
    refuse("{}: is not an object of keys and texts, as Plait writes it. Remove it.", file.string());
  }
  return json.get<ResolvedValues>();
}

}  // namespace plait
