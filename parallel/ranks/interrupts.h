#pragma once

// What Ctrl-C means, to a rank and to the program that launches several.

#include <csignal>
#include <string_view>

namespace plait {

constexpr std::string_view interrupt_advice =
    "\nSaving after this step. Press Ctrl-C again to leave at once, without saving.\n";

// `timeout` signals its child and then its whole group, so one request can arrive twice.
constexpr double same_interrupt_s = 0.05;

// `nohup`, and a script's `&`, start a job with SIGHUP or SIGINT ignored, so that it goes on.
inline bool is_ignored(int signal) {
  struct sigaction action = {};
  sigaction(signal, nullptr, &action);
  return action.sa_handler == SIG_IGN;
}

}  // namespace plait
