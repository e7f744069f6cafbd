#include "core/reporter.h"

#include <cstdio>
#include <memory>
#include <set>

#include "core/clock.h"
#include "core/units.h"

namespace plait {
namespace {

void print_line(const std::string& line) { std::fputs((line + '\n').c_str(), stderr); }

Progress progress_printer() {
  return [current = std::string(), next_line = 0.0, has_printed = false](
             std::string_view task, Index done, Index total) mutable {
    const double now = seconds_now();
    if (task != current) {
      current = task;
      next_line = now + 1;
      has_printed = false;
    }
    if (done == 0 && total == 0) return;
    if (now < next_line && (!has_printed || done != total)) return;
    has_printed = true;
    next_line = now + 3;
    const std::string share =
        total > 0 ? fmt::format(" of {} ({}%)", format_bytes(total), 100 * done / total) : "";
    print_line(fmt::format("{}: {}{}", task, format_bytes(done), share));
  };
}

}  // namespace

Reporter stderr_reporter() {
  const auto say_once = [said =
                             std::make_shared<std::set<std::string>>()](const std::string& line) {
    if (said->insert(line).second) print_line(line);
  };
  return {say_once, progress_printer()};
}

}  // namespace plait
