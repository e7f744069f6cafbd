#include "launcher/run/read_metrics.h"

#include <cmath>

#include "core/error.h"
#include "core/ops/mean.h"
#include "data/logs/json_records.h"
#include "data/logs/loss_log.h"

namespace plait {
namespace {

using NamedNumbers = std::vector<std::pair<std::string, double>>;

NamedNumbers named_in(const Json& record, const std::string& place) {
  NamedNumbers terms;
  for (const auto& [name, value] : record.items()) {
    const std::string_view unprefixed =
        std::string_view(name).substr(name.starts_with("val_") ? 4 : 0);
    if (is_metric_name(unprefixed) && (value.is_number() || value.is_null())) {
      terms.emplace_back(name, number_in(record, name, place));
    }
  }
  return terms;
}

NamedNumbers source_losses_in(const Json& record, const std::string& place) {
  const auto sources = record.find("val_losses");
  if (sources == record.end() || sources->is_null()) return {};
  if (!sources->is_object()) {
    refuse("{}: val_losses is {:.40}. It must be an object of paths and losses.", place,
           sources->dump());
  }
  NamedNumbers losses;
  for (const auto& source : sources->items()) {
    losses.emplace_back(source.key(), number_in(*sources, source.key(), place));
  }
  return losses;
}

StepMetrics step_in(const Json& record, const std::string& place) {
  const auto number = [&](const char* field) { return number_in(record, field, place); };
  const auto number_if_given = [&](const char* field) {
    return record.contains(field) ? std::optional(number(field)) : std::nullopt;
  };
  const auto count_or_zero = [&](const char* field) {
    return std::isnan(number(field)) ? 0 : count_in(record, field, place);
  };
  StepMetrics step = {.step = count_in(record, "step", place),
                      .loss = number("loss"),
                      .grad_norm = number("grad_norm"),
                      .lr = number("lr"),
                      .tokens_per_s = number("tokens_per_s"),
                      .tflops = number("tflops"),
                      .peak_memory_bytes = count_or_zero("peak_memory_bytes"),
                      .val_loss = number_if_given("val_loss"),
                      .skipped = record.contains("skipped") && record["skipped"] == true};
  // Nothing ran in such a step, so it has no speed.
  step.empty = step.skipped && std::isnan(step.tokens_per_s);
  step.batch_tokens = count_or_zero("batch_tokens");
  step.named = named_in(record, place);
  step.val_losses = source_losses_in(record, place);
  return step;
}

}  // namespace

std::vector<StepMetrics> read_metrics(const std::filesystem::path& path) {
  std::error_code ignored;
  const std::string file = is_directory(path, ignored) ? path / metrics_file_name : path;
  std::vector<StepMetrics> steps;
  const auto add = [&](const Json& record, const std::string& place) {
    steps.push_back(step_in(record, place));
  };
  for_each_json_record(file, add);
  return steps;
}

}  // namespace plait
