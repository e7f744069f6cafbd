#pragma once

#include <vector>

#include "launcher/commands/command.h"

namespace plait {

// Each is defined in the file of its name.
Command cache_command();
Command devices_command();
Command eval_command();
Command export_command();
Command generate_command();
Command launch_command();
Command plan_command();
Command preview_command();
Command report_command();
Command parity_command();
Command tflops_command();
Command tokenize_command();
Command train_command();
Command tune_command();

// The program's commands, in the order that its help lists them.
std::vector<Command> all_commands();

}  // namespace plait
