#include "data/progress.h"

#include <string>

#include <fmt/core.h>

#include "core/clock.h"
#include "core/units.h"

namespace plait {

Progress progress_printer() {
  return [current = std::string(), next_line = 0.0, has_printed = false](
             std::string_view task, Index done, Index total) mutable {
    const double now = seconds_now();
    if (task != current) {
      current = task;
      next_line = now + 1;
      has_printed = false;
      if (done == 0 && total == 0) fmt::print(stderr, "{}\n", task);
    }
    if (done == 0 && total == 0) return;
    if (now < next_line && (!has_printed || done != total)) return;
    has_printed = true;
    next_line = now + 3;
    const std::string share =
        total > 0 ? fmt::format(" of {} ({}%)", format_bytes(total), 100 * done / total) : "";
    fmt::print(stderr, "{}: {}{}\n", task, format_bytes(done), share);
  };
}

}  // namespace plait
