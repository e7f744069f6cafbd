#include "launcher/run/resolved_values.h"

#include <algorithm>

#include "core/error.h"
#include "core/file.h"
#include "data/json.h"

namespace plait {
namespace {

namespace fs = std::filesystem;

constexpr Index max_resolved_bytes = 1 << 20;

}  // namespace

void write_resolved_values(const fs::path& run_folder, const ResolvedValues& values) {
  write_file(run_folder / resolved_file_name, json_text(values, 2) + '\n');
}

ResolvedValues read_resolved_values(const fs::path& run_folder) {
  const fs::path file = run_folder / resolved_file_name;
  if (!is_there(file)) return {};
  const Json json = read_json(file, max_resolved_bytes);
  if (!json.is_object() ||
      !std::all_of(json.begin(), json.end(), [](const Json& value) { return value.is_string(); })) {
    refuse("{}: is not an object of keys and texts, as Plait writes it. Remove it.", file.string());
  }
  return json.get<ResolvedValues>();
}

}  // namespace plait
