#pragma once

#include <optional>
#include <string>
#include <vector>

#include "core/range.h"
#include "launcher/parity/activations.h"
#include "launcher/parity/gradients.h"

namespace plait {

// A number of the run beside the baseline's.
struct Pair {
  double run = 0;
  double baseline = 0;
  double tolerance = 0;

  double difference() const;  // Infinite if either is not finite.
  bool agrees() const { return difference() <= tolerance; }
};

struct StepComparison {
  Index step = 0;
  Pair loss;
  std::optional<Pair> norm;

  bool agrees() const { return loss.agrees() && (!norm || norm->agrees()); }
};

// Root-mean-square distances between loss curves with dropout on.
struct SeedSpread {
  static constexpr double allowed_ratio = 4;

  double from_baseline = 0;
  double between_seeds = 0;

  bool agrees() const { return from_baseline <= allowed_ratio * between_seeds; }
};

struct Blame {
  std::string module;
  bool in_forward_pass = false;
};

// What `plait parity` found.
struct Verdict {
  std::string run;
  std::string baseline;
  std::vector<std::string> notes;
  std::vector<StepComparison> steps;
  // Shown but not judged, since trainers draw and weigh their validation samples in different ways.
  std::vector<StepComparison> validation;
  Index gradient_step = 1;
  std::vector<GradientDifference> gradients;  // In the order of the backward pass.
  double gradient_tolerance = 0;              // Of the activations too.
  ActivationDifferences activations;          // Of the same step.
  std::string head;  // The module that gives the logits, which `activations` lacks.
  std::optional<SeedSpread> seeds;

  std::vector<GradientDifference> faulty_gradients() const;
  std::optional<Index> first_step() const;  // At which anything differs.
  // Where a mismatch first shows. None against a log.
  std::optional<Blame> blame() const;
  double max_loss_difference() const;
  bool match() const { return !first_step() && (!seeds || seeds->agrees()); }
};

// A short table, and the verdict in words.
std::string to_text(const Verdict& verdict);
std::string to_json(const Verdict& verdict);

}  // namespace plait
