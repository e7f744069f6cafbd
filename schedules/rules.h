#pragma once

#include <string>
#include <variant>
#include <vector>

#include "core/exact.h"
#include "core/lora.h"
#include "core/range.h"
#include "plait/objective.h"
#include "plait/schedule.h"

namespace plait {

// One use of a primitive. A schedule only lists them; the passes apply them.
struct Rule {
  struct Replace {
    Replacement replacement;
  };
  struct Shard {
    Split split = Split::output;
    Index grain = 0;
  };
  struct Checkpoint {
    double fraction = 1;
  };
  struct Cut {
    int balanced_stages = 0;  // 0: after every match.
  };
  struct Freeze {};
  struct ZeroUnit {};

  std::string pattern;
  std::string origin;
  std::variant<Replace, Shard, Sync, DropoutSeeds, Checkpoint, Cut, Freeze, ZeroUnit> primitive;
  bool optional = false;  // As Schedule::if_any describes.

  template <class Primitive>
  bool is() const {
    return std::holds_alternative<Primitive>(primitive);
  }

  // How an error about this rule starts.
  std::string where() const { return origin.empty() ? "schedule" : origin; }
};

struct ScheduleRules {
  std::vector<Rule> list;
  Lora lora;
  const Objective* objective = nullptr;  // Null: the graph ends in the logits.
  Summation summation;
};

}  // namespace plait
