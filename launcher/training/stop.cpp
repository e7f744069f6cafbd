#include "launcher/training/stop.h"

#include <atomic>
#include <csignal>
#include <cstdio>
#include <tuple>

#include <unistd.h>

#include "core/clock.h"
#include "parallel/ranks/mpirun.h"
#include "parallel/ranks/tree.h"

namespace plait {
namespace {

// A handler can reach nothing but globals.
std::atomic<int> received = 0;
std::atomic<double> first_interrupt_time = 0;

void note_signal(int signal) { received = signal; }

void note_interrupt(int signal) {
  note_signal(signal);
  double first = 0;
  if (first_interrupt_time.compare_exchange_strong(first, seconds_now())) {
    std::ignore = write(STDERR_FILENO, interrupt_advice.data(), interrupt_advice.size());
  } else if (seconds_now() - first > same_interrupt_s) {
    std::signal(signal, SIG_DFL);
    std::raise(signal);
  }
}

void handle(int signal, void (*handler)(int)) {
  struct sigaction action = {};
  action.sa_handler = handler;
  action.sa_flags = SA_RESTART;
  sigaction(signal, &action, nullptr);
}

const char* name_of_signal(int signal) {
  switch (signal) {
    case SIGUSR1: return "SIGUSR1";
    case SIGINT: return "SIGINT";
    case SIGHUP: return "SIGHUP";
    default: return "SIGTERM";
  }
}

}  // namespace

void catch_early_stops() {
  handle(SIGUSR1, note_signal);
  handle(SIGPIPE, SIG_IGN);
}

void catch_all_stops() {
  handle(SIGTERM, note_signal);
  if (!is_ignored(SIGHUP)) handle(SIGHUP, note_signal);
  if (!is_ignored(SIGINT)) handle(SIGINT, note_interrupt);
}

std::optional<Stop> stop_from_outside() {
  if (received != 0) return Stop{name_of_signal(received)};
  if (std::ferror(stdout) != 0) return Stop{"a closed standard output"};
  return std::nullopt;
}

Stop first_stop(Communicator& ranks, const std::optional<Stop>& own) {
  const std::string text = first_text(ranks, own ? own->cause + '\0' + own->error : "");
  const std::size_t end_of_cause = text.find('\0');
  return {text.substr(0, end_of_cause), text.substr(end_of_cause + 1)};
}

}  // namespace plait
