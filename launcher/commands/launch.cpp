#include <cerrno>
#include <memory>

#include <dlfcn.h>

#include "core/error.h"
#include "kernels/registry.h"
#include "launcher/commands/command.h"
#include "launcher/commands/flag_values.h"
#include "launcher/config/config.h"
#include "parallel/ranks/launcher.h"
#include "parallel/ranks/mpirun.h"
#include "parallel/ranks/world.h"

namespace plait {
namespace {

constexpr Index max_local_ranks = 4096;

struct Options {
  std::optional<Index> ranks;
  std::vector<std::string> words;
};

// Those that NVIDIA's driver shows this process, which obeys CUDA_VISIBLE_DEVICES.
int gpu_count() {
  if (std::ranges::count(device_names(), "cuda") == 0) return 0;
  void* const driver = dlopen("libcuda.so.1", RTLD_NOW);
  if (driver == nullptr) return 0;
  const auto start = reinterpret_cast<int (*)(unsigned)>(dlsym(driver, "cuInit"));
  const auto get_count = reinterpret_cast<int (*)(int*)>(dlsym(driver, "cuDeviceGetCount"));
  int count = 0;
  return start != nullptr && get_count != nullptr && start(0) == 0 && get_count(&count) == 0 ? count
                                                                                             : 0;
}

// `command` has been given its arguments.
int default_ranks(const Command& command) {
  const auto config = std::ranges::find(command.flags, "CONFIG", &Flag::name);
  if (config == command.flags.end()) return 1;
  const std::string device =
      load_config(*std::get<std::vector<std::string>*>(config->target)).train.device;
  return device == "auto" || device == "cuda" ? std::max(1, gpu_count()) : 1;
}

int launch(const Options& options, const World& world) {
  if (world.size() > 1 || !launcher_mismatch().empty()) {
    refuse("launch starts the ranks itself. Under mpirun or srun, leave it out.");
  }
  if (options.ranks) in_range("-n", *options.ranks, Index{1}, max_local_ranks);
  const std::vector<Command> commands = all_commands();
  const Command* const command = parse_command_line(options.words, commands).command;
  const bool uses_ranks = command != nullptr && command->ranks == Command::Ranks::all;
  const Index ranks = !uses_ranks ? 1 : options.ranks ? *options.ranks : default_ranks(*command);

  std::vector<std::string> words = options.words;
  words.insert(words.begin(), program_invocation_name);
  const std::filesystem::path program = std::filesystem::read_symlink("/proc/self/exe");
  if (ranks == 1) become(program, words);
  words.front() = program;
  words = under_mpirun(ranks, words);
  // Only training has anything to save. The other commands keep the terminal, as a chat needs.
  if (command->name != "train") become(words.front(), words);
  return run_until_saved(words);
}

}  // namespace

Command launch_command() {
  const auto options = std::make_shared<Options>();
  return {.name = "launch",
          .summary = "Run a command on several ranks of this host, so that Ctrl-C saves",
          .example = "plait launch -n 8 train configs/gpt-3d.yaml data.train=book.txt",
          .flags = {{"-n", &options->ranks, "How many ranks. By default one for each GPU, or one"},
                    {"COMMAND", &options->words, "Another command, with its arguments",
                     Flag::Need::rest}},
          .run = [options](const Context& context) { return launch(*options, context.world); }};
}

}  // namespace plait
