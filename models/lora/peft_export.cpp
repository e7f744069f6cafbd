#include "models/lora/peft_export.h"

#include <algorithm>
#include <numeric>

#include "core/error.h"
#include "core/file.h"
#include "core/mapped.h"
#include "data/json.h"
#include "models/hugging_face/tensor_writer.h"
#include "models/lora/base.h"
#include "models/lora/peft_config.h"

namespace plait {
namespace {

class PeftWriter {
 public:
  explicit PeftWriter(const PeftExport& model)
      : model_(model),
        form_(model.family.hugging_face),
        with_rows_(merged(model.read, {.added_rows = model.adapters.added_rows}, model.settings)) {
    const LoraSettings& settings = model.settings;
    config_ = {
        {"peft_type", "LORA"},
        {"task_type",
         model.family.objective.data == Objective::Data::next_tokens ? Json("CAUSAL_LM") : Json()},
        {"r", settings.rank},
        {"lora_alpha", settings.alpha_or_default()},
        {"lora_dropout", settings.dropout},
        {"use_rslora", settings.rank_stabilized},
        {"bias", "none"},
        {"target_modules", Json::array()},
        {"fan_in_fan_out", model.adapters.sites.front().transposed},
        {"inference_mode", true}};
    const std::size_t at = is_there(model.base) ? std::string::npos : model.base.find('@');
    config_["base_model_name_or_path"] = model.base.substr(0, at);
    if (at != std::string::npos) config_["revision"] = model.base.substr(at + 1);
  }

  void add_adapter(const AdapterSite& site) {
    if (site.stored_module.empty()) refuse_unnamed(site.weight);
    const int rank = model_.settings.rank;
    config_[site.is_of_experts() ? "target_parameters" : "target_modules"].push_back(
        in_base(site.stored_module));
    const std::string module = peft_module(site, model_.adapters.sites);
    const Parameter a = a_of(site.adapter, site.weight, rank);
    const Parameter b = b_of(site.adapter, site.weight, rank);
    add(a, {module + ".lora_A.weight", {a.rows, a.columns}, false, {{{0, a.rows}}}}, model_.read);
    const Index count = std::max(1, b.experts);
    add(b, {module + ".lora_B.weight", {b.rows / count, count * rank}, false, site.runs},
        model_.read);
    if (!site.is_of_experts()) return;
    // The experts' Bs lie side by side, column by column in turn.
    tensors_.back().write = [b, &read = model_.read](SafetensorsWriter& file) {
      std::vector<float> stack(b.size());
      read(b, b.whole(), stack);
      const Index of_one = b.size() / b.experts;
      file.append(tabulated(b.size(), [&](Index index) {
        return stack[index % b.experts * of_one + index / b.experts];
      }));
    };
  }

  // PEFT has the rows themselves, and gives those of an embedding to a head that is tied to it.
  void add_rows(const AddedRows& added) {
    const std::string module = module_of(parts_of(added.table).front().name);
    std::vector<Index> ids(added.rows.size());
    std::iota(ids.begin(), ids.end(), added.rows.begin);
    config_["trainable_token_indices"][in_base(module)] = ids;
    add(added.table,
        {module + ".token_adapter.trainable_tokens_delta",
         {added.rows.size(), added.table.columns},
         false,
         {{added.rows}}},
        with_rows_);
  }

  // PEFT makes a copy of each module that it saves, so a tied head needs one too.
  void add_own_weight(const Parameter& parameter, bool is_trained) {
    if (parameter.experts > 0) {
      refuse("{} is trained whole, which PEFT cannot load for experts. Leave out --adapter.",
             parameter.name);
    }
    std::vector<StoredPart> parts = parts_of(parameter);
    const std::string head = form_.head + ".weight";
    if (parameter.name == form_.embedding + ".weight" &&
        std::ranges::count(model_.parameters, head, &Parameter::name) == 0) {
      parts.push_back(parts.front());
      parts.back().name = stored_name(form_, head).value();
    }
    const std::vector<AddedRows>& rows = model_.adapters.added_rows;
    const bool has_rows = std::ranges::any_of(
        rows, [&](const AddedRows& added) { return added.table.name == parameter.name; });
    for (StoredPart& part : parts) {
      const std::string module = module_of(part.name);
      if (is_trained) {
        saved_modules_.insert(in_base(module));
      } else if (has_rows || model_.adapters.trains(parameter.name)) {
        part.name.insert(module.size(), has_rows ? ".token_adapter.base_layer" : ".base_layer");
      }
      add(parameter, part, model_.read);
    }
  }

  void write(const std::filesystem::path& folder) {
    if (!saved_modules_.empty()) config_["modules_to_save"] = saved_modules_;
    write_tensors(tensors_, folder / peft_weights_name);
    // Last, because it is what makes the folder an adapter.
    write_file(folder / peft_config_name, json_text(config_, 2) + '\n');
  }

 private:
  [[noreturn]] static void refuse_unnamed(const Parameter& parameter) {
    refuse(
        "{} has no name in Transformers, so PEFT has no place for what it has learned. Give it a "
        "row in the model's table of names.",
        parameter.name);
  }

  std::vector<StoredPart> parts_of(const Parameter& parameter) const {
    std::vector<StoredPart> parts = stored_parts(form_, parameter);
    if (parts.empty()) refuse_unnamed(parameter);
    return parts;
  }

  std::string in_base(const std::string& name) const {
    return model_.base_is_multimodal ? multimodal_name(form_, name) : name;
  }

  void add(const Parameter& parameter, StoredPart part, const ParameterReader& read) {
    part.name = "base_model.model." + in_base(part.name);
    tensors_.push_back(plan_tensor(parameter, part, model_.type, read));
  }

  const PeftExport& model_;
  const HuggingFaceForm& form_;
  ParameterReader with_rows_;
  Json config_;
  std::set<std::string> saved_modules_;
  std::vector<PlannedTensor> tensors_;
};

}  // namespace

void write_peft_folder(const PeftExport& model, const std::filesystem::path& folder) {
  PeftWriter writer(model);
  const AdapterWeights& adapters = model.adapters;
  for (const AdapterSite& site : adapters.sites) writer.add_adapter(site);
  for (const AddedRows& added : adapters.added_rows) writer.add_rows(added);
  for (const Parameter& parameter : model.parameters) {
    const auto own = std::ranges::find(adapters.own_weights, parameter.name, &OwnWeight::name);
    if (own != adapters.own_weights.end()) writer.add_own_weight(parameter, own->is_trained);
  }
  writer.write(folder);
}

}  // namespace plait
