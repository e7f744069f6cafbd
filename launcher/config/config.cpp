#include "launcher/config/config.h"

#include <algorithm>
#include <cmath>

#include <fmt/ranges.h>

#include "core/environment.h"
#include "core/error.h"
#include "core/suggestion.h"
#include "data/words.h"
#include "launcher/config/data_entries.h"
#include "launcher/config/keys.h"
#include "launcher/config/values.h"

namespace plait {
namespace {

constexpr std::string_view command_line = "command line";

// What follows the last dot.
std::string_view leaf_of(std::string_view key) { return key.substr(key.rfind('.') + 1); }

// What comes before that, with the dot. Empty if there is none.
std::string_view section_of(std::string_view key) { return key.substr(0, key.rfind('.') + 1); }

// The sections that hold a key, outermost first: "a" and "a.b" for "a.b.c".
std::vector<std::string> sections_of(const std::string& key) {
  std::vector<std::string> sections;
  for (auto dot = key.find('.'); dot != std::string::npos; dot = key.find('.', dot + 1)) {
    sections.push_back(key.substr(0, dot));
  }
  return sections;
}

// Which of `names` was meant by `name`, if one is near.
std::optional<std::string> meant_name(std::string_view name,
                                      const std::vector<std::string>& names) {
  const auto with_leaf = [&](std::string_view leaf) {
    std::vector<std::string> namesakes = names;
    std::erase_if(namesakes, [&](std::string_view key) { return leaf_of(key) != leaf; });
    return nearest(name.substr(0, 100), namesakes);
  };
  std::vector<std::string> siblings;
  std::vector<std::string> leaves;
  for (const std::string& key : names) {
    if (edit_distance(name.substr(0, 100), key) == 1) return key;
    if (section_of(key) == section_of(name)) siblings.emplace_back(leaf_of(key));
    leaves.emplace_back(leaf_of(key));
  }
  // The right name in the wrong section is likelier than a slip of several letters.
  if (std::ranges::count(leaves, leaf_of(name)) > 0) return with_leaf(leaf_of(name));
  if (const auto leaf = near_miss(leaf_of(name), siblings))
    return std::string(section_of(name)) + *leaf;
  if (const auto leaf = near_miss(leaf_of(name), leaves)) return with_leaf(*leaf);
  return std::nullopt;
}

// A command line has no comments, anchors or tags. So what YAML would take for one is a name or a
// pattern, as in `runs/try #2` and `*.jsonl`.
bool is_plain_name(std::string_view typed) {
  if (typed.empty() || typed.find_first_of("[{\"'") == 0) return false;
  return typed.find('#') != std::string_view::npos || typed.find_first_of("*&!|>%@`") == 0;
}

// Puts a tree's values into a config.
class Reader {
 public:
  Reader(std::vector<Key> keys, KeyPlaces& given) : keys_(std::move(keys)), given_(given) {}

  void read_file(const Yaml& root) {
    if (root.kind != Yaml::Kind::map && root.kind != Yaml::Kind::null) {
      refuse("{}: is not a config, which holds sections such as 'model:' and 'train:'.",
             root.place);
    }
    refuse_if_deepspeed(root);
    for (const Yaml& item : root.items) {
      if (!item.key.starts_with("x-")) read(item.key, item);  // Those hold anchors.
    }
  }

  void read_override(const std::string& text) {
    const std::size_t equals = text.find('=');
    if (equals == std::string::npos) {
      refuse("{}: '{}' is not of the form section.key=value.", command_line, text);
    }
    const std::string key = text.substr(0, equals);
    const std::string typed(trim(std::string_view(text).substr(equals + 1)));
    Yaml value = is_plain_name(typed) ? Yaml{.kind = Yaml::Kind::scalar, .text = typed}
                                      : parse_yaml(typed, fmt::format("{}: {}", command_line, key));
    move_to_command_line(value);
    read(key, value);
  }

 private:
  static void move_to_command_line(Yaml& value) {
    value.place = command_line;
    for (Yaml& item : value.items) move_to_command_line(item);
  }

  void read(const std::string& name, const Yaml& value) {
    const auto is_inside = [&](const Key& key) {
      return key.name == name || key.name.starts_with(name + ".");
    };
    for (const Key& key : keys_) {
      if (!key.read_member || !name.starts_with(key.name + ".")) continue;
      note_place(name, value.place);
      return key.read_member(name.substr(key.name.size() + 1), value, given_.name(name));
    }
    if (const auto key = std::ranges::find(keys_, name, &Key::name);
        key != keys_.end() && key->read) {
      note_place(name, value.place);
      return key->read(value, given_.name(name));
    }
    const auto inner = std::find_if(keys_.begin(), keys_.end(), is_inside);
    if (inner == keys_.end()) {
      refuse("{}: {} is not a key. {}", value.place, name, advice(name));
    }
    if (value.kind != Yaml::Kind::map && value.kind != Yaml::Kind::null) {
      refuse("{}: {} is {}, but it is a section. Give it keys, such as {}.", value.place, name,
             shown(value), inner->read ? inner->name : inner->name + ".NAME");
    }
    for (const Yaml& item : value.items) read(name + "." + item.key, item);
  }

  // A file can give a key twice in two spellings: nested, and with dots.
  void note_place(const std::string& name, const std::string& place) {
    std::string& known = given_.places[name];
    if (!known.empty() && place != command_line) {
      refuse("{}: {} is given twice, first at {}. Keep one.", place, name, known);
    }
    known = place;
  }

  // For a name that is no key: the one that was meant, or else those that could stand there.
  std::string advice(std::string_view name) const {
    std::vector<std::string> names;
    for (const Key& key : keys_) {
      for (std::string& section : sections_of(key.name)) {
        if (std::ranges::count(names, section) == 0) names.push_back(std::move(section));
      }
      names.push_back(key.name);
    }
    if (const auto meant = meant_name(name, names)) return fmt::format("Did you mean {}?", *meant);
    std::vector<std::string_view> siblings;
    for (const std::string& key : names) {
      if (section_of(key) == section_of(name)) siblings.push_back(leaf_of(key));
    }
    if (siblings.empty()) return "docs/config.md lists them.";
    return fmt::format("Those that can stand there are {}.", fmt::join(siblings, ", "));
  }

  std::vector<Key> keys_;
  KeyPlaces& given_;
};

// Sweeps make paths such as runs/lr=1e-3/config.yaml.
bool is_override(const std::string& argument) {
  const std::size_t equals = argument.find('=');
  std::error_code ignored;
  return equals != std::string::npos && equals < argument.find('/') &&
         !std::filesystem::is_regular_file(argument, ignored);
}

// The command line's choice between steps and epochs wins over the file's.
void settle_length(TrainConfig& train, const KeyPlaces& keys) {
  if (!train.epochs || !keys.has("train.steps")) return;
  if (keys.overrides("train.steps") == keys.overrides("train.epochs")) {
    refuse("{} and train.steps both say how long to train. Keep one.", keys.name("train.epochs"));
  }
  if (keys.overrides("train.steps")) train.epochs.reset();
}

}  // namespace

std::string KeyPlaces::name(std::string_view key) const {
  const auto place = places.find(key);
  if (place != places.end()) return fmt::format("{}: {}", place->second, key);
  return file.empty() ? std::string(key) : fmt::format("{}: {}", file.string(), key);
}

bool KeyPlaces::overrides(std::string_view key) const {
  const auto place = places.find(key);
  return place != places.end() && place->second == command_line;
}

Config load_config(const std::filesystem::path& file, const std::vector<std::string>& overrides) {
  Config config;
  config.keys.file = expand_home(file.string());
  if (std::error_code ignored; is_directory(config.keys.file, ignored)) {
    refuse("{0}: is a folder, not a YAML file. For the model in it, write model.pretrained={0}.",
           config.keys.file.string());
  }
  Reader reader(keys_of(config), config.keys);
  if (!file.empty()) reader.read_file(read_yaml(config.keys.file));
  for (const std::string& text : overrides) reader.read_override(text);
  settle_length(config.train, config.keys);
  check_data_entries(config.data.sources, config.keys);
  config.optimizer.decay_steps = config.decay_steps.value_or(config.train.steps);
  return config;
}

Config with_steps_for(Config config, Index samples, Index steps_done, Index samples_done) {
  if (!config.train.epochs) return config;
  // A product that is whole must not gain a step by rounding, as 0.1 x 30 would.
  const double samples_left = *config.train.epochs * samples * (1 - 1e-14) - samples_done;
  const double steps =
      steps_done + std::max(0.0, std::ceil(samples_left / config.train.global_batch));
  if (steps > max_steps)
    refuse("{} makes more than {} steps. Lower it.", config.keys.name("train.epochs"), max_steps);
  config.train.steps = static_cast<Index>(steps);
  config.optimizer.decay_steps = config.decay_steps.value_or(config.train.steps);
  return config;
}

Config load_config(const std::vector<std::string>& arguments) {
  std::string path;
  std::vector<std::string> overrides;
  for (const std::string& argument : arguments) {
    if (path.empty() && !is_override(argument)) {
      path = argument;
    } else {
      overrides.push_back(argument);
    }
  }
  return load_config(path, overrides);
}

std::vector<Setting> settings_of(Config config) {
  std::vector<Setting> settings;
  for (const Key& key : keys_of(config)) {
    if (key.name != "train.steps" || !config.train.epochs)
      settings.push_back({key.name, key.write()});
  }
  return settings;
}

std::string config_text(const std::vector<Setting>& settings,
                        const std::map<std::string, std::string>& outcomes) {
  std::string text;
  std::string previous;
  for (const auto& [key, value] : settings) {
    std::string indent;
    for (const std::string& section : sections_of(key)) {
      if (!previous.starts_with(section + ".")) {
        text += fmt::format("{}{}:\n", indent, leaf_of(section));
      }
      indent += "  ";
    }
    text += fmt::format("{}{}: {}", indent, leaf_of(key), value);
    if (is_left_open(value) && outcomes.contains(key)) {
      text += "  # " + outcomes.at(key);
    }
    text += '\n';
    previous = key;
  }
  return text;
}

}  // namespace plait
