#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "launcher/config/config.h"

namespace plait {

constexpr Index max_steps = Index{1} << 36;

// A key, tied to its member of one Config.
struct Key {
  std::string name;
  // A refusal starts with `subject`.
  std::function<void(const Yaml& value, std::string_view subject)> read;
  // One line of YAML that `read` takes back.
  std::function<std::string()> write;
  // Set for a map whose keys are not known yet. It takes one of them. Without `read`, a whole map
  // is taken key by key too.
  std::function<void(const std::string& key, const Yaml& value, std::string_view subject)>
      read_member = {};
};

// The one table behind files, overrides and the run folder's config.yaml.
std::vector<Key> keys_of(Config& config);

// As a config spells it.
std::string_view name_of(PipelineOrder order);
std::string_view name_of(PackingMode packing);

// If `root` is a DeepSpeed config, refuses it with the keys that say the same in Plait.
void refuse_if_deepspeed(const Yaml& root);

}  // namespace plait
