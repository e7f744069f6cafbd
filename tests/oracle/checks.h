#pragma once

// Comparisons with a folder that write_models.py wrote, here called `model`.

#include <filesystem>
#include <span>
#include <string>
#include <vector>

#include "data/weights/stored_tensor.h"
#include "tests/support/process.h"

namespace plait::testing {

constexpr double logit_tolerance = 2e-5;

std::vector<float> values_of(const StoredTensor& tensor);

// Infinite if the sizes differ or a value is not a number.
double largest_difference(std::span<const float> ours, std::span<const float> theirs);

// What `generate --logits` wrote, row by row.
std::vector<float> logits_in(const std::filesystem::path& file);

// Transformers' logits, row by row. `state` is "loaded" or "trained".
std::vector<float> expected_logits(const std::filesystem::path& model, const std::string& state);

// The command's arguments that train `model` as Transformers did, into the folder `run`.
Command training_arguments(const std::filesystem::path& model, const std::filesystem::path& run);

// The run's loss, gradient norm and further metrics are Transformers' at every step.
void expect_curve(const std::filesystem::path& run, const std::filesystem::path& model);

// The export has the same tensors, bit for bit, and a config that means the same.
void expect_same_model(const std::filesystem::path& exported, const std::filesystem::path& model);

}  // namespace plait::testing
