#include "launcher/run/metrics.h"

#include <algorithm>
#include <cmath>
#include <fstream>

#include <fmt/ranges.h>

#include "core/error.h"
#include "core/mapped.h"
#include "core/ops/mean.h"
#include "core/units.h"
#include "data/json.h"
#include "data/logs/json_records.h"
#include "data/words.h"

namespace plait {
namespace {

// The shortest text that reads back as the same double.
std::string json_number(double value) {
  return std::isfinite(value) ? fmt::format("{}", value) : "null";
}

std::string json_object(const std::vector<std::pair<std::string, double>>& numbers) {
  const auto members = mapped(numbers, [](const auto& named) {
    return fmt::format("{}: {}", json_text(named.first), json_number(named.second));
  });
  return fmt::format("{{{}}}", fmt::join(members, ", "));
}

// The text of a field's value. Empty if the line lacks the field, or its own end.
std::string_view value_in(std::string_view line, std::string_view quoted_name) {
  const std::size_t start = line.find(quoted_name);
  if (start == std::string_view::npos || !trim(line).ends_with('}')) return "";
  line.remove_prefix(start + quoted_name.size());
  return trim(line.substr(0, line.find_first_of(",}")));
}

std::optional<Index> step_of(std::string_view line) {
  return parse_integer(value_in(line, R"("step":)"));
}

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

std::vector<TaskResult> tasks_in(const Json& record, const std::string& place) {
  const auto by_name = record.find("tasks");
  if (by_name == record.end() || by_name->is_null()) return {};
  if (!by_name->is_object() || !std::ranges::all_of(*by_name, &Json::is_object)) {
    refuse("{}: tasks is {:.40}. It must be an object of paths and results.", place,
           by_name->dump());
  }
  std::vector<TaskResult> tasks;
  for (const auto& [name, task] : by_name->items()) {
    tasks.push_back({name, number_in(task, "accuracy", place),
                     number_in(task, "accuracy_by_length", place),
                     count_in(task, "questions", place)});
  }
  return tasks;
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
  step.tasks = tasks_in(record, place);
  return step;
}

}  // namespace

std::string tasks_json(const std::vector<TaskResult>& tasks) {
  const auto members = mapped(tasks, [](const TaskResult& task) {
    const auto& [name, accuracy, by_length, questions] = task;
    return fmt::format(R"({}: {{"accuracy": {}, "accuracy_by_length": {}, "questions": {}}})",
                       json_text(name), accuracy, by_length, questions);
  });
  return fmt::format("{{{}}}", fmt::join(members, ", "));
}

std::string describe(const TaskResult& task) {
  return fmt::format("accuracy {:.3f} ({:.3f} by length) on {} of {}", task.accuracy,
                     task.accuracy_by_length, counted(task.questions, "question"), task.name);
}

std::vector<StepMetrics> read_metrics(const std::filesystem::path& path) {
  std::error_code ignored;
  const std::string file = is_directory(path, ignored) ? path / metrics_file_name : path;
  std::vector<StepMetrics> steps;
  for_each_json_record(file, [&](const Json& record, const std::string& place) {
    steps.push_back(step_in(record, place));
  });
  return steps;
}

void replay_metrics(const std::filesystem::path& path, Index completed_steps,
                    const std::function<void(const StepMetrics&)>& visit) {
  std::ifstream stream(path, std::ios::binary);
  for (std::string line; std::getline(stream, line);) {
    const std::optional<Index> step = step_of(line);
    if (!step) continue;
    if (*step > completed_steps) return;
    visit({.step = *step,
           .loss = parse_number(value_in(line, R"("loss":)")).value_or(NAN),
           .lr = parse_number(value_in(line, R"("lr":)")).value_or(NAN),
           .val_loss = parse_number(value_in(line, R"("val_loss":)")),
           .skipped = value_in(line, R"("skipped":)") == "true"});
  }
}

void drop_later_steps(const std::filesystem::path& path, Index completed_steps) {
  std::ifstream stream(path, std::ios::binary);
  Index bytes_read = 0;
  Index bytes_kept = 0;
  bool lacks_line_end = false;
  for (std::string line; std::getline(stream, line);) {
    bytes_read += std::ssize(line) + (stream.eof() ? 0 : 1);
    const std::optional<Index> step = step_of(line);
    if (!step) continue;
    if (*step > completed_steps) break;
    bytes_kept = bytes_read;
    lacks_line_end = stream.eof();
  }
  if (!stream.is_open() || stream.bad()) fail("{}: cannot be read.", path.string());
  std::filesystem::resize_file(path, bytes_kept);
  if (lacks_line_end) AppendFile(path).append("\n");
}

MetricsFile::MetricsFile(const std::filesystem::path& path, Index completed_steps) : file_(path) {
  drop_later_steps(path, completed_steps);
}

std::string MetricsFile::append(const StepMetrics& metrics) {
  std::string line = fmt::format(
      R"({{"step": {}, "loss": {}, "grad_norm": {}, "lr": {}, "tokens_per_s": {}, "tflops": {}, )"
      R"("peak_memory_bytes": {})",
      metrics.step, json_number(metrics.loss), json_number(metrics.grad_norm),
      json_number(metrics.lr), json_number(metrics.tokens_per_s), json_number(metrics.tflops),
      metrics.peak_memory_bytes);
  if (metrics.batch_tokens > 0) {
    line += fmt::format(R"(, "batch_tokens": {})", metrics.batch_tokens);
  }
  for (const auto& [name, value] : metrics.named) {
    line += fmt::format(R"(, "{}": {})", name, json_number(value));
  }
  if (metrics.epoch) line += R"(, "epoch": )" + json_number(*metrics.epoch);
  if (metrics.val_loss) line += R"(, "val_loss": )" + json_number(*metrics.val_loss);
  if (!metrics.val_losses.empty()) line += R"(, "val_losses": )" + json_object(metrics.val_losses);
  if (!metrics.tasks.empty()) line += R"(, "tasks": )" + tasks_json(metrics.tasks);
  if (metrics.state_hash) line += fmt::format(R"(, "state_hash": "{:016x}")", *metrics.state_hash);
  if (metrics.skipped) line += R"(, "skipped": true)";
  line += "}\n";
  file_.append(line);
  return line;
}

}  // namespace plait
