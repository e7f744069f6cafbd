#include "launcher/report/recorded_run.h"

#include <algorithm>
#include <cmath>

#include "core/file.h"
#include "data/logs/loss_log.h"
#include "data/words.h"
#include "launcher/report/short_names.h"
#include "launcher/run/metrics.h"
#include "launcher/run/run_folder.h"

namespace plait {
namespace {

namespace fs = std::filesystem;

// The keys are not checked, so that another version's runs can be compared too.
void flatten(const Yaml& section, const std::string& prefix, const ResolvedValues& resolved,
             std::vector<Setting>& settings) {
  for (const Yaml& item : section.items) {
    const std::string key = prefix + item.key;
    if (item.kind == Yaml::Kind::map) {
      flatten(item, key + ".", resolved, settings);
      continue;
    }
    std::string value = item.kind == Yaml::Kind::scalar ? item.text : yaml_line(item);
    if (is_left_open(value) && resolved.contains(key)) {
      value += fmt::format(" ({})", resolved.at(key));
    }
    settings.push_back({key, value});
  }
}

// NaN if the config does not say.
double batch_tokens_of(const std::vector<Setting>& settings) {
  const auto count = [&](std::string_view key) -> double {
    const auto setting = std::ranges::find(settings, key, &Setting::key);
    const Index value = setting == settings.end() ? 0 : parse_integer(setting->value).value_or(0);
    return value > 0 ? static_cast<double>(value) : NAN;
  };
  return count("train.global_batch") * count("data.seq_len");
}

// The batch may change at a resume, so the config's stands in only for steps that logged none.
Series tokens_so_far(const RecordedRun& run) {
  const double configured = batch_tokens_of(run.settings);
  Series totals;
  Point total;
  for (const StepMetrics& step : run.steps) {
    const double batch = step.batch_tokens > 0 ? step.batch_tokens : configured;
    if (std::isnan(batch)) return {};
    total.value += (step.step - total.x) * batch;
    total.x = step.step;
    totals.push_back(total);
  }
  return totals;
}

// The folder, if the path is that of its metrics.
fs::path folder_of(const fs::path& path) {
  return path.filename() == metrics_file_name ? path.parent_path() : path;
}

RecordedRun losses_alone(const fs::path& path) {
  const LossLog log = read_loss_log(path);
  RecordedRun run = {.path = path.string()};
  for (const LoggedLoss& entry : log.losses) {
    run.steps.push_back({.step = entry.step,
                         .loss = entry.loss,
                         .grad_norm = entry.grad_norm.value_or(NAN),
                         .lr = NAN,
                         .tokens_per_s = NAN,
                         .tflops = NAN});
  }
  for (const auto& [step, loss] : log.validation) add_point(run.validation, step, loss);
  return run;
}

}  // namespace

RecordedRun read_recorded_run(const fs::path& path) {
  const fs::path folder = folder_of(path);
  const fs::path metrics = folder / metrics_file_name;
  if (!is_there(metrics)) return losses_alone(path);

  RecordedRun run = {.path = path.string(), .steps = read_metrics(metrics)};
  std::ranges::sort(run.steps, {}, &StepMetrics::step);
  for (const StepMetrics& step : run.steps) {
    add_point(run.validation, step.step, step.val_loss.value_or(NAN));
    for (const auto& [name, value] : step.named) add_point(run.terms[name], step.step, value);
    for (const TaskResult& task : step.tasks) {
      add_point(run.terms["Accuracy on " + task.name], step.step, task.accuracy);
      add_point(run.terms["Accuracy by length on " + task.name], step.step,
                task.accuracy_by_length);
    }
    for (const auto& [source, loss] : step.val_losses) {
      add_point(run.sources[source], step.step, loss);
    }
  }
  if (const fs::path config = folder / config_file_name; is_there(config)) {
    flatten(read_yaml(config), "", read_resolved_values(folder), run.settings);
  }
  run.tokens = tokens_so_far(run);
  return run;
}

Runs read_recorded_runs(const std::vector<fs::path>& paths) {
  Runs runs;
  std::vector<fs::path> places;
  for (const fs::path& path : paths) {
    runs.push_back(read_recorded_run(path));
    // Absolute, so that "." is called by its folder's name.
    places.push_back(folder_of(fs::absolute(path)));
  }
  const std::vector<std::string> names = short_names(places);
  for (std::size_t i = 0; i < runs.size(); ++i) runs[i].name = names[i];
  return runs;
}

Series RecordedRun::series(const Field& field) const {
  Series points;
  for (const StepMetrics& step : steps) add_point(points, step.step, field(step));
  return points;
}

Series RecordedRun::memory_bytes() const {
  return series([](const StepMetrics& step) -> double {
    return step.peak_memory_bytes > 0 ? static_cast<double>(step.peak_memory_bytes) : NAN;
  });
}

Series RecordedRun::loss_minus(const RecordedRun& baseline) const {
  const Series other = baseline.series(&StepMetrics::loss);
  return series([&](const StepMetrics& step) { return step.loss - value_at(other, step.step); });
}

std::optional<double> RecordedRun::last_loss() const {
  const auto last =
      std::find_if(steps.rbegin(), steps.rend(), [](const auto& step) { return !step.empty; });
  return last == steps.rend() ? std::nullopt : std::optional(last->loss);
}

bool RecordedRun::has_blown_up() const {
  const std::optional<double> last = last_loss();
  if (!last) return false;
  const auto first = std::ranges::find_if(steps, is_drawable, &StepMetrics::loss);
  return !is_drawable(*last) || *last > 2 * std::abs(first->loss);
}

}  // namespace plait
