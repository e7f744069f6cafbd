#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <utility>

#include <fmt/format.h>

#include "core/range.h"

namespace plait {

// Hears, on the calling thread, each time that long work has advanced: `done` of `total` bytes of
// a `task` such as "Tokenizing a.txt". `total` is 0 if it is not known. Calls come often, so a
// listener that prints should skip most. May be empty.
using Progress = std::function<void(std::string_view task, Index done, Index total)>;

// The one way to tell the user something that is no error. One that is left empty says nothing.
struct Reporter {
  std::function<void(const std::string& line)> say = {};
  Progress progress = {};

  template <class... Args>
  void note(fmt::format_string<Args...> format, Args&&... args) const {
    if (say) say(fmt::format(format, std::forward<Args>(args)...));
  }
  // For what the user may have to act on.
  template <class... Args>
  void warn(fmt::format_string<Args...> format, Args&&... args) const {
    note("Warning: {}", fmt::format(format, std::forward<Args>(args)...));
  }
};

// Prints to standard error from whichever rank or thread made it, and never throws. It says each
// line once. Of a task it shows nothing in the first second, then a line every few seconds, and one
// at the end. `World::reporter` is the one for what all ranks find alike.
Reporter stderr_reporter();

}  // namespace plait
