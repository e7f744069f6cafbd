#pragma once

#include <stdexcept>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <fmt/format.h>

namespace plait {

// Bad arguments, config or input. The program exits with status 2.
class InputError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// A run that could not go on. The program exits with status 1.
class RunError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// Throws an InputError. The message says where, what, and what to do.
template <class... Args>
[[noreturn]] void refuse(fmt::format_string<Args...> format, Args&&... args) {
  throw InputError(fmt::format(format, std::forward<Args>(args)...));
}

// Calls `work`, and puts `place` in front of what it refuses.
template <class Work>
decltype(auto) at_place(std::string_view place, const Work& work) {
  try {
    return work();
  } catch (const InputError& error) {
    refuse("{}: {}", place, error.what());
  }
}

// Throws a RunError.
template <class... Args>
[[noreturn]] void fail(fmt::format_string<Args...> format, Args&&... args) {
  throw RunError(fmt::format(format, std::forward<Args>(args)...));
}

}  // namespace plait
