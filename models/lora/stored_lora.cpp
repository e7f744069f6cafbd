#include "models/lora/stored_lora.h"

#include <algorithm>

#include "core/error.h"
#include "core/file.h"
#include "data/json.h"
#include "data/weights/checkpoint.h"
#include "models/lora/peft_config.h"
#include "models/lora/peft_weights.h"

namespace plait {
namespace {

namespace fs = std::filesystem;

AdapterWeights open_checkpoint_adapters(const StoredLora& lora,
                                        const std::vector<Parameter>& parameters,
                                        std::vector<AdapterSite> sites) {
  const Checkpoint checkpoint(lora.folder);
  const std::vector<std::string> names = cut_names(checkpoint.parameters(), lora.kept_layers);
  AdapterWeights weights{
      .sites = std::move(sites),
      .own_weights = lora.own_weights,
      .stored = {names.begin(), names.end()},
      .read = cut_reader(checkpoint.reader(StateKind::weight), lora.kept_layers)};
  const auto lacks = [&](const std::string& name) { return !weights.stored.contains(name); };
  std::erase_if(weights.sites, [&](const AdapterSite& site) {
    return lacks(site.adapter.a_name()) && lacks(site.adapter.b_name());
  });
  for (const Parameter& table : parameters) {
    const auto ids = lora.added_ids.find(table.name);
    if (ids == lora.added_ids.end() || ids->second.end > table.rows) continue;
    weights.added_rows.push_back({table, ids->second});
  }

  std::vector<Parameter> wanted;
  for (const AdapterSite& site : weights.sites) {
    wanted.push_back(a_of(site.adapter, site.weight, lora.settings.rank));
    wanted.push_back(b_of(site.adapter, site.weight, lora.settings.rank));
  }
  for (const AddedRows& rows : weights.added_rows) wanted.push_back(rows.parameter());
  std::ranges::copy_if(parameters, std::back_inserter(wanted), [&](const Parameter& parameter) {
    return std::ranges::count(lora.own_weights, parameter.name, &OwnWeight::name) > 0;
  });
  std::set<std::string> unused = weights.stored;
  for (const Parameter& parameter : wanted) unused.erase(parameter.name);
  std::erase_if(unused, is_objective_parameter);
  if (!unused.empty()) {
    refuse(
        "{} holds {:.200}, which this model has no place for. Use the model and the schedule that "
        "it was trained with.",
        lora.folder.string(), *unused.begin());
  }
  checkpoint.require(in_source(wanted, lora.kept_layers), StateKind::weight);
  return weights;
}

}  // namespace

StoredLora cut(const StoredLora& whole, const KeptLayers& kept) {
  StoredLora lora = whole;
  lora.kept_layers = lora.base.kept_layers = kept;
  if (!whole.base.kept_layers.empty()) {
    for (int& layer : lora.base.kept_layers) layer = whole.base.kept_layers.at(layer);
  }
  lora.base.hash.reset();
  lora.own_weights.clear();
  for (const OwnWeight& weight : whole.own_weights) {
    for (const std::string& name : cut_names(weight.name, kept))
      lora.own_weights.push_back({name, weight.is_trained});
  }
  return lora;
}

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

AdapterWeights open_adapters(const StoredLora& lora, const HuggingFaceForm& form,
                             const std::vector<Parameter>& parameters,
                             const std::vector<AdapterSite>& sites) {
  return lora.is_checkpoint ? open_checkpoint_adapters(lora, parameters, sites)
                            : open_peft_adapters(lora, form, parameters, sites);
}

}  // namespace plait
