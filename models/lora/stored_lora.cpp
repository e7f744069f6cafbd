#include "models/lora/stored_lora.h"

#include <algorithm>
#include <exception>

#include "core/error.h"
#include "core/file.h"
#include "data/json.h"
#include "data/weights/checkpoint.h"
#include "data/weights/weight_folder.h"
#include "models/lora/peft_config.h"
#include "models/lora/peft_weights.h"

namespace plait {
namespace {

namespace fs = std::filesystem;

std::optional<StoredLora> lora_of(const Pretrained& pretrained) {
  if (!pretrained.model.lora) return std::nullopt;
  StoredLora lora{*pretrained.model.lora, pretrained.folder, /*is_checkpoint=*/true};
  const fs::path kept = fs::canonical(lora.folder).parent_path() / kept_base_name;
  if (is_there(kept / checkpoint_index_name)) lora.base.source = kept;
  return lora;
}

// So that it means the same from any working directory, and after a run has saved again.
std::string lasting_name(const std::string& source, const Pretrained& found) {
  return fs::exists(source) ? fs::canonical(found.folder).string() : source;
}

AdapterWeights open_checkpoint_adapters(const StoredLora& lora,
                                        const std::vector<Parameter>& parameters,
                                        std::vector<AdapterSite> sites) {
  const Checkpoint checkpoint(lora.folder);
  const std::vector<std::string> names = checkpoint.parameters();
  AdapterWeights weights{.sites = std::move(sites),
                         .own_weights = lora.own_weights,
                         .stored = {names.begin(), names.end()},
                         .read = checkpoint.reader(StateKind::weight)};
  const auto lacks = [&](const std::string& name) { return !weights.stored.contains(name); };
  std::erase_if(weights.sites, [&](const AdapterSite& site) {
    return lacks(site.adapter.a_name()) && lacks(site.adapter.b_name());
  });
  for (const Parameter& table : parameters) {
    const auto ids = lora.added_ids.find(table.name);
    if (ids == lora.added_ids.end() || ids->second.end > table.rows) continue;
    weights.added_rows.push_back({table, ids->second});
  }

  std::vector<Parameter> wanted = adapter_parameters(weights.sites, lora.settings.rank);
  for (const AddedRows& rows : weights.added_rows) wanted.push_back(rows.parameter());
  std::ranges::copy_if(parameters, std::back_inserter(wanted), [&](const Parameter& parameter) {
    return std::ranges::count(lora.own_weights, parameter.name, &OwnWeight::name) > 0;
  });
  std::set<std::string> unused = weights.stored;
  for (const Parameter& parameter : wanted) unused.erase(parameter.name);
  if (!unused.empty()) {
    refuse(
        "{} holds {:.200}, which this model has no place for. Use the model and the schedule that "
        "it was trained with.",
        lora.folder.string(), *unused.begin());
  }
  checkpoint.require(wanted, StateKind::weight);
  return weights;
}

// The PEFT folder that `model.pretrained` names, if it names one. A model on the hub that Plait
// cannot run is refused before its weights are fetched.
std::optional<fs::path> peft_folder_of(const std::string& name,
                                       const std::vector<ModelType>& families, HubFiles files,
                                       const Reporter& reporter) {
  fs::path folder = model_or_adapter_folder(name, HubFiles::config, reporter);
  if (!is_there(name) && !is_peft_folder(folder) && files == HubFiles::model) {
    find_pretrained(name, {}, families, HubFiles::config, reporter);
    folder = model_or_adapter_folder(name, files, reporter);
  }
  if (!is_peft_folder(folder)) return std::nullopt;
  return local_folder(name, HubFiles::adapter, reporter);
}

}  // namespace

bool AdapterWeights::trains(const std::string& table) const {
  const auto own = std::ranges::find(own_weights, table, &OwnWeight::name);
  return (own != own_weights.end() && own->is_trained) ||
         std::ranges::any_of(sites,
                             [&](const AdapterSite& site) { return site.weight.name == table; });
}

void AdapterWeights::add_rows(Range ids, const HuggingFaceForm& form,
                              const std::vector<Parameter>& parameters) {
  for (AddedRows& added : added_rows_for(ids, form, parameters)) {
    const auto earlier = std::ranges::find(added_rows, added.table.name,
                                           [](const AddedRows& rows) { return rows.table.name; });
    if (earlier == added_rows.end() && !trains(added.table.name))
      added_rows.push_back(std::move(added));
  }
}

fs::path model_or_adapter_folder(const std::string& name, HubFiles files,
                                 const Reporter& reporter) {
  try {
    return local_folder(name, files, reporter);
  } catch (const std::runtime_error&) {
    const std::exception_ptr as_a_model = std::current_exception();
    try {
      return local_folder(name, HubFiles::adapter, reporter);
    } catch (const std::runtime_error&) {
      std::rethrow_exception(as_a_model);
    }
  }
}

bool holds_adapters(const fs::path& folder) {
  if (is_peft_folder(folder)) return true;
  const std::optional<fs::path> checkpoint = find_checkpoint(folder);
  return checkpoint && Json::parse(Checkpoint(*checkpoint).info().model).contains("lora");
}

std::optional<fs::path> base_checkpoint(const BaseModel& base) {
  fs::path folder = base.source;
  if (folder.empty() || !is_there(folder / checkpoint_index_name)) return std::nullopt;
  return folder;
}

AdaptedSource find_adapted(const std::optional<std::string>& pretrained,
                           const std::optional<std::string>& adapter, std::optional<int> qkv_groups,
                           const std::vector<ModelType>& families, HubFiles files,
                           const Reporter& reporter) {
  const auto find = [&](const std::string& name) {
    return find_pretrained(name, qkv_groups, families, files, reporter);
  };
  std::optional<fs::path> adapters;
  std::optional<std::string> model = pretrained;
  if (adapter) {
    adapters = local_folder(*adapter, HubFiles::adapter, reporter);
  } else if (pretrained) {
    adapters = peft_folder_of(*pretrained, families, files, reporter);
    // As in Transformers, weights that lie beside an adapter are its base.
    if (adapters && !has_weight_files(*adapters)) model.reset();
  }

  AdaptedSource source;
  if (adapters && is_peft_folder(*adapters)) {
    source.lora = read_peft_config(*adapters);
    if (!model && source.lora->base.source.empty()) {
      refuse(
          "{} does not name its base model. Give that as model.pretrained, and this as "
          "model.adapter.",
          adapters->string());
    }
    model = model.value_or(source.lora->base.source);
  } else if (adapters) {
    if (fs::is_directory(*adapters) && find_checkpoint(*adapters)) source.model = find(*adapters);
    if (source.model) source.lora = lora_of(*source.model);
    if (!source.lora) {
      refuse("{}: holds no adapters. Name a folder that has {}, or a run with lora.rank.",
             adapters->string(), peft_config_name);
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
  source.base = found.model.lora ? source.lora->base.source : lasting_name(*model, found);
  if (source.lora && !source.lora->is_checkpoint) {
    source.peft_base = found;
    source.model->adapter_folder = source.lora->folder;
    ModelConfig& config = source.model->model.config;
    fit_to_peft_folder(config, *source.lora, find_family(families, config.type).hugging_face);
  }
  return source;
}

std::optional<Pretrained> find_base(const AdaptedSource& source,
                                    const std::vector<ModelType>& families,
                                    const Reporter& reporter) {
  if (!source.lora) return source.model;
  if (!source.lora->is_checkpoint) return source.peft_base;
  if (source.base.empty()) return std::nullopt;
  try {
    return find_pretrained(source.base, source.lora->base.qkv_groups, families, HubFiles::model,
                           reporter);
  } catch (const InputError& error) {
    refuse(
        "{0} holds only adapters, and its base model cannot be opened. If that has moved, give it "
        "as model.pretrained, with model.adapter={0}. {1}",
        source.lora->folder.string(), error.what());
  }
}

AdapterWeights open_adapters(const StoredLora& lora, const HuggingFaceForm& form,
                             const std::vector<Parameter>& parameters,
                             const std::vector<AdapterSite>& sites) {
  return lora.is_checkpoint ? open_checkpoint_adapters(lora, parameters, sites)
                            : open_peft_adapters(lora, form, parameters, sites);
}

}  // namespace plait
