#include "models/lora/peft_weights.h"

#include <algorithm>
#include <memory>

#include "core/error.h"
#include "models/hugging_face/stored_form.h"
#include "models/lora/peft_config.h"

namespace plait {
namespace {

constexpr Index max_vocabulary = 1 << 24;

// A PEFT folder's tensors, by the names that the family's table gives them.
class PeftTensors {
 public:
  PeftTensors(const StoredLora& lora, const HuggingFaceForm& form) : lora_(lora), form_(form) {
    const std::string stem = block_stem(form);
    for (const auto& [name, tensor] : open_peft_tensors(lora.folder)) {
      // The base's own weight, which a saved module takes the place of.
      if (name.find(".original_module.") != std::string::npos) continue;
      for (const std::string& key : cut_names(key_of(name), lora.kept_layers, stem))
        tensors_.emplace(key, Entry{name, tensor});
    }
  }

  const StoredTensor* find(const std::string& name) const {
    const auto found = tensors_.find(key_of(name));
    return found == tensors_.end() ? nullptr : &found->second.tensor;
  }

  // Removes it. Refuses unless it is there, as floats in that shape.
  StoredTensor take(const std::string& name, const std::vector<Index>& shape) {
    const auto entry = tensors_.extract(key_of(name));
    if (!entry) {
      refuse("{}: lacks {}, and has the rest of that module.", lora_.folder.string(), name);
    }
    const auto& [stored_name, tensor] = entry.mapped();
    if (!tensor.type || tensor.shape != shape) {
      refuse(
          "{}: {} is {:.40} {}, but this model and the rank need floats {}. It is another model's "
          "adapter.",
          tensor.file->path().string(), stored_name, tensor.type_name, show_shape(tensor.shape),
          show_shape(shape));
    }
    return tensor;
  }

  void drop(const std::string& name) { tensors_.erase(key_of(name)); }

  // Refuses what is left, unless it is of a part that Plait does not run, such as a vision tower.
  // Returns the name of such a tensor that changes that part, if there is one.
  std::string finish() const {
    std::string unused_tensor;
    for (const auto& [key, entry] : tensors_) {
      if (!is_unused(form_, key)) {
        refuse(
            "{}: holds {:.200}, which is no adapter of a linear layer of this {}. Check the base "
            "model, or merge the adapter with PEFT.",
            lora_.folder.string(), entry.name, form_.model_type);
      }
      if (key.ends_with(".lora_A.weight")) continue;
      if (!key.ends_with(".lora_B.weight") || !is_zero(entry.tensor)) unused_tensor = entry.name;
    }
    return unused_tensor;
  }

 private:
  struct Entry {
    std::string name;
    StoredTensor tensor;
  };

  // Without PEFT's wrappers, the family's prefix, and a multimodal model's.
  std::string key_of(std::string name) const {
    for (const std::string_view part : {"base_model.model.", "token_adapter.", "base_layer.",
                                        "modules_to_save.", text_model_prefix.data()}) {
      const std::size_t at = ('.' + name).find(fmt::format(".{}", part));
      const bool is_inner_adapter = name.find("base_layer.lora_") == at;
      if (at != std::string::npos && !is_inner_adapter) name.erase(at, part.size());
    }
    return without_prefix(form_, name);
  }

  static bool is_zero(const StoredTensor& tensor) {
    if (!tensor.type || tensor.shape.size() != 2) return false;
    std::vector<float> values(*element_count(tensor.shape));
    tensor.read({{0, tensor.shape[0]}, {0, tensor.shape[1]}}, values);
    return std::ranges::count(values, 0.0F) == std::ssize(values);
  }

  const StoredLora& lora_;
  const HuggingFaceForm& form_;
  std::map<std::string, Entry> tensors_;
};

class Opener {
 public:
  Opener(const StoredLora& lora, const HuggingFaceForm& form)
      : lora_(lora), form_(form), tensors_(lora, form) {}

  void take_adapters(std::vector<AdapterSite> sites) {
    std::erase_if(sites, [&](const AdapterSite& site) {
      return site.is_of_experts() &&
             std::ranges::none_of(lora_.target_parameters, [&](const std::string& ending) {
               return ('.' + site.stored_module).ends_with('.' + ending) ||
                      ending.ends_with('.' + without_prefix(form_, site.stored_module));
             });
    });
    for (const AdapterSite& site : sites) take_adapter(site, peft_module(site, sites));
  }

  // One that modules_to_save does not name is a frozen table, which PEFT saves if it has resized or
  // adapted it.
  void take_own_weight(const Parameter& parameter) {
    const std::vector<StoredPart> parts = stored_parts(form_, parameter);
    const auto is_stored = [&](const StoredPart& part) {
      return tensors_.find(part.name) != nullptr;
    };
    if (std::ranges::none_of(parts, is_stored)) return;
    for (const StoredPart& part : parts) {
      const StoredTensor tensor = tensors_.take(part.name, part.shape);
      rows_->add(parameter, tensor, part);
      weights_.stored.insert(parameter.name);
    }
    const auto is_saved = [&](const std::string& module) {
      return (parts.front().name + '.').find(module + '.') != std::string::npos;
    };
    weights_.own_weights.push_back(
        {parameter.name, std::ranges::any_of(lora_.settings.also_train, is_saved)});
  }

  // The rows from the least id to the greatest are trained, and those between start unchanged.
  void take_rows(const Parameter& table) {
    const std::string module = module_of(stored_name(form_, table.name).value_or(""));
    const bool is_embedding = table.name == form_.embedding + ".weight";
    for (const auto& [ending, ids] : lora_.token_indices) {
      if (ids.empty() || !(ending.empty() ? is_embedding : module.ends_with(ending))) continue;
      const auto [least, greatest] = std::ranges::minmax(ids);
      if (greatest >= table.rows) continue;
      const AddedRows& added =
          weights_.added_rows.emplace_back(AddedRows{table, {least, greatest + 1}});
      std::vector<StoredRun> runs;
      for (const Index id : ids)
        runs.push_back({Range{id, id + 1}.shifted(-least), std::ssize(runs)});
      add(added.parameter().name,
          tensors_.take(module + ".trainable_tokens_delta", {std::ssize(ids), table.columns}),
          runs);
      return;
    }
  }

  // PEFT saves what a tied head shares with the embedding under both names.
  void drop_tied_head() {
    const std::string weight = stored_name(form_, form_.head + ".weight").value_or("");
    tensors_.drop(weight);
    tensors_.drop(module_of(weight) + ".trainable_tokens_delta");
  }

  AdapterWeights finish() && {
    weights_.unused_tensor = tensors_.finish();
    if (weights_.sites.empty()) {
      refuse("{}: holds no adapter's weights{}.", lora_.folder.string(),
             lora_.kept_layers.empty() ? "" : " for the blocks of model.keep_layers");
    }
    weights_.read = std::bind_front(&StoredRows::read, rows_);
    weights_.stores_whole_rows = true;
    return std::move(weights_);
  }

 private:
  // The experts' As lie one below the other, and their Bs side by side, column by column in turn.
  void take_adapter(const AdapterSite& site, const std::string& module) {
    const std::string a = module + ".lora_A.weight";
    const std::string b = module + ".lora_B.weight";
    if (tensors_.find(a) == nullptr && tensors_.find(b) == nullptr) return;
    const Index count = std::max(1, site.weight.experts);
    const Index ranks = count * lora_.settings.rank;
    const Index outputs = site.adapter.features.size() / count;
    add(site.adapter.a_name(), tensors_.take(a, {ranks, site.weight.columns}), {{{0, ranks}, 0}});
    StoredTensor all = tensors_.take(b, {outputs, ranks});
    weights_.sites.push_back(site);
    if (!site.is_of_experts()) return add(site.adapter.b_name(), all, site.runs);
    all.shape = {count, outputs, lora_.settings.rank};
    all.strides = {all.strides[1], all.strides[0], count * all.strides[1]};
    for (Index expert = 0; expert < count; ++expert) {
      add(site.adapter.b_name(), all.at(expert), {{Range{0, outputs}.shifted(expert * outputs)}});
    }
  }

  void add(const std::string& name, const StoredTensor& tensor,
           const std::vector<StoredRun>& runs) {
    rows_->add(name, tensor, runs);
    weights_.stored.insert(name);
  }

  const StoredLora& lora_;
  const HuggingFaceForm& form_;
  PeftTensors tensors_;
  std::shared_ptr<StoredRows> rows_ = std::make_shared<StoredRows>();
  AdapterWeights weights_;
};

}  // namespace

void fit_to_peft_folder(ModelConfig& config, const StoredLora& lora, const HuggingFaceForm& form) {
  const PeftTensors tensors(lora, form);
  const std::string head_name = stored_name(form, form.head + ".weight").value_or("");
  const StoredTensor* const head = tensors.find(head_name);
  const StoredTensor* const embedding =
      tensors.find(stored_name(form, form.embedding + ".weight").value_or(""));

  Index vocab = config.vocab;
  for (const auto& [module, ids] : lora.token_indices) {
    for (const Index id : ids) vocab = std::max(vocab, id + 1);
  }
  for (const StoredTensor* table : {head, embedding}) {
    if (table != nullptr && table->shape.size() == 2) vocab = table->shape[0];
  }
  config.vocab = static_cast<int>(std::clamp<Index>(vocab, 1, max_vocabulary));

  const bool saves_one_table = head == nullptr || embedding == nullptr
                                   ? head == embedding
                                   : have_equal_values(*head, *embedding);
  const bool adapts_head = tensors.find(module_of(head_name) + ".lora_A.weight") != nullptr;
  config.tie_embeddings = config.tie_embeddings && saves_one_table && !adapts_head;
}

AdapterWeights open_peft_adapters(const StoredLora& lora, const HuggingFaceForm& form,
                                  const std::vector<Parameter>& parameters,
                                  const std::vector<AdapterSite>& sites) {
  Opener opener(lora, form);
  opener.take_adapters(sites);
  for (const Parameter& parameter : parameters) opener.take_own_weight(parameter);
  for (const AddedRows& any : added_rows_for({0, 1}, form, parameters)) opener.take_rows(any.table);
  if (std::ranges::count(parameters, form.head + ".weight", &Parameter::name) == 0) {
    opener.drop_tied_head();
  }
  return std::move(opener).finish();
}

}  // namespace plait
