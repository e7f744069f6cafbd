#include "models/lora/stored_lora.h"

#include <set>

#include "core/error.h"
#include "data/weights/checkpoint.h"
#include "models/lora/peft.h"

namespace plait {
namespace {

namespace fs = std::filesystem;

std::optional<StoredLora> lora_of(const Pretrained& pretrained) {
  if (!pretrained.model.lora) return std::nullopt;
  return StoredLora{*pretrained.model.lora, pretrained.folder, /*is_checkpoint=*/true};
}

// So that it means the same from any working directory, and after a run has saved again.
std::string lasting_name(const std::string& source, const Pretrained& found) {
  return fs::exists(source) ? fs::canonical(found.folder).string() : source;
}

AdapterWeights open_checkpoint_adapters(const StoredLora& lora, std::vector<AdapterSite> sites) {
  const Checkpoint checkpoint(lora.folder);
  const std::vector<std::string> names = checkpoint.parameters();
  std::set<std::string> unused(names.begin(), names.end());
  std::erase_if(sites, [&](const AdapterSite& site) {
    return unused.erase(site.adapter.a_name()) + unused.erase(site.adapter.b_name()) == 0;
  });
  if (!unused.empty()) {
    refuse(
        "{} holds {:.200}, which this model has no place for. Use the model and the schedule that "
        "it was trained with.",
        lora.folder.string(), *unused.begin());
  }
  checkpoint.require(adapter_parameters(sites, lora.settings.rank), StateKind::weight);
  return {std::move(sites), checkpoint.reader(StateKind::weight)};
}

}  // namespace

AdaptedSource find_adapted(const std::optional<std::string>& pretrained,
                           const std::optional<std::string>& adapter, std::optional<int> qkv_groups,
                           const std::vector<ModelType>& families, HubFiles files,
                           const Progress& progress) {
  const auto find = [&](const std::string& name) {
    return find_pretrained(name, qkv_groups, families, files, progress);
  };
  // A folder that holds both a model and an adapter is taken for the model.
  const bool names_peft = pretrained && is_peft_folder(*pretrained) &&
                          !fs::exists(fs::path(*pretrained) / "config.json");
  const std::optional<std::string> adapters = names_peft && !adapter ? pretrained : adapter;
  std::optional<std::string> model = names_peft && !adapter ? std::nullopt : pretrained;

  AdaptedSource source;
  if (adapters && is_peft_folder(*adapters)) {
    source.lora = read_peft_config(*adapters);
    if (!model && source.lora->base.source.empty()) {
      refuse(
          "{} does not name its base model. Give that as model.pretrained, and this as "
          "model.adapter.",
          *adapters);
    }
    model = model.value_or(source.lora->base.source);
  } else if (adapters) {
    if (fs::is_directory(*adapters) && find_checkpoint(*adapters)) source.model = find(*adapters);
    if (source.model) source.lora = lora_of(*source.model);
    if (!source.lora) {
      refuse("{}: holds no adapters. Name a folder that has {}, or a run with lora.rank.",
             *adapters, peft_config_name);
    }
    source.base = source.lora->base.source;
  }
  if (!model) return source;

  const Pretrained found = find(*model);
  if (found.model.lora && source.lora) {
    refuse(
        "{} has adapters already, so it cannot take those of {}. Export it, and name the export.",
        *model, source.lora->folder.string());
  }
  if (!source.model) source.model = found;
  if (found.model.lora) source.lora = lora_of(found);
  source.base = found.model.lora ? found.model.lora->base.source : lasting_name(*model, found);
  return source;
}

std::optional<Pretrained> find_base(const AdaptedSource& source,
                                    const std::vector<ModelType>& families,
                                    const Progress& progress) {
  if (!source.lora || !source.lora->is_checkpoint) return source.model;
  if (source.base.empty()) return std::nullopt;
  try {
    return find_pretrained(source.base, source.lora->base.qkv_groups, families, HubFiles::model,
                           progress);
  } catch (const InputError& error) {
    refuse(
        "{0} holds only adapters, and its base model cannot be opened. If that has moved, give it "
        "as model.pretrained, with model.adapter={0}. {1}",
        source.lora->folder.string(), error.what());
  }
}

AdapterWeights open_adapters(const StoredLora& lora, const HuggingFaceForm& form,
                             const std::vector<AdapterSite>& sites) {
  return lora.is_checkpoint ? open_checkpoint_adapters(lora, sites)
                            : open_peft_adapters(lora, form, sites);
}

}  // namespace plait
