#include "launcher/model/token_rules.h"

#include "data/weights/checkpoint.h"
#include "models/description.h"

namespace plait {
namespace {

TokenRules rules_of_run(const Config& config) {
  if (std::error_code ignored;
      !config.output || !std::filesystem::is_directory(*config.output, ignored)) {
    return TokenRules::current;
  }
  for (const std::filesystem::path& folder : checkpoints_in(*config.output)) {
    try {
      return checkpoint_token_rules(Checkpoint(folder).info().model, folder.string());
    } catch (const InputError&) {
      continue;  // Resuming reports the damage, and goes back to the checkpoint before.
    }
  }
  return TokenRules::current;
}

}  // namespace

TokenRules token_rules(const Config& config) {
  return config.checkpoint.allow_changed_data ? TokenRules::current : rules_of_run(config);
}

std::string note_on_corrected_tokens(const Config& config) {
  if (!config.checkpoint.allow_changed_data || rules_of_run(config) == TokenRules::current) {
    return "";
  }
  return "This run began with Plait 0.1. With checkpoint.allow_changed_data it goes on with "
         "corrected tokens, from their start if they differ.\n";
}

}  // namespace plait
