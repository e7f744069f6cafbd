#pragma once

#include <string>

#include "core/reporter.h"

namespace plait::testing {

// Adds each line that it hears to `lines`.
inline Reporter recording(std::string& lines) {
  return {[&lines](const std::string& line) { lines += line + '\n'; }};
}

// The lines that `function(arguments..., reporter)` reports.
template <class Function, class... Arguments>
std::string reports_of(const Function& function, const Arguments&... arguments) {
  std::string lines;
  function(arguments..., recording(lines));
  return lines;
}

}  // namespace plait::testing
