#include "launcher/model/lora.h"

#include <set>

#include <fmt/ranges.h>

#include "core/error.h"
#include "schedules/pattern.h"

namespace plait {
namespace {

bool is_in_a_block(const AdapterSite& site) {
  return block_of(site.module()).find('.') != std::string::npos;
}

// As in PEFT, a name may be any ending of Transformers' own. A pattern takes all within a module.
bool is_meant(std::string_view target, const AdapterSite& site) {
  if (target == "all-linear") return is_in_a_block(site);
  if (("." + site.stored_module).ends_with(fmt::format(".{}", target))) return true;
  const std::string path = site.module() + ".";
  for (auto dot = path.find('.'); dot != std::string::npos; dot = path.find('.', dot + 1)) {
    if (matches(target, path.substr(0, dot))) return true;
  }
  return false;
}

std::string short_names(const std::vector<AdapterSite>& sites) {
  std::set<std::string> names;
  for (const AdapterSite& site : sites) {
    const std::string& stored = site.stored_module;
    names.insert(stored.empty() ? site.module() : stored.substr(stored.rfind('.') + 1));
  }
  return fmt::format("{:.300}", fmt::format("{}", fmt::join(names, ", ")));
}

std::vector<AdapterSite> targeted(std::vector<AdapterSite> sites, std::vector<std::string> targets,
                                  std::string_view subject) {
  if (targets.empty()) targets = {"all-linear"};
  for (const std::string& target : targets) {
    if (std::ranges::any_of(sites, std::bind_front(is_meant, target))) continue;
    refuse(
        "{} has '{:.80}', which names no linear layer with a weight of its own. Give a list of "
        "patterns of paths, or of these: {}.",
        subject, target, short_names(sites));
  }
  std::erase_if(sites, [&](const AdapterSite& site) {
    return std::ranges::none_of(targets,
                                [&](const std::string& target) { return is_meant(target, site); });
  });
  return sites;
}

std::vector<Adapter> adapters_of(const std::vector<AdapterSite>& sites) {
  std::vector<Adapter> adapters;
  adapters.reserve(sites.size());
  for (const AdapterSite& site : sites) adapters.push_back(site.adapter);
  return adapters;
}

// Stored adapters fix all but their dropout. The config may repeat what they say.
void require_same_settings(const ModelSpec& spec, const StoredLora& stored,
                           const std::vector<AdapterSite>& all,
                           const std::vector<AdapterSite>& found) {
  const LoraSettings& given = spec.lora;
  const auto require = [&](bool agrees, std::string_view key, const std::string& theirs) {
    if (agrees) return;
    refuse(
        "{} does not fit the adapters in {}, which have {}. Leave it out, or export them and start "
        "from the export.",
        spec.name_key(key), stored.folder.string(), theirs);
  };
  const int rank = stored.settings.rank;
  const double alpha = stored.settings.alpha_or_default();
  require(given.rank == 0 || given.rank == rank, "lora.rank", fmt::format("rank {}", rank));
  require(given.alpha.value_or(alpha) == alpha, "lora.alpha", fmt::format("alpha {}", alpha));
  require(given.targets.empty() ||
              adapters_of(targeted(all, given.targets, spec.name_key("lora.targets"))) ==
                  adapters_of(found),
          "lora.targets", "others: " + short_names(found));
}

void refuse_keys_without_rank(const ModelSpec& spec) {
  const LoraSettings& given = spec.lora;
  for (const auto& [key, is_set] : {std::pair{"lora.alpha", given.alpha.has_value()},
                                    {"lora.dropout", given.dropout > 0},
                                    {"lora.targets", !given.targets.empty()}}) {
    if (is_set)
      refuse("{} does nothing while lora.rank is 0. Give a rank, such as 16.", spec.name_key(key));
  }
}

}  // namespace

ChosenLora choose_lora(const ModelSpec& spec, const AdaptedSource& source,
                       const HuggingFaceForm& form, const ScheduledModel& model) {
  if (!source.lora && spec.lora.rank == 0) {
    refuse_keys_without_rank(spec);
    return {};
  }
  const std::vector<AdapterSite> all =
      adapter_sites(form, model.parameters, model.adaptable_weights,
                    source.model ? source.model->model.qkv_groups : standard_qkv_groups);
  LoraSettings settings = spec.lora;
  AdapterWeights weights;
  if (source.lora) {
    weights = open_adapters(*source.lora, form, all);
    require_same_settings(spec, *source.lora, all, weights.sites);
    settings = source.lora->settings;
    if (spec.sets_lora_dropout) settings.dropout = spec.lora.dropout;
  } else {
    weights.sites = targeted(all, settings.targets, spec.name_key("lora.targets"));
  }
  return {settings,
          {settings.rank, static_cast<float>(settings.scale()),
           static_cast<float>(settings.dropout), adapters_of(weights.sites)},
          std::move(weights.read)};
}

}  // namespace plait
