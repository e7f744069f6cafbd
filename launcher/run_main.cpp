#include <cstdio>
#include <limits>

#include <fcntl.h>
#include <unistd.h>

#include "core/error.h"
#include "launcher/commands/command.h"
#include "launcher/registry.h"
#include "parallel/ranks/world.h"
#include "plait/main.h"

namespace plait {
namespace {

// A standard descriptor that is closed would go to the next file that is opened, and so would
// everything that is printed.
void fill_standard_descriptors() {
  for (const int descriptor : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) {
    if (fcntl(descriptor, F_GETFD) < 0) open("/dev/null", O_RDWR);
  }
}

}  // namespace

int run_main(int argc, const char* const* argv, const Additions& additions) {
  fill_standard_descriptors();
  // A log that goes to a file or a pipe should show each line as it is written.
  std::setvbuf(stdout, nullptr, _IOLBF, BUFSIZ);
  World world;
  return world.run([&] {
    const std::vector<Command> commands = all_commands();
    const auto [command, text] = parse_command_line({argv + 1, argv + argc}, commands);
    const bool is_first = world.rank() == 0;
    if (command == nullptr) {
      if (is_first) fmt::print("{}", text);
      return 0;
    }
    if (command->ranks == Command::Ranks::first) {
      // The others need nothing from it, and wait only to leave together.
      world.set_timeout(std::numeric_limits<double>::infinity());
      if (!is_first) return 0;
    } else {
      world.require_all_ranks();
    }
    const int status = command->run({.world = world, .registry = make_registry(additions)});
    if (std::fflush(stdout) != 0 || std::ferror(stdout) != 0) {
      fail("The result could not be written to standard output. Is its disk full?");
    }
    return status;
  });
}

}  // namespace plait
