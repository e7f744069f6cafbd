#pragma once

#include <functional>
#include <string_view>

#include "core/range.h"

namespace plait {

// Hears, on the calling thread, each time that long work has advanced: `done` of `total` bytes of
// a `task` such as "Tokenizing a.txt". `total` is 0 if it is not known. Calls come often, so a
// listener that prints should skip most. With 0 of 0, `task` is a line for the user. May be empty.
using Progress = std::function<void(std::string_view task, Index done, Index total)>;

// Prints to standard error, in plain lines that read well in a log: nothing in a task's first
// second, then a line every few seconds, and one at its end.
Progress progress_printer();

}  // namespace plait
