#pragma once

#include <filesystem>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <variant>
#include <vector>

#include "core/range.h"

namespace plait {

struct Registry;
class World;

// What a command runs with.
struct Context {
  World& world;
  const Registry& registry;
};

// An option, such as "--top-k", or a positional argument, such as "CONFIG".
struct Flag {
  // Where the value goes. What is there beforehand is the default. A bool takes no value; a vector
  // collects a repeated option, or all the remaining positional arguments. A path may start with
  // "~/".
  using Target = std::variant<bool*, Index*, double*, std::string*, std::optional<Index>*,
                              std::optional<double>*, std::vector<std::string>*,
                              std::filesystem::path*, std::vector<std::filesystem::path>*>;
  // `rest` is a last positional argument that takes all that follows, with any options in that.
  enum class Need { optional, required, rest };

  std::string name;
  Target target;
  std::string help;
  Need need = Need::optional;
};

struct Command {
  // Which ranks of an `mpirun` job call `run`.
  enum class Ranks { first, all };

  std::string name;
  std::string summary;
  std::string example;
  std::vector<Flag> flags;
  Ranks ranks = Ranks::first;
  // Returns the exit status, and keeps the flags' targets alive. What it throws is printed once
  // and ends every rank.
  std::function<int(const Context&)> run;
};

// The positional arguments of a command that takes a config.
inline Flag config_flag(std::vector<std::string>& arguments,
                        Flag::Need need = Flag::Need::optional) {
  return {"CONFIG", &arguments, "An optional YAML file, then any section.key=value", need};
}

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
inline std::vector<Command> all_commands() {
  return {
      train_command(),    launch_command(), preview_command(), parity_command(), eval_command(),
      generate_command(), export_command(), plan_command(),    tune_command(),   report_command(),
      tokenize_command(), tflops_command(), devices_command(), cache_command(),
  };
}

// What a command line asks for: a command, whose flags now hold their values, or a text.
struct Request {
  const Command* command = nullptr;
  std::string text;  // The help or the version.
};

// `arguments` leaves out the program's name. Refuses what no command takes.
Request parse_command_line(const std::vector<std::string>& arguments,
                           std::span<const Command> commands);

}  // namespace plait
