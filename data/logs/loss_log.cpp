#include "data/logs/loss_log.h"

#include "core/error.h"
#include "core/file.h"
#include "data/logs/loss_collector.h"
#include "data/words.h"

namespace plait {
namespace {

namespace fs = std::filesystem;

// What Transformers, Plait, LLaMA-Factory and llm.c leave in their output folders.
fs::path log_file(const fs::path& path) {
  std::error_code ignored;
  if (!fs::is_directory(path, ignored)) return path;
  for (const char* name :
       {"trainer_state.json", "metrics.jsonl", "trainer_log.jsonl", "main.log"}) {
    if (is_there(path / name)) return path / name;
  }
  refuse("{}: has no metrics.jsonl, and no other log that Plait knows. Name the log's file.",
         path.string());
}

// Console output may start with a bracket too, as in "[rank0]:" or "{'loss': 2.5}".
bool starts_as_json(std::string_view text) {
  text = trim(text);
  const std::string_view inside = trim(text.substr(text.empty() ? 0 : 1));
  if (text.starts_with('[')) return inside.starts_with('{') || inside.starts_with(']');
  return text.starts_with('{') && !inside.starts_with('\'');
}

}  // namespace

LossLog read_loss_log(const fs::path& path) {
  const std::string file = log_file(path).string();
  const std::string text = read_text(file, max_log_bytes);
  if (starts_as_json(text) || file.ends_with(".json") || file.ends_with(".jsonl")) {
    return read_loss_json(file);
  }
  if (std::optional<LossLog> log = read_loss_console(text, file)) return std::move(*log);
  return read_loss_csv(file);
}

}  // namespace plait
