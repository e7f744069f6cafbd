#include "launcher/training/train.h"

#include <memory>

#include "launcher/commands/command.h"

namespace plait {

Command train_command() {
  const auto arguments = std::make_shared<std::vector<std::string>>();
  const auto follow = std::make_shared<std::filesystem::path>();
  return {.name = "train",
          .summary = "Train a model, and write its run folder",
          .example = "plait train configs/gpt-3d.yaml data.train=book.txt",
          .flags = {config_flag(*arguments, Flag::Need::required),
                    {"--follow", follow.get(),
                     "Add lines of JSON to this file: the run folder, then each step"}},
          .ranks = Command::Ranks::all,
          .run = [arguments, follow](const Context& context) {
            train(load_config(*arguments), *follow, context.registry, context.world);
            return 0;
          }};
}

}  // namespace plait
