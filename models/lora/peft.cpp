#include "models/lora/peft.h"

#include <algorithm>
#include <memory>

#include "core/error.h"
#include "core/file.h"
#include "data/json.h"
#include "data/json_fields.h"
#include "data/weights/safetensors.h"
#include "data/weights/torch_file.h"
#include "models/hugging_face/stored_rows.h"

namespace plait {
namespace {

namespace fs = std::filesystem;

constexpr Index max_config_bytes = Index{8} << 20;
constexpr Index max_rank = 1 << 16;
constexpr std::string_view weights_name = "adapter_model.safetensors";

// Those that are read, and those that change nothing once the tensors are known.
constexpr std::string_view understood_keys[] = {"peft_type",
                                                "r",
                                                "lora_alpha",
                                                "lora_dropout",
                                                "use_rslora",
                                                "base_model_name_or_path",
                                                "bias",
                                                "init_lora_weights",
                                                "auto_mapping",
                                                "eva_config",
                                                "exclude_modules",
                                                "fan_in_fan_out",
                                                "inference_mode",
                                                "layers_pattern",
                                                "layers_to_transform",
                                                "megatron_core",
                                                "peft_version",
                                                "qalora_group_size",
                                                "revision",
                                                "runtime_config",
                                                "target_modules",
                                                "task_type"};

// Other ways to start, such as PiSSA's, also rewrite the base model's weights.
constexpr std::string_view harmless_starts[] = {"gaussian", "orthogonal", "eva"};

bool is_off(const Json& value) { return value.empty() || value == false; }

void refuse_other_options(const JsonField& root) {
  const auto require = [](const JsonField& option, bool is_supported) {
    if (is_supported) return;
    refuse(
        "{} is {:.80}, which Plait's LoRA does not have. Merge the adapter with PEFT, and name the "
        "result as model.pretrained.",
        option.place(), option.json().dump());
  };
  require(root["peft_type"], root["peft_type"].json() == "LORA");
  require(root["bias"], !root["bias"] || root["bias"].json() == "none");
  const JsonField start = root["init_lora_weights"];
  require(start,
          !start.json().is_string() || std::ranges::count(harmless_starts, start.text()) > 0);
  for (const auto& [key, value] : root.members()) {
    require(value, is_off(value.json()) || std::ranges::count(understood_keys, key) > 0);
  }
}

std::string tensor_name(const std::string& module, char matrix) {
  return fmt::format("base_model.model.{}.lora_{}.weight", module, matrix);
}

StoredTensors open_tensors(const fs::path& folder) {
  if (exists(folder / weights_name)) return open_safetensors(folder / weights_name);
  if (exists(folder / "adapter_model.bin")) return open_torch_file(folder / "adapter_model.bin");
  refuse("{}: has neither {} nor adapter_model.bin.", folder.string(), weights_name);
}

StoredTensor take(StoredTensors& tensors, const std::string& name, const Parameter& wanted,
                  const fs::path& folder) {
  const auto entry = tensors.extract(name);
  if (!entry)
    refuse("{}: lacks {}, and has the other half of that adapter.", folder.string(), name);
  const StoredTensor& tensor = entry.mapped();
  const std::vector<Index> shape = {wanted.rows, wanted.columns};
  if (!tensor.type || tensor.shape != shape) {
    refuse(
        "{}: {} is {:.40} {}, but this model and the rank need floats {}. It is another model's "
        "adapter.",
        tensor.file->path().string(), name, tensor.type_name, show_shape(tensor.shape),
        show_shape(shape));
  }
  return tensor;
}

std::string config_text(const LoraSettings& settings, const std::string& base, bool is_causal,
                        const std::vector<AdapterSite>& sites) {
  Json modules = Json::array();
  for (const AdapterSite& site : sites) modules.push_back(site.stored_module);
  const Json config = {{"peft_type", "LORA"},
                       {"task_type", is_causal ? Json("CAUSAL_LM") : Json()},
                       {"base_model_name_or_path", base.empty() ? Json() : Json(base)},
                       {"r", settings.rank},
                       {"lora_alpha", settings.alpha_or_default()},
                       {"lora_dropout", settings.dropout},
                       {"use_rslora", settings.rank_stabilized},
                       {"bias", "none"},
                       {"fan_in_fan_out", sites.front().transposed},
                       {"inference_mode", true},
                       {"target_modules", modules}};
  return json_text(config, 2) + '\n';
}

}  // namespace

bool is_peft_folder(const fs::path& folder) { return is_there(folder / peft_config_name); }

StoredLora read_peft_config(const fs::path& folder) {
  const fs::path path = folder / peft_config_name;
  const Json json = read_json(path, max_config_bytes);
  const JsonField root(json, path.string());
  refuse_other_options(root);
  constexpr int peft_default = 8;  // Of both the rank and alpha.
  StoredLora lora{.folder = folder};
  LoraSettings& settings = lora.settings;
  settings.rank = root["r"] ? static_cast<int>(root["r"].count(max_rank)) : peft_default;
  settings.alpha = root["lora_alpha"] ? root["lora_alpha"].number() : peft_default;
  settings.dropout = root["lora_dropout"] ? root["lora_dropout"].number() : 0;
  settings.rank_stabilized = root["use_rslora"] && root["use_rslora"].flag();
  if (settings.rank == 0) root["r"].refuse_as_not("at least 1");
  if (settings.dropout < 0 || settings.dropout >= 1)
    root["lora_dropout"].refuse_as_not("at least 0 and below 1");
  if (const JsonField base = root["base_model_name_or_path"]) lora.base.source = base.text();
  return lora;
}

AdapterWeights open_peft_adapters(const StoredLora& lora, const HuggingFaceForm& form,
                                  std::vector<AdapterSite> sites) {
  StoredTensors tensors = open_tensors(lora.folder);
  const int rank = lora.settings.rank;
  const auto rows = std::make_shared<StoredRows>();
  std::erase_if(sites, [&](const AdapterSite& site) {
    // A model without its head leaves the family's prefix out.
    for (const std::string& module :
         {site.stored_module, without_prefix(form, site.stored_module)}) {
      const std::string a = tensor_name(module, 'A'), b = tensor_name(module, 'B');
      if (!tensors.contains(a) && !tensors.contains(b)) continue;
      rows->add(site.adapter.a_name(),
                take(tensors, a, a_of(site.adapter, site.weight, rank), lora.folder),
                {{{0, rank}, 0}});
      rows->add(site.adapter.b_name(),
                take(tensors, b, b_of(site.adapter, site.weight, rank), lora.folder), site.runs);
      return false;
    }
    return true;
  });
  if (!tensors.empty()) {
    refuse(
        "{}: holds {:.200}, which is no adapter of an untied linear layer of this {}. Check the "
        "base model, or merge the adapter with PEFT.",
        lora.folder.string(), tensors.begin()->first, form.model_type);
  }
  if (sites.empty()) refuse("{}: holds no adapter's weights.", lora.folder.string());
  return {std::move(sites), std::bind_front(&StoredRows::read, rows)};
}

void write_peft_folder(const fs::path& folder, const LoraSettings& settings,
                       const std::string& base, bool is_causal, const AdapterWeights& weights,
                       DType type) {
  std::vector<SafetensorsWriter::Entry> entries;
  for (const AdapterSite& site : weights.sites) {
    if (site.stored_module.empty()) {
      refuse(
          "{} has no name in Transformers, so PEFT has no place for its adapter. Give it a row in "
          "the model's table of names.",
          site.weight.name);
    }
    entries.push_back(
        {tensor_name(site.stored_module, 'A'), type, {settings.rank, site.weight.columns}});
    entries.push_back({tensor_name(site.stored_module, 'B'),
                       type,
                       {site.adapter.features.size(), settings.rank}});
  }
  SafetensorsWriter file(folder / weights_name, std::move(entries));
  const auto append = [&](const Parameter& parameter, Range rows) {
    std::vector<float> values(rows.size() * parameter.columns);
    weights.read(parameter, {rows, {0, parameter.columns}}, values);
    file.append(values);
  };
  for (const AdapterSite& site : weights.sites) {
    append(a_of(site.adapter, site.weight, settings.rank), {0, settings.rank});
    const Parameter b = b_of(site.adapter, site.weight, settings.rank);
    for (const StoredRun& run : site.runs) append(b, run.features);
  }
  file.commit();
  // Last, because it is what makes the folder an adapter.
  write_file(folder / peft_config_name, config_text(settings, base, is_causal, weights.sites));
}

}  // namespace plait
