#include "launcher/config/yaml_schedule.h"

#include <algorithm>
#include <optional>

#include <fmt/ranges.h>

#include "core/error.h"
#include "core/suggestion.h"
#include "launcher/config/values.h"

namespace plait {
namespace {

constexpr std::string_view split_names[] = {"output", "input",   "heads",  "vocabulary",
                                            "hidden", "experts", "context"};
constexpr std::string_view sync_names[] = {"replicated", "sequence"};
constexpr std::string_view kernel_names[] = {"attention_kernel", "flash_attention"};

// The keys of one item of the list. It refuses those that nobody asks for.
class Arguments {
 public:
  Arguments(const Yaml& item, std::string_view primitive) : item_(item), asked_{primitive} {}

  // Gives read(value, subject, allowed...), or nothing if the item lacks the key.
  auto get(std::string_view key, const auto& read, const auto&... allowed) {
    asked_.push_back(key);
    const auto value = std::ranges::find(item_.items, key, &Yaml::key);
    const bool is_given = value != item_.items.end();
    return is_given ? std::optional(read(*value, subject(key), allowed...)) : std::nullopt;
  }

  template <class T>
  std::optional<T> choice(std::string_view key, std::span<const std::string_view> names) {
    const std::optional<int> index = get(key, read_choice, names);
    return index ? std::optional(static_cast<T>(*index)) : std::nullopt;
  }

  std::string subject(std::string_view key) const {
    return fmt::format("{}: {}'s {}", item_.place, asked_.front(), key);
  }

  void refuse_the_rest() const {
    for (const Yaml& value : item_.items) {
      if (std::count(asked_.begin(), asked_.end(), value.key) > 0) continue;
      std::string known = "a pattern";
      for (const std::string_view key : std::span(asked_).subspan(1)) {
        known += fmt::format(" and '{}'", key);
      }
      refuse("{}: {} takes {}, but not '{}'. Give each primitive a list item of its own.",
             value.place, asked_.front(), known, value.key);
    }
  }

 private:
  const Yaml& item_;
  std::vector<std::string_view> asked_;
};

using Action = std::function<void(const Selection&, const ScheduleOptions&)>;

Action replace(Arguments& arguments) {
  const bool flash = arguments.choice<int>("with", kernel_names) == 1;
  return [=](const Selection& modules, const ScheduleOptions& options) {
    modules.replace(flash ? flash_attention(options.attention)
                          : attention_kernel(options.attention));
  };
}

Action shard(Arguments& arguments) {
  const auto split = arguments.choice<Split>("split", split_names);
  const auto grain = arguments.get("grain", read_integer, 1, 1 << 24);
  if (!split) {
    refuse("{} is missing. Add one of {}.", arguments.subject("split"),
           fmt::join(split_names, ", "));
  }
  const bool has_own_grain =
      split == Split::output || split == Split::vocabulary || split == Split::hidden;
  return [=](const Selection& modules, const ScheduleOptions& options) {
    modules.shard(*split, grain.value_or(has_own_grain ? options.grain : 0));
  };
}

Action sync(Arguments& arguments) {
  const auto to = arguments.choice<Sync>("to", sync_names);
  return [=](const Selection& modules, const ScheduleOptions& options) {
    modules.sync(to.value_or(options.between_blocks));
  };
}

Action fork_rng(Arguments& arguments) {
  const auto seeds = arguments.choice<DropoutSeeds>("seeds", dropout_seeds_names);
  return [=](const Selection& modules, const ScheduleOptions& options) {
    modules.fork_rng(seeds.value_or(options.dropout_seeds));
  };
}

Action checkpoint(Arguments& arguments) {
  const auto fraction = arguments.get("fraction", read_number, zero_to_one);
  return [=](const Selection& modules, const ScheduleOptions& options) {
    modules.checkpoint(fraction.value_or(options.recompute > 0 ? options.recompute : 1));
  };
}

// The same list has to run without a pipeline, as the baseline of `parity` does.
Action cut(Arguments& /*arguments*/) {
  return [](const Selection& modules, const ScheduleOptions& options) {
    if (options.stages > 1) modules.cut();
  };
}

Action cut_balanced(Arguments& /*arguments*/) {
  return [](const Selection& modules, const ScheduleOptions& options) {
    modules.cut_balanced(options.stages);
  };
}

Action freeze(Arguments& /*arguments*/) {
  return [](const Selection& modules, const ScheduleOptions&) { modules.freeze(); };
}

Action zero_unit(Arguments& /*arguments*/) {
  return [](const Selection& modules, const ScheduleOptions&) { modules.zero_unit(); };
}

struct Primitive {
  std::string_view name;
  Action (*read)(Arguments&);
};

constexpr Primitive primitives[] = {
    {"replace", replace},           {"shard", shard},           {"sync", sync},
    {"fork_rng", fork_rng},         {"checkpoint", checkpoint}, {"cut", cut},
    {"cut_balanced", cut_balanced}, {"freeze", freeze},         {"zero_unit", zero_unit}};

ScheduleFunction read_item(const Yaml& item) {
  if (item.kind != Yaml::Kind::map || item.items.empty()) {
    refuse(
        "{}: an item of the schedule is {}. Write it like {{cut: blocks.1}}, or write own for the "
        "model's own schedule.",
        item.place, shown(item));
  }
  std::vector<std::string> names;
  for (const Primitive& primitive : primitives) {
    names.emplace_back(primitive.name);
    for (const Yaml& value : item.items) {
      if (value.key != primitive.name) continue;
      Arguments arguments(item, primitive.name);
      if (value.text.empty()) {
        refuse("{} is {}. Write it in quotes, such as \"{{tokens,head}}\".",
               arguments.subject("pattern"), shown(value));
      }
      const Action action = primitive.read(arguments);
      arguments.refuse_the_rest();
      return [action, value](Schedule& schedule, const ScheduleOptions& options) {
        action(schedule.select(value.text, value.place), options);
      };
    }
  }
  const std::string& first = item.items.front().key;
  const std::optional<std::string> meant = near_miss(first, names);
  refuse("{}: '{}' is not a schedule primitive. {}", item.place, first,
         meant ? fmt::format("Did you mean {}?", *meant)
               : fmt::format("Use one of {}.", fmt::join(names, ", ")));
}

}  // namespace

ScheduleFunction schedule_from_list(const std::vector<Yaml>& items, const ScheduleFunction& own) {
  std::vector<ScheduleFunction> steps;
  for (const Yaml& item : items) {
    if (item.text != "own") {
      steps.push_back(read_item(item));
    } else if (own) {
      steps.push_back(own);
    }
  }
  return [steps](Schedule& schedule, const ScheduleOptions& options) {
    for (const ScheduleFunction& step : steps) step(schedule, options);
  };
}

}  // namespace plait
