#include <algorithm>
#include <cctype>
#include <span>

#include "core/error.h"
#include "core/mapped.h"
#include "data/logs/loss_collector.h"
#include "data/words.h"

namespace plait {
namespace {

// The likeliest first. A tracker's own "Step" counts its calls, so the trainer's comes before it.
constexpr std::string_view step_names[] = {
    "trainglobalstep", "trainerglobalstep", "globalstep", "trainstep",   "step",
    "steps",           "iteration",         "iter",       "currentsteps"};
constexpr std::string_view loss_names[] = {
    "loss", "trainloss", "trainingloss", "losstrain", "trainlossstep", "lmloss", "traintrainloss"};
constexpr std::string_view validation_names[] = {
    "valloss", "evalloss",       "validationloss",   "validloss",
    "lossval", "lossvalidation", "lmlossvalidation", "vallossepoch"};
constexpr std::string_view grad_norm_names[] = {"gradnorm", "traingradnorm", "gradientnorm"};
constexpr std::string_view metric_names[] = {"key", "tag", "metric"};
constexpr std::string_view value_names[] = {"value"};

// Letters and digits alone, without the "run - " of Weights & Biases.
std::string simplified(std::string_view name) {
  if (const auto dash = name.rfind(" - "); dash != std::string_view::npos) name.remove_prefix(dash);
  std::string simple = lower_case(name);
  std::erase_if(simple, [](unsigned char letter) { return std::isalnum(letter) == 0; });
  return simple;
}

// The columns with the first of `wanted` that any has.
std::vector<int> find_all(const std::vector<std::string>& names,
                          std::span<const std::string_view> wanted) {
  std::vector<int> found;
  for (const std::string_view name : wanted) {
    for (int i = 0; i < std::ssize(names); ++i) {
      if (names[i] == name) found.push_back(i);
    }
    if (!found.empty()) break;
  }
  return found;
}

std::optional<int> first_of(const std::vector<int>& columns) {
  return columns.empty() ? std::nullopt : std::optional(columns.front());
}

}  // namespace

LossColumns find_loss_columns(const std::vector<std::string>& names, std::string_view place) {
  const std::vector<std::string> simple = mapped(names, simplified);
  LossColumns columns = {.step = first_of(find_all(simple, step_names)),
                         .validation = first_of(find_all(simple, validation_names)),
                         .grad_norm = first_of(find_all(simple, grad_norm_names))};
  std::vector<int> losses = find_all(simple, loss_names);
  if (losses.empty()) {
    losses = find_all(simple, value_names);
    columns.metric = first_of(find_all(simple, metric_names));
  }
  if (losses.size() > 1) {
    refuse("{}: both '{}' and '{}' could be the loss. Keep one.", place, names[losses[0]],
           names[losses[1]]);
  }
  columns.loss = first_of(losses);
  return columns;
}

LossColumns LossColumns::of_metric(std::string_view name) const {
  const auto is_among = [&](std::span<const std::string_view> names) {
    return std::ranges::count(names, simplified(name)) > 0;
  };
  return {.step = step,
          .loss = is_among(loss_names) ? loss : std::nullopt,
          .validation = is_among(validation_names) ? loss : std::nullopt,
          .grad_norm = grad_norm};
}

}  // namespace plait
