#pragma once

// Starting the ranks of a job on this host, and what Ctrl-C means to them and to their launcher.

#include <csignal>
#include <string>
#include <string_view>
#include <vector>

#include "core/range.h"

namespace plait {

// `command` on that many ranks, under the mpirun of the library that this program is linked to,
// whoever the user is and however few the cores.
std::vector<std::string> under_mpirun(Index ranks, const std::vector<std::string>& command);

// Replaces this process. `words` start with the name that the program is to see.
[[noreturn]] void become(const std::string& program, std::vector<std::string> words);

// Runs an mpirun to its end, and returns its status.
//
// mpirun answers Ctrl-C, SIGTERM, a hang-up or a closed pipe by killing its ranks within a second
// or two, which is too soon for a save. So it gets a session of its own and writes to pipes of
// ours, where none of those reach it. It is sent SIGUSR1 in their place, which it passes on without
// a deadline. A second Ctrl-C ends the job at once.
int run_until_saved(const std::vector<std::string>& mpirun);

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
