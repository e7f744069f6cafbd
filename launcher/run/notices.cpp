#include "launcher/run/notices.h"

#include <cstdio>

#include <fmt/core.h>

namespace plait {

void tell_user(const World& world, std::string_view line) {
  if (world.rank() != 0 || line.empty()) return;
  std::fputs(fmt::format("{}{}", line, line.ends_with('\n') ? "" : "\n").c_str(), stderr);
}

void warn(std::string_view sentence) {
  std::fputs(fmt::format("Warning: {}\n", sentence).c_str(), stderr);
}

Progress progress_reporter(World& world) {
  return [&world, print = progress_printer()](std::string_view task, Index done, Index total) {
    world.group().make_progress();
    if (world.rank() == 0) print(task, done, total);
  };
}

void warn_of_shared_seeds(DropoutSeeds seeds, const World& world) {
  if (seeds != DropoutSeeds::shared) return;
  tell_user(world,
            "Warning: with dropout_seeds: shared, every tensor rank drops the same attention "
            "weights, which changes the result. Use global.");
}

}  // namespace plait
