#include "launcher/model/lora.h"

#include <set>

#include <fmt/ranges.h>

#include "core/error.h"
#include "core/mapped.h"
#include "schedules/pattern.h"

namespace plait {
namespace {

// As in PEFT, a name may be any ending of Transformers' own. A pattern takes all within a module.
bool names_module(std::string_view target, const std::string& module, const std::string& stored) {
  if (("." + stored).ends_with(fmt::format(".{}", target))) return true;
  const std::string path = module + ".";
  for (auto dot = path.find('.'); dot != std::string::npos; dot = path.find('.', dot + 1)) {
    if (matches(target, path.substr(0, dot))) return true;
  }
  return false;
}

// As in PEFT, routed experts are adapted only if they are asked for by name.
bool is_meant(std::string_view target, const AdapterSite& site) {
  if (site.is_of_experts() && target.find("experts") == std::string_view::npos) return false;
  if (site.is_of_experts() && target == "experts") return true;
  if (target == "all-linear") return is_in_a_block(site.module());
  return names_module(target, site.module(), site.stored_module);
}

// Whether any of `targets` names the parameter's module. Refuses if they name only some of the
// layers whose weights it fuses.
bool is_named(const std::vector<std::string>& targets, const Parameter& parameter,
              const HuggingFaceForm& form, std::string_view subject) {
  std::vector<StoredPart> parts = stored_parts(form, parameter);
  if (parts.empty()) parts.resize(1);
  const auto is_part_named = [&](const StoredPart& part) {
    return std::ranges::any_of(targets, [&](const std::string& target) {
      return names_module(target, module_of(parameter.name), module_of(part.name));
    });
  };
  if (std::ranges::none_of(parts, is_part_named)) return false;
  if (const auto other = std::ranges::find_if_not(parts, is_part_named); other != parts.end()) {
    refuse("{} leaves out {}, which is one weight with a layer that it names. Name all of {}.",
           subject, module_of(other->name), module_of(parameter.name));
  }
  return true;
}

// The parameters of the modules that `lora.also_train` names. A tied head and its embedding are
// one.
std::set<std::string> also_trained(const NetworkSpec& spec, const HuggingFaceForm& form,
                                   std::vector<Parameter> parameters) {
  const std::string subject = spec.keys.name("lora.also_train");
  const std::string embedding = form.embedding + ".weight";
  const std::string head = form.head + ".weight";
  const auto table = std::ranges::find(parameters, embedding, &Parameter::name);
  const bool is_tied =
      table != parameters.end() && std::ranges::count(parameters, head, &Parameter::name) == 0;
  if (is_tied) parameters.emplace_back(Parameter(*table)).name = head;

  const std::vector<std::string>& targets = spec.lora.also_train;
  for (const std::string& target : targets) {
    const auto is_meant_by_it = [&](const Parameter& parameter) {
      const std::vector<StoredPart> parts = stored_parts(form, parameter);
      return names_module(target, module_of(parameter.name), "") ||
             std::ranges::any_of(parts, [&](const StoredPart& part) {
               return names_module(target, "", module_of(part.name));
             });
    };
    if (std::ranges::any_of(parameters, is_meant_by_it)) continue;
    refuse(
        "{} has '{:.80}', which names no module with weights. Give a pattern of paths, such as {} "
        "or blocks.*.mlp_norm, or the end of Transformers' name for a module.",
        subject, target, form.embedding);
  }
  std::set<std::string> names;
  for (const Parameter& parameter : parameters) {
    if (is_named(targets, parameter, form, subject)) names.insert(parameter.name);
  }
  if (is_tied && names.erase(head) + names.count(embedding) > 0) {
    names.insert(embedding);
    const std::string bias = form.head + ".bias";
    if (std::ranges::count(parameters, bias, &Parameter::name) > 0) names.insert(bias);
  }
  return names;
}

std::string short_names(const std::vector<AdapterSite>& sites) {
  std::set<std::string> names;
  for (const AdapterSite& site : sites) {
    const std::string& stored = site.stored_module;
    if (site.is_of_experts())
      names.insert("experts");
    else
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

// A layer that is trained whole needs no adapter.
std::vector<AdapterSite> adapted_sites(const NetworkSpec& spec, const std::vector<AdapterSite>& all,
                                       const std::vector<OwnWeight>& own_weights) {
  std::vector<AdapterSite> sites = targeted(all, spec.lora.targets, spec.keys.name("lora.targets"));
  const AdapterWeights whole{.own_weights = own_weights};
  std::erase_if(sites, [&](const AdapterSite& site) { return whole.trains(site.weight.name); });
  if (sites.empty()) {
    refuse("{} leaves no layer for an adapter. Name fewer modules, or leave out lora.rank.",
           spec.keys.name("lora.also_train"));
  }
  return sites;
}

std::vector<Adapter> adapters_of(const std::vector<AdapterSite>& sites) {
  return mapped(sites, &AdapterSite::adapter);
}

// Only lora.dropout and lora.quantize may differ from the stored adapters'. Other keys may repeat
// them.
void require_same_settings(const NetworkSpec& spec, const StoredLora& stored,
                           const std::vector<AdapterSite>& all, const AdapterWeights& weights,
                           const std::set<std::string>& whole) {
  const std::vector<AdapterSite>& found = weights.sites;
  const LoraSettings& given = spec.lora;
  const auto require = [&](bool agrees, std::string_view key, const std::string& theirs) {
    if (agrees) return;
    refuse(
        "{} does not fit the adapters in {}, which have {}. Leave it out, or export them and start "
        "from the export.",
        spec.keys.name(key), stored.folder.string(), theirs);
  };
  const int rank = stored.settings.rank;
  const double alpha = stored.settings.alpha_or_default();
  require(given.rank == 0 || given.rank == rank, "lora.rank", fmt::format("rank {}", rank));
  require(given.alpha.value_or(alpha) == alpha, "lora.alpha", fmt::format("alpha {}", alpha));
  require(given.targets.empty() ||
              adapters_of(adapted_sites(spec, all, weights.own_weights)) == adapters_of(found),
          "lora.targets", "others: " + short_names(found));
  for (const std::string& name : whole) {
    const auto own = std::ranges::find(weights.own_weights, name, &OwnWeight::name);
    require(own != weights.own_weights.end() && own->is_trained, "lora.also_train",
            "a frozen " + name);
  }
}

void refuse_keys_without_rank(const NetworkSpec& spec) {
  const LoraSettings& given = spec.lora;
  for (const auto& [key, is_set] : {std::pair{"lora.alpha", given.alpha.has_value()},
                                    {"lora.dropout", given.dropout > 0},
                                    {"lora.targets", !given.targets.empty()},
                                    {"lora.also_train", !given.also_train.empty()}}) {
    if (is_set)
      refuse("{} does nothing while lora.rank is 0. Give a rank, such as 16.", spec.keys.name(key));
  }
}

// bitsandbytes quantizes each of a folder's matrices by itself, with a row for each output.
StoredOrder stored_order(const HuggingFaceForm& form, const Parameter& parameter, int qkv_groups) {
  StoredOrder order;
  for (StoredPart& part : stored_parts(form, parameter, qkv_groups)) {
    std::ranges::sort(part.runs, {}, &StoredRun::stored_begin);
    order.push_back(mapped(part.runs, &StoredRun::features));
  }
  return order.empty() ? StoredOrder{{parameter.whole().rows}} : order;
}

std::map<std::string, StoredOrder> quantized_weights(const LoraSettings& settings,
                                                     const HuggingFaceForm& form,
                                                     const std::vector<Parameter>& parameters,
                                                     int qkv_groups,
                                                     const std::vector<OwnWeight>& own_weights) {
  std::map<std::string, StoredOrder> quantized;
  for (const Parameter& parameter : parameters) {
    if (settings.quantize == Quantization::nf4 && parameter.is_block_matrix() &&
        !is_objective_parameter(parameter.name) &&
        std::ranges::count(own_weights, parameter.name, &OwnWeight::name) == 0) {
      quantized[parameter.name] = stored_order(form, parameter, qkv_groups);
    }
  }
  return quantized;
}

}  // namespace

ChosenLora choose_lora(const NetworkSpec& spec, const ModelOrigin& origin,
                       const HuggingFaceForm& form, const ScheduledModel& model,
                       const std::function<NewParts()>& new_parts) {
  const int qkv_groups = origin.model ? origin.model->model.qkv_groups : standard_qkv_groups;
  if (!origin.lora && spec.lora.rank == 0) {
    refuse_keys_without_rank(spec);
    return {{.quantized = quantized_weights(spec.lora, form, model.parameters, qkv_groups, {})}};
  }
  const std::vector<AdapterSite> all =
      adapter_sites(form, model.parameters, model.adaptable_weights, qkv_groups);
  LoraSettings settings = spec.lora;
  std::set<std::string> whole = also_trained(spec, form, model.parameters);
  AdapterWeights weights;
  if (origin.lora) {
    weights = open_adapters(*origin.lora, form, model.parameters, all);
    require_same_settings(spec, *origin.lora, all, weights, whole);
    settings = origin.lora->settings;
    if (spec.keys.has("lora.dropout")) settings.dropout = spec.lora.dropout;
    if (spec.keys.has("lora.quantize") || spec.lora.quantize != Quantization::none) {
      settings.quantize = spec.lora.quantize;
    }
    whole.clear();
  }
  // A run's checkpoint has all that the run trains.
  if (!origin.lora || !origin.lora->is_checkpoint) {
    const NewParts added = new_parts();
    for (const Parameter& parameter : model.parameters) {
      const bool is_new = std::ranges::count(added.parameters, parameter.name) > 0 &&
                          !parameter.is_frozen() && !is_objective_parameter(parameter.name) &&
                          !weights.stored.contains(parameter.name);
      if (is_new || whole.contains(parameter.name)) weights.own_weights.push_back({parameter.name});
    }
    if (!origin.lora) weights.sites = adapted_sites(spec, all, weights.own_weights);
    weights.add_rows(added.ids, form, model.parameters);
  }
  if (settings.dropout > 0 && std::ranges::any_of(weights.sites, &AdapterSite::is_of_experts)) {
    refuse("{} is {}, but adapters on routed experts take no dropout, as in PEFT. Set it to 0.",
           spec.keys.name("lora.dropout"), settings.dropout);
  }
  const Lora lora = {
      settings.rank,
      static_cast<float>(settings.scale()),
      static_cast<float>(settings.dropout),
      adapters_of(weights.sites),
      weights.added_rows,
      weights.own_weights,
      quantized_weights(settings, form, model.parameters, qkv_groups, weights.own_weights)};
  TrainedLora trained = {.settings = settings, .own_weights = weights.own_weights};
  for (const AddedRows& added : weights.added_rows)
    trained.added_ids[added.table.name] = added.rows;
  return {lora, trained, std::move(weights)};
}

}  // namespace plait
