// A verdict as people and programs read it.

#include <algorithm>

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include "launcher/parity/verdict.h"

namespace plait {
namespace {

constexpr Index table_rows = 10;
constexpr std::size_t listed_gradients = 5;

std::string row_of(const StepComparison& step) {
  const Pair& loss = step.loss;
  std::string row = fmt::format("{:>6}{:>12.6f}{:>12.6f}{:>12.1e}{:>10.1e}", step.step, loss.run,
                                loss.baseline, loss.difference(), loss.tolerance);
  if (const std::optional<Pair>& norm = step.norm) {
    row +=
        fmt::format("{:>12.5f}{:>12.1e}{:>10.1e}", norm->run, norm->difference(), norm->tolerance);
  }
  return row + (step.agrees() ? "\n" : "  differs\n");
}

// Whether a row is the first, the last, or one of a few that are evenly spaced.
bool is_sampled(Index row, Index rows) {
  return row == 0 || row == rows - 1 || (row + 1) % divide_up(rows, table_rows) == 0;
}

std::string table_of(const Verdict& verdict) {
  std::string table = fmt::format("{:>6}{:>12}{:>12}{:>12}{:>10}", "step", "loss", "baseline",
                                  "difference", "allowed");
  if (verdict.steps[0].norm) {
    table += fmt::format("{:>12}{:>12}{:>10}", "grad norm", "difference", "allowed");
  }
  table += '\n';
  const Index count = std::ssize(verdict.steps);
  const std::optional<Index> first = verdict.first_step();
  for (Index index = 0; index < count; ++index) {
    const StepComparison& step = verdict.steps[index];
    if (is_sampled(index, count) || step.step == first) table += row_of(step);
  }
  return table;
}

std::string validation_table(const std::vector<StepComparison>& rows) {
  if (rows.empty()) return "";
  std::string table =
      "Validation losses are not judged, since each trainer samples in its own way.\n";
  table += fmt::format("{:>6}{:>12}{:>12}{:>12}\n", "step", "val loss", "baseline", "difference");
  for (Index index = 0; index < std::ssize(rows); ++index) {
    if (!is_sampled(index, std::ssize(rows))) continue;
    const auto& [step, loss, norm] = rows[index];
    table += fmt::format("{:>6}{:>12.6f}{:>12.6f}{:>12.1e}\n", step, loss.run, loss.baseline,
                         loss.difference());
  }
  return table + '\n';
}

std::string activation_line(const Verdict& verdict) {
  const std::vector<ActivationDifference>& values = verdict.activations.values;
  if (values.empty()) return "";
  const auto differs = [&](const auto& value) {
    return value.relative > verdict.gradient_tolerance;
  };
  return fmt::format(
      "Modules' outputs at step {}: {} of {} differ by more than {:.1e} of their length, the "
      "furthest by {:.1e}.\n",
      verdict.gradient_step, std::ranges::count_if(values, differs), values.size(),
      verdict.gradient_tolerance,
      std::ranges::max(values, {}, &ActivationDifference::relative).relative);
}

std::string gradient_lines(const Verdict& verdict) {
  if (verdict.gradients.empty()) return "";
  const std::vector<GradientDifference> faulty = verdict.faulty_gradients();
  std::string text = fmt::format(
      "Gradients at step {}: {} of {} tensors differ by more than {:.1e} of their largest entry.\n",
      verdict.gradient_step, faulty.size(), verdict.gradients.size(), verdict.gradient_tolerance);
  for (std::size_t index = 0; index < std::min(listed_gradients, faulty.size()); ++index) {
    text += fmt::format("  {:.1e}  {}\n", faulty[index].relative, faulty[index].label());
  }
  const auto worst = std::ranges::max_element(verdict.gradients, {}, &GradientDifference::relative);
  if (worst->relative == 0) return text;
  return text + fmt::format("The furthest is {}, at {:.1e}.\n", worst->label(), worst->relative);
}

std::string conclusion_of(const Verdict& verdict) {
  if (verdict.match()) {
    const double most = verdict.max_loss_difference();
    return fmt::format("MATCH: over {} steps the losses differ by {}.\n", verdict.steps.size(),
                       most == 0 ? "exactly 0" : fmt::format("at most {:.1e}", most));
  }
  const std::optional<Index> step = verdict.first_step();
  if (!step) return "MISMATCH: with dropout the curves are further apart than seeds explain.\n";
  const std::optional<Blame> blame = verdict.blame();
  if (!blame) return fmt::format("MISMATCH at step {}.\n", *step);
  return fmt::format("MISMATCH at step {}: the {} pass first differs at {}.\n", *step,
                     blame->in_forward_pass ? "forward" : "backward", blame->module);
}

}  // namespace

std::string to_text(const Verdict& verdict) {
  std::string text = fmt::format("run       {}\nbaseline  {}\n", verdict.run, verdict.baseline);
  for (const std::string& note : verdict.notes) text += note + '\n';
  text += '\n' + table_of(verdict) + '\n' + validation_table(verdict.validation) +
          activation_line(verdict) + gradient_lines(verdict);
  if (const std::optional<SeedSpread>& seeds = verdict.seeds) {
    text += fmt::format(
        "With dropout on, the loss is {:.1e} from the baseline's (root mean square). Baselines "
        "with other masks are {:.1e} apart, and {} times that is allowed.\n",
        seeds->from_baseline, seeds->between_seeds, SeedSpread::allowed_ratio);
  }
  return text + conclusion_of(verdict);
}

std::string to_json(const Verdict& verdict) {
  std::vector<std::string> parameters;
  for (const GradientDifference& tensor : verdict.faulty_gradients()) {
    if (parameters.empty() || parameters.back() != tensor.parameter) {
      parameters.push_back(tensor.parameter);
    }
  }
  nlohmann::json json = {
      {"match", verdict.match()}, {"first_step", nullptr},
      {"module", nullptr},        {"max_loss_difference", verdict.max_loss_difference()},
      {"parameters", parameters}, {"steps", verdict.steps.size()},
      {"notes", verdict.notes}};
  if (const std::optional<Index> step = verdict.first_step()) json["first_step"] = *step;
  if (const std::optional<Blame> blame = verdict.blame()) json["module"] = blame->module;
  for (const auto& [step, loss, norm] : verdict.validation) {
    json["validation"].push_back({{"step", step}, {"loss", loss.run}, {"baseline", loss.baseline}});
  }
  if (verdict.seeds) {
    json["dropout"] = {{"from_baseline", verdict.seeds->from_baseline},
                       {"between_seeds", verdict.seeds->between_seeds}};
  }
  return json.dump() + '\n';
}

}  // namespace plait
