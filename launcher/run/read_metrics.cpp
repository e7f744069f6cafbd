#include "launcher/run/read_metrics.h"

#include <cmath>

#include "core/file.h"
#include "data/logs/json_records.h"
#include "data/logs/loss_log.h"

namespace plait {

std::vector<StepMetrics> read_metrics(const std::filesystem::path& path) {
  std::error_code ignored;
  const std::string file = is_directory(path, ignored) ? path / metrics_file_name : path;
  std::vector<StepMetrics> steps;
  const auto add = [&](const Json& record, const std::string& place) {
    const auto number = [&](const char* field) { return number_in(record, field, place); };
    const char* memory = "peak_memory_bytes";
    steps.push_back(
        {.step = count_in(record, "step", place),
         .loss = number("loss"),
         .grad_norm = number("grad_norm"),
         .lr = number("lr"),
         .tokens_per_s = number("tokens_per_s"),
         .tflops = number("tflops"),
         .peak_memory_bytes = std::isnan(number(memory)) ? 0 : count_in(record, memory, place),
         .val_loss = record.contains("val_loss") ? std::optional(number("val_loss")) : std::nullopt,
         .skipped = record.contains("skipped") && record["skipped"] == true});
    // Nothing ran in such a step, so it has no speed.
    steps.back().empty = steps.back().skipped && std::isnan(steps.back().tokens_per_s);
  };
  for_each_json_line(read_text(file, max_log_bytes), file, add);
  return steps;
}

}  // namespace plait
