#include <algorithm>

#include <CLI/CLI.hpp>

#include "core/environment.h"
#include "core/error.h"
#include "core/mapped.h"
#include "core/suggestion.h"
#include "data/words.h"
#include "launcher/commands/command.h"
#include "launcher/config/config.h"
#include "launcher/version.h"

namespace plait {
namespace {

constexpr std::string_view way_to_the_keys =
    "'plait help config' lists the config's keys, and docs/config.md explains them.";

void store(const std::string& text, std::string_view /*flag*/, std::string& target) {
  target = text;
}

void store(const std::string& text, std::string_view flag, std::filesystem::path& target) {
  if (text.empty()) refuse("{} is empty. Give a path.", flag);
  target = expand_home(text);
}

void store(const std::string& text, std::string_view flag, Index& target) {
  const std::optional<Index> value = parse_integer(text);
  if (!value) refuse("{} is '{}'. Give a whole number.", flag, text);
  target = *value;
}

void store(const std::string& text, std::string_view flag, double& target) {
  const std::optional<double> value = parse_number(text);
  if (!value) refuse("{} is '{}'. Give a number.", flag, text);
  target = *value;
}

template <class T>
void store(const std::string& text, std::string_view flag, std::optional<T>& target) {
  store(text, flag, target.emplace());
}

template <class T>
void store(const std::string& text, std::string_view flag, std::vector<T>& target) {
  store(text, flag, target.emplace_back());
}

CLI::Option* add(CLI::App& app, const Flag& flag, bool* target) {
  return app.add_flag(flag.name, *target, flag.help);
}

// Values are converted here, because CLI11 reads 010 as eight and takes "nan" for a number.
template <class T>
CLI::Option* add(CLI::App& app, const Flag& flag, T* target) {
  const auto store_all = [&flag, target](const CLI::results_t& texts) {
    for (const std::string& text : texts)
      store(text.substr(0, text.find('\0')), flag.name, *target);
    return true;
  };
  CLI::Option* option = app.add_option(flag.name, CLI::callback_t(store_all), flag.help);
  const bool positional = !flag.name.starts_with('-');
  if constexpr (std::is_same_v<T, std::vector<std::string>> ||
                std::is_same_v<T, std::vector<std::filesystem::path>>) {
    if (positional) return option->expected(1, -1)->allow_extra_args();
    return option->take_all()->type_name("TEXT");
  } else if constexpr (std::is_convertible_v<T, std::string>) {
    return option->type_name(positional ? "" : "TEXT")->default_str(*target);
  } else if constexpr (std::is_arithmetic_v<T>) {
    if (flag.need == Flag::Need::optional) option->default_str(fmt::format("{}", *target));
  }
  return option->type_name("N");
}

std::string overview(std::span<const Command> commands) {
  std::string text =
      "Plait trains language models with data, pipeline and tensor parallelism.\n"
      "Usage: plait [launch -n RANKS] COMMAND [ARGUMENTS]\n\nCommands:\n";
  for (const Command& command : commands) {
    text += fmt::format("  {:<10}{}\n", command.name, command.summary);
  }
  return text + fmt::format(
                    "\nExample:\n  {}\n\n"
                    "'plait COMMAND --help' explains a command. 'plait --version' gives the "
                    "version.\n{}\n",
                    commands.front().example, way_to_the_keys);
}

std::string config_help() {
  return "# Every key with its default. docs/config.md says what each one means.\n"
         "# Give them in a YAML file like this one, or as arguments: train.steps=500\n" +
         config_text(settings_of({}));
}

const Command& find_command(const std::string& name, std::span<const Command> commands) {
  const auto found = std::ranges::find(commands, name, &Command::name);
  if (found != commands.end()) return *found;
  const std::optional<std::string> meant = near_miss(name, mapped(commands, &Command::name));
  refuse("'{}' is not a command.{} 'plait --help' lists them all.", name,
         meant ? fmt::format(" Did you mean '{}'?", *meant) : "");
}

std::string hint_for(const std::string& argument, const std::vector<std::string>& options) {
  if (!argument.starts_with('-')) return "";
  const std::string name = argument.substr(0, argument.find('='));
  const bool is_key = name == "--output" || name.find('.') != std::string::npos;
  if (is_key && std::ranges::count(options, "CONFIG") > 0) {
    return fmt::format(" Write a config's key without dashes: {}=VALUE.",
                       name.substr(name.find_first_not_of('-')));
  }
  // The dashes would make any two short flags look alike.
  std::vector<std::string> words;
  for (const std::string& option : options) {
    if (option.starts_with("--")) words.push_back(option.substr(2));
  }
  const auto meant =
      near_miss(name.substr(std::min(name.find_first_not_of('-'), name.size())), words);
  return meant ? fmt::format(" Did you mean --{}?", *meant) : "";
}

void refuse_leftovers(const Command& command, const std::vector<std::string>& leftovers) {
  std::vector<std::string> options = {"--help"};
  for (const Flag& flag : command.flags) options.push_back(flag.name);
  for (const std::string& argument : leftovers) {
    if (argument == "--") continue;
    refuse("{0} does not take '{1}'.{2} See 'plait {0} --help'.", command.name, argument.c_str(),
           hint_for(argument, options));
  }
}

// CLI11 reads "--prompt=" as "--prompt", and would take the next argument for its value.
void separate_empty_values(const Command& command, std::vector<std::string>& arguments) {
  for (auto argument = arguments.begin(); argument < arguments.end(); ++argument) {
    const bool is_empty = argument->ends_with('=');
    const std::string name = argument->substr(0, argument->size() - (is_empty ? 1 : 0));
    const auto flag = std::ranges::find(command.flags, name, &Flag::name);
    if (!name.starts_with('-') || flag == command.flags.end() ||
        std::holds_alternative<bool*>(flag->target)) {
      continue;
    }
    *argument = name;
    if (is_empty) argument = arguments.emplace(argument + 1) - 1;
    if (++argument == arguments.end()) return;
  }
}

Request parse_flags(const Command& command, std::vector<std::string> arguments) {
  CLI::App app(command.summary + ".", "plait " + command.name);
  std::string footer = "Example:\n  " + command.example;
  if (std::ranges::count(command.flags, "CONFIG", &Flag::name) > 0) {
    footer.append("\n\n").append(way_to_the_keys);
  }
  app.footer(footer)->allow_extras();
  for (const Flag& flag : command.flags) {
    std::visit([&](auto* target) { return add(app, flag, target); }, flag.target)
        ->required(flag.need != Flag::Need::optional);
    if (flag.need == Flag::Need::rest) app.positionals_at_end();
  }
  separate_empty_values(command, arguments);
  // CLI11 would split "[a,b]" into a list. No argument has a zero byte, so one can hide its end.
  for (std::string& argument : arguments) {
    if (argument.starts_with('[') && argument.ends_with(']')) argument += '\0';
  }
  std::reverse(arguments.begin(), arguments.end());  // CLI11 takes them from the back.
  try {
    app.parse(std::move(arguments));
  } catch (const CLI::CallForHelp&) {
    return {.text = app.help()};
  } catch (const CLI::ParseError& error) {
    refuse_leftovers(command, app.remaining());  // A misspelt option is the likelier cause.
    refuse("{}. See 'plait {} --help'.", error.what(), command.name);
  }
  refuse_leftovers(command, app.remaining());
  return {.command = &command};
}

}  // namespace

Request parse_command_line(const std::vector<std::string>& arguments,
                           std::span<const Command> commands) {
  if (arguments.empty()) refuse("No command was given.\n\n{}", overview(commands));
  const std::string& first = arguments.front();
  if (first == "help" && arguments.size() > 1) {
    if (arguments[1] == "config") return {.text = config_help()};
    return parse_flags(find_command(arguments[1], commands), {"--help"});
  }
  if (first == "--help" || first == "-h" || first == "help") return {.text = overview(commands)};
  if (first == "--version") return {.text = fmt::format("plait {}\n", version())};
  return parse_flags(find_command(first, commands), {arguments.begin() + 1, arguments.end()});
}

}  // namespace plait
