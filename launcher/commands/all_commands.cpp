#include "launcher/commands/all_commands.h"

namespace plait {

std::vector<Command> all_commands() {
  return {
      train_command(),    launch_command(), preview_command(), parity_command(), eval_command(),
      generate_command(), export_command(), plan_command(),    tune_command(),   report_command(),
      tokenize_command(), tflops_command(), devices_command(), cache_command(),
  };
}

}  // namespace plait
