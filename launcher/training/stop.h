#pragma once

// Stopping a run early: it finishes its step, saves, and can go on later.

#include <optional>
#include <string>

#include "core/communicator.h"

namespace plait {

struct Stop {
  std::string cause;  // Follows "Stopped by": "SIGTERM".
  std::string error;  // Bad input, if that is the cause. The run then ends with it, and status 2.
};

// From now on SIGUSR1 asks the run to stop, and writing to a closed pipe does not end the process.
void catch_early_stops();
// From now on SIGTERM, SIGINT and SIGHUP ask the same. A second SIGINT ends the process at once.
// Call it when there is something to save.
void catch_all_stops();

// A signal that has come, or a standard output that can no longer be written.
std::optional<Stop> stop_from_outside();

// Collective. The stop of the lowest rank that has one.
Stop first_stop(Communicator& ranks, const std::optional<Stop>& own);

}  // namespace plait
