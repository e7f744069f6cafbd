#include "launcher/report/recorded_run.h"

#include <algorithm>
#include <cmath>
#include <map>

#include "core/error.h"
#include "core/file.h"
#include "data/logs/loss_log.h"
#include "data/words.h"
#include "launcher/run/read_metrics.h"
#include "launcher/run/run_folder.h"

namespace plait {
namespace {

namespace fs = std::filesystem;

using Comments = std::map<std::string, std::string>;  // By place.

Comments comments_in(const fs::path& file) {
  const std::string whole = read_text(file, max_yaml_bytes);
  std::string_view text = whole;
  Comments comments;
  for (int number = 1; !text.empty(); ++number) {
    const std::string_view line = take_line(text);
    const std::size_t start = line.find(" # ");
    if (start == std::string_view::npos) continue;
    comments[fmt::format("{}:{}", file.string(), number)] = trim(line.substr(start + 2));
  }
  return comments;
}

// The keys are not checked, so that another version's runs can be compared too.
void flatten(const Yaml& section, const std::string& prefix, const Comments& comments,
             std::vector<Setting>& settings) {
  for (const Yaml& item : section.items) {
    if (item.kind == Yaml::Kind::map) {
      flatten(item, prefix + item.key + ".", comments, settings);
      continue;
    }
    std::string value = item.kind == Yaml::Kind::scalar ? item.text : yaml_line(item);
    if ((value == "auto" || value == "~") && comments.contains(item.place)) {
      value += fmt::format(" ({})", comments.at(item.place));
    }
    settings.push_back({prefix + item.key, value});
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
    flatten(read_yaml(config), "", comments_in(config), run.settings);
  }
  return run;
}

}  // namespace plait
