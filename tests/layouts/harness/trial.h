#pragma once

// Trains small models on any layout, and gathers all that there is to compare.

#include <functional>
#include <map>
#include <string>
#include <vector>

#include "core/device.h"
#include "models/family.h"
#include "parallel/runtime/trainer.h"
#include "schedules/compile.h"

namespace plait::testing {

using Tensors = std::map<std::string, std::vector<float>>;

struct Trial {
  Workload workload;
  int vocabulary = 0;
  int steps = 1;
  // By sample of the batch: how many of its tokens count in the loss. Empty: all.
  std::vector<int> counted_tokens;
  // By sample: the tokens that are no padding to a router. Empty: all.
  std::vector<int> lengths;
  // If set, about one token in so many starts a document. The workload must have documents.
  int document_length = 0;
  // Default: fresh ones with noise on biases and gains, since zeros and ones would hide faults.
  ParameterReader weights;
  std::function<std::unique_ptr<Device>()> open_device;  // Default: the CPU.
  std::function<void(Program&)> tamper;                  // Plants a fault.
};

// Sizes that nothing divides: 9 layers, hidden 72, 9 heads, vocabulary 101, a window of 5.
ModelRequest awkward_model(const std::string& type, double dropout);
// The same with 3 layers and hidden 36, for tests that try many things.
ModelRequest small_model(const std::string& type, double dropout);

// On one rank, with the built-in schedule.
Trial make_trial(const ModelRequest& request, int global_batch = 6, int sequence = 11);
// Gives an adapter to each part of each weight that `is_wanted` picks, or one to all its parts.
Trial with_adapters(Trial trial, Lora lora, bool by_part,
                    const std::function<bool()>& is_wanted = {});
// For a trial with adapters.
Trial with_base_in_nf4(Trial trial);
Trial on_layout(Trial trial, const Layout& layout, int micro_batch);
// The same model and data, as one micro-batch on one rank. Of the schedule, only `freeze` stays,
// and the head works on every token. In the exact mode it is the baseline of `parity`.
Trial on_one_rank(Trial trial);

struct TrialResult {
  std::vector<Parameter> parameters;
  Tensors initial_weights;
  Tensors gradients;  // Of the first step.
  Tensors final_weights;
  std::vector<StepResult> steps;
  std::vector<std::uint64_t> state_hashes;          // After each step, in the exact mode.
  std::map<std::string_view, Tensors> final_slots;  // Likewise only there.
  std::map<std::string, double> loss_terms;         // Of the last step.
  double validation_loss = 0;
  // Broken invariants: an element with no primary copy or several, or copies that are not
  // bit-equal.
  std::string faults;
};

// Collective. Runs on the first ranks of `world`. The others get an empty result.
TrialResult run_trial(const Trial& trial, ProcessGroup& world);

// Collective. Runs `first`, and then the remaining steps of `second` from the state that it left.
TrialResult run_resumed(const Trial& first, const Trial& second, ProcessGroup& world);

struct Tolerances {
  double loss = 2e-5;
  double gradient = 1e-4;  // Of the tensor's largest entry, and of the norm.
};

// Every way in which `actual` differs from `expected`, a line each. Empty if it matches, and on
// ranks where either result is empty.
std::string differences(const TrialResult& expected, const TrialResult& actual,
                        const Tolerances& tolerances = {});

// The same where no bit may differ.
std::string exact_differences(const TrialResult& expected, const TrialResult& actual);

// Collective. The differences between a trial and the same on one rank.
std::string differences_from_one_rank(const Trial& trial, ProcessGroup& world);

std::string describe(const Workload& workload);

}  // namespace plait::testing
