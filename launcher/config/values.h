#pragma once

// From YAML to typed values. Each refusal starts with `subject`: "run.yaml:3: train.steps".

#include <span>
#include <string>
#include <string_view>

#include "core/range.h"
#include "launcher/config/yaml.h"

namespace plait {

// The numbers that a key allows.
struct Interval {
  double least;
  double most;
  std::string_view words;
};

constexpr Interval from_zero = {0, 1e30, "a number from 0 to 1e30"};
constexpr Interval above_zero = {1e-45, 1e30, "a number from 1e-45 to 1e30"};
constexpr Interval zero_to_one = {0, 1, "a number from 0 to 1"};
constexpr Interval below_one = {0, 1 - 0x1p-53, "a number from 0 up to, but not, 1"};

// In the order of DropoutSeeds.
constexpr std::string_view dropout_seeds_names[] = {"global", "per_rank", "shared"};

Index read_integer(const Yaml& value, std::string_view subject, Index least, Index most);
double read_number(const Yaml& value, std::string_view subject, const Interval& allowed);
bool read_bool(const Yaml& value, std::string_view subject);
// Any scalar that is not empty.
std::string read_word(const Yaml& value, std::string_view subject);
// Its index in `names`. Case does not matter, nor `-` for `_`.
int read_choice(const Yaml& value, std::string_view subject,
                std::span<const std::string_view> names);

// As `read_number` and any other reader of YAML take it back.
std::string write_number(double value);

// A value as a message shows it: "'fast'", "a list", "empty".
std::string shown(const Yaml& value);

}  // namespace plait
