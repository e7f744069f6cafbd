#include "launcher/checkpoint/own_sources.h"

#include "data/tokenizer/load.h"
#include "data/weights/checkpoint.h"
#include "launcher/run/run_folder.h"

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
Config recorded_config(const Config& given) {
  try {
    return load_config(fs::path(*given.output) / config_file_name, {});
  } catch (const InputError&) {
    return given;
  }
}

bool is_same_source(const std::optional<std::string>& given,
                    const std::optional<std::string>& recorded) {
  const auto normal = [](const std::string& path) {
    return (fs::absolute(path) / "").lexically_normal();
  };
  return given && recorded && normal(*given) == normal(*recorded);
}

}  // namespace

ModelSpec model_spec_of_run(const Config& config) {
  ModelSpec spec = model_spec(config);
  std::optional<std::string>& pretrained = spec.request.pretrained;
  std::optional<std::string>& tokenizer = spec.tokenizer;
  const bool tokenizer_is_away = tokenizer && tokenizer != "bytes" && !fs::exists(*tokenizer);
  if (!config.output ||
      (!pretrained && !spec.adapter && !spec.request.architecture && !tokenizer_is_away))
    return spec;
  const std::optional<fs::path> own = newest_whole_model(*config.output);
  if (!own) return spec;

  const Config recorded = recorded_config(config);
  // A LoRA run's checkpoint knows its base, so it serves too.
  const bool same_adapter =
      spec.adapter ? is_same_source(spec.adapter, recorded.adapter) : !recorded.adapter;
  const bool same_base =
      pretrained     ? is_same_source(pretrained, recorded.model.pretrained)
      : spec.adapter ? !recorded.model.pretrained
                     : is_same_source(spec.request.architecture, recorded.model.architecture);
  if (same_adapter && same_base) {
    pretrained = own->string();
    spec.adapter.reset();
  } else if (same_adapter && spec.adapter) {
    spec.adapter = own->string();
  }
  if (tokenizer_is_away && has_tokenizer(*own) &&
      is_same_source(tokenizer, recorded.data.tokenizer)) {
    tokenizer = own->string();
  }
  return spec;
}

}  // namespace plait
