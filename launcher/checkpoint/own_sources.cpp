#include "launcher/checkpoint/own_sources.h"

#include <fmt/ranges.h>

#include "core/error.h"
#include "core/file.h"
#include "data/tokenizer/load.h"
#include "launcher/run/run_folder.h"
#include "models/origin.h"

namespace plait {
namespace {

namespace fs = std::filesystem;

std::optional<fs::path> newest_whole_model(const fs::path& run) {
  for (const fs::path& folder : checkpoints_in(run)) {
    try {
      if (const std::optional<fs::path> found = find_checkpoint(folder)) return absolute(*found);
    } catch (const InputError&) {
      continue;  // Resuming reports the damage.
    }
  }
  return std::nullopt;
}

// A run that has lost its config.yaml is taken to have had `given`.
ModelSpec recorded_spec(const fs::path& run, const ModelSpec& given) {
  try {
    return model_spec(load_config(run / config_file_name, {}));
  } catch (const InputError&) {
    return given;
  }
}

using Name = std::optional<std::string>;

bool is_same_name(const Name& given, const Name& recorded) {
  const auto normal = [](const std::string& path) {
    return (fs::absolute(path) / "").lexically_normal();
  };
  return given && recorded && normal(*given) == normal(*recorded);
}

std::uint64_t identity_of_source(const Name& name) {
  return name ? identity_of(model_or_adapter_folder(*name, HubFiles::model)) : 0;
}

// `hash` is the identity of what the run began from, if its checkpoint says.
bool is_same_source(const std::string& given, const Name& recorded,
                    std::optional<std::uint64_t> hash) {
  if (is_same_name(given, recorded)) return true;
  // A relative path means another place once the folder around the run has moved.
  const auto last_part = [](const fs::path& path) { return (path / "").parent_path().filename(); };
  if (recorded && fs::path(*recorded).is_absolute() && !is_there(given) &&
      last_part(given) == last_part(*recorded)) {
    return true;
  }
  try {
    if (!hash) hash = identity_of_source(recorded);
  } catch (const InputError&) {
    return true;  // The original has gone, so nothing says that this is another.
  }
  return hash != 0 && hash == identity_of_source(given);
}

bool lies_in(const fs::path& path, const fs::path& folder) {
  const fs::path relative = weakly_canonical(path).lexically_relative(weakly_canonical(folder));
  return !relative.empty() && *relative.begin() != "..";
}

// Sets `spec` to take the model from the run's checkpoint `own`.
void go_on_from(const fs::path& own, const std::string& output, const OriginSpec& recorded,
                const KeyPlaces& keys, OriginSpec& spec) {
  const std::optional<Origin> origin = Checkpoint(own).info().origin;
  const auto require_same = [&](std::string_view key, const std::string& given, const Name& theirs,
                                std::uint64_t Origin::* hash) {
    if (is_same_source(given, theirs, origin ? std::optional(*origin.*hash) : std::nullopt)) return;
    refuse(
        "{} is {}, but {} holds a run that began {}. Name another output to start a new run, or "
        "undo the change to go on with that one.",
        keys.name(key), given, output,
        theirs ? fmt::format("from other weights, {}", *theirs) : "without it");
  };
  Name& pretrained = spec.pretrained;
  const bool names_own_adapters = spec.adapter && lies_in(*spec.adapter, output);
  const KeptLayers kept = origin ? origin->keep_layers : KeptLayers();
  // Its own adapters say which blocks they are for.
  if (spec.keep_layers != kept && !(names_own_adapters && spec.keep_layers.empty())) {
    const auto shown = [](const KeptLayers& layers, const char* none) {
      return layers.empty() ? none : fmt::format("[{}]", fmt::join(layers, ", "));
    };
    refuse(
        "{} is {}, but {} holds a run that began with {}. Name another output to start a new run, "
        "or undo the change to go on with that one.",
        keys.name("model.keep_layers"), shown(spec.keep_layers, "not set"), output,
        shown(kept, "all blocks"));
  }
  if (spec.adapter && !names_own_adapters) {
    require_same("model.adapter", *spec.adapter, recorded.adapter, &Origin::adapter_hash);
  }
  // A LoRA run needs its base, and checks all its weights. So a new name says where that is now.
  if (pretrained && holds_adapters(own) && is_there(*pretrained) &&
      (names_own_adapters || !is_same_name(pretrained, recorded.pretrained)) &&
      !holds_adapters(*pretrained)) {
    spec.adapter = own.string();
    return;
  }
  if (pretrained) {
    require_same("model.pretrained", *pretrained, recorded.pretrained, &Origin::pretrained_hash);
  }
  if (pretrained || spec.adapter || is_same_name(spec.architecture, recorded.architecture)) {
    pretrained = own.string();
    spec.adapter.reset();
  }
}

}  // namespace

Origin origin_of(const OriginSpec& spec) {
  const std::string name = spec.pretrained.value_or("");
  return {is_there(name) ? fs::absolute(name).string() : name, identity_of_source(spec.pretrained),
          identity_of_source(spec.adapter), spec.keep_layers};
}

bool is_unchanged(const Origin& origin) {
  try {
    return identity_of_source(origin.pretrained) == origin.pretrained_hash;
  } catch (const InputError&) {
    return false;
  }
}

ModelSpec as_resumed(ModelSpec spec, const std::optional<std::string>& output) {
  Name& tokenizer = spec.vocabulary.tokenizer;
  const bool tokenizer_is_away = tokenizer && tokenizer != "bytes" && !fs::exists(*tokenizer);
  if (!output || (!spec.origin.has_weights() && !spec.origin.architecture && !tokenizer_is_away))
    return spec;
  const std::optional<fs::path> own = newest_whole_model(*output);
  if (!own) return spec;

  const ModelSpec recorded = recorded_spec(*output, spec);
  go_on_from(*own, *output, recorded.origin, spec.network.keys, spec.origin);
  if (tokenizer_is_away && has_tokenizer(*own) &&
      is_same_name(tokenizer, recorded.vocabulary.tokenizer)) {
    tokenizer = own->string();
  }
  return spec;
}

}  // namespace plait
