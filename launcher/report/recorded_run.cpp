#include "launcher/report/recorded_run.h"

#include <algorithm>
#include <cmath>

#include "core/error.h"
#include "data/logs/loss_log.h"
#include "launcher/run/read_metrics.h"
#include "launcher/run/resolved_values.h"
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
    if ((value == "auto" || value == "~") && resolved.contains(key)) {
      value += fmt::format(" ({})", resolved.at(key));
    }
    settings.push_back({key, value});
  }
}

void add_validation(RecordedRun& run, Index step, double loss) {
  if (is_drawable(loss)) run.validation.push_back({step, loss});
}

RecordedRun losses_alone(const fs::path& path) {
  const LossLog log = read_loss_log(path);
  RecordedRun run = {.name = path.string()};
  for (const LoggedLoss& entry : log.losses) {
    run.steps.push_back({.step = entry.step,
                         .loss = entry.loss,
                         .grad_norm = entry.grad_norm.value_or(NAN),
                         .lr = NAN,
                         .tokens_per_s = NAN,
                         .tflops = NAN});
  }
  for (const auto& [step, loss] : log.validation) add_validation(run, step, loss);
  return run;
}

}  // namespace

RecordedRun read_recorded_run(const fs::path& path) {
  std::error_code ignored;
  const fs::path folder = path.filename() == metrics_file_name ? path.parent_path() : path;
  const fs::path metrics = folder / metrics_file_name;
  if (!fs::exists(metrics, ignored)) return losses_alone(path);

  RecordedRun run = {.name = path.string(), .steps = read_metrics(metrics)};
  std::sort(run.steps.begin(), run.steps.end(),
            [](const StepMetrics& a, const StepMetrics& b) { return a.step < b.step; });
  for (const StepMetrics& step : run.steps) {
    add_validation(run, step.step, step.val_loss.value_or(NAN));
  }
  if (const fs::path config = folder / config_file_name; fs::exists(config, ignored)) {
    flatten(read_yaml(config), "", read_resolved_values(folder), run.settings);
  }
  return run;
}

}  // namespace plait
