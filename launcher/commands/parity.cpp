#include "launcher/parity/parity.h"

#include <memory>

#include <fmt/format.h>

#include "launcher/commands/command.h"

namespace plait {
namespace {

struct Options {
  std::vector<std::string> config;
  std::filesystem::path against = "zero3";
  bool json = false;
};

int run_parity(const Options& options, const Context& context) {
  const Verdict verdict =
      check_parity(load_config(options.config), context.registry, context.world, options.against);
  if (context.world.rank() == 0)
    fmt::print("{}", options.json ? to_json(verdict) : to_text(verdict));
  return verdict.match() ? 0 : 1;
}

}  // namespace

Command parity_command() {
  const auto options = std::make_shared<Options>();
  return {.name = "parity",
          .summary = "Check that a config gives a baseline's loss and gradients",
          .example = "mpirun -n 8 plait parity configs/gpt-3d.yaml train.steps=20 --against zero3",
          .flags = {config_flag(options->config),
                    {"--against", &options->against,
                     "zero3, zero2, zero1, ddp, single, or the path of a loss log"},
                    {"--json", &options->json, "Print one JSON object"}},
          .ranks = Command::Ranks::all,
          .run = [options](const Context& context) { return run_parity(*options, context); }};
}

}  // namespace plait
