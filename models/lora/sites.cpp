#include "models/lora/sites.h"

#include <algorithm>
#include <set>

namespace plait {
namespace {

AdapterSite site_of(const Parameter& weight, const ParameterPart& part) {
  AdapterSite site{.weight = weight, .runs = {{{0, part.features.size()}, 0}}};
  site.adapter = {site.module() + ".lora" + (part.name.empty() ? "" : "." + part.name), weight.name,
                  part.features};
  return site;
}

}  // namespace

std::vector<AdapterSite> adapter_sites(const HuggingFaceForm& form,
                                       const std::vector<Parameter>& parameters,
                                       const std::vector<std::string>& adaptable, int qkv_groups) {
  const std::set<std::string> wanted(adaptable.begin(), adaptable.end());
  std::vector<AdapterSite> sites;
  for (const Parameter& weight : parameters) {
    if (!wanted.contains(weight.name)) continue;
    if (weight.experts > 0) {
      AdapterSite& site = sites.emplace_back(site_of(weight, {"", {0, weight.rows}}));
      std::vector<StoredPart> forms = stored_parts(form, weight);
      if (const auto other = other_stored_form(form, weight)) forms = {*other};
      // PEFT's adapters on an interleaved stack have another layout.
      if (!forms.empty() && forms[0].is_stack && !forms[0].transposed)
        site.stored_module = forms[0].name;
      continue;
    }
    const std::vector<StoredPart> stored = stored_parts(form, weight, qkv_groups);
    const std::vector<ParameterPart> parts =
        stored.size() == 1 ? std::vector<ParameterPart>{{"", {0, weight.rows}}} : weight.parts;
    for (std::size_t index = 0; index < parts.size(); ++index) {
      AdapterSite& site = sites.emplace_back(site_of(weight, parts[index]));
      if (stored.empty()) continue;
      site.stored_module = module_of(stored[index].name);
      site.transposed = stored[index].transposed;
      site.runs = stored[index].runs;
      for (StoredRun& run : site.runs)
        run.features = run.features.shifted(-parts[index].features.begin);
    }
  }
  return sites;
}

std::string peft_module(const AdapterSite& site, const std::vector<AdapterSite>& adapted) {
  if (!site.is_of_experts()) return site.stored_module;
  const std::string module = module_of(site.stored_module);
  const bool is_inner = site.weight.role == Parameter::Role::experts_up &&
                        std::ranges::any_of(adapted, [&](const AdapterSite& other) {
                          return other.weight.role == Parameter::Role::experts_down &&
                                 module_of(other.stored_module) == module;
                        });
  return is_inner ? module + ".base_layer" : module;
}

std::vector<AddedRows> added_rows_for(Range ids, const HuggingFaceForm& form,
                                      const std::vector<Parameter>& parameters) {
  std::vector<AddedRows> added;
  for (const Parameter& table : parameters) {
    const bool has_row_for_each_id =
        table.name == form.embedding + ".weight" || table.name == form.head + ".weight";
    if (has_row_for_each_id && !ids.empty() && ids.end <= table.rows) added.push_back({table, ids});
  }
  return added;
}

}  // namespace plait
