#include "launcher/model/token_rules.h"

#include "models/description.h"

namespace plait {
namespace {

TokenRules rules_of_run(const Config& config) {
  const std::optional<CheckpointInfo> info = newest_checkpoint_info(config);
  try {
    return info ? checkpoint_token_rules(info->model, *config.output) : TokenRules::current;
  } catch (const InputError&) {
    return TokenRules::current;  // Resuming reports the damage.
  }
}

}  // namespace

std::optional<CheckpointInfo> newest_checkpoint_info(const Config& config) {
  if (!config.output) return std::nullopt;
  for (const std::filesystem::path& folder : checkpoints_in(*config.output)) {
    try {
      return Checkpoint(folder).info();
    } catch (const InputError&) {
      continue;  // Resuming reports the damage, and goes back to the checkpoint before.
    }
  }
  return std::nullopt;
}

TokenRules token_rules(const Config& config) {
  return config.checkpoint.allow_changed_data ? TokenRules::current : rules_of_run(config);
}

std::string note_on_corrected_tokens(const Config& config) {
  if (!config.checkpoint.allow_changed_data) return "";
  const TokenRules rules = rules_of_run(config);
  if (rules == TokenRules::current) return "";
  return fmt::format(
      "This run began with Plait {}. With checkpoint.allow_changed_data it goes on with "
      "corrected tokens, from their start if they differ.\n",
      rules == TokenRules::version_0_1 ? "0.1" : "0.2");
}

}  // namespace plait
