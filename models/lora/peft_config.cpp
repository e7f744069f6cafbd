#include "models/lora/peft_config.h"

#include <algorithm>

#include "core/error.h"
#include "core/file.h"
#include "data/json.h"
#include "data/json_fields.h"
#include "data/weights/safetensors.h"
#include "data/weights/torch_file.h"
#include "models/hugging_face/config.h"

namespace plait {
namespace {

namespace fs = std::filesystem;

constexpr Index max_rank = 1 << 16;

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
                                                "modules_to_save",
                                                "trainable_token_indices",
                                                "ensure_weight_tying",
                                                "runtime_config",
                                                "target_modules",
                                                "target_parameters",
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
  if (const JsonField base = root["base_model_name_or_path"]) {
    lora.base.source = base.text();
    if (root["revision"] && !is_there(base.text()))
      lora.base.source += '@' + root["revision"].text();
  }
  if (const JsonField modules = root["modules_to_save"]) {
    for (const JsonField& module : modules.items()) settings.also_train.push_back(module.text());
  }
  if (const JsonField stacks = root["target_parameters"]) {
    for (const JsonField& stack : stacks.items()) lora.target_parameters.push_back(stack.text());
  }
  const JsonField tokens = root["trainable_token_indices"];
  if (tokens.json().is_object()) {
    for (const auto& [module, ids] : tokens.members())
      lora.token_indices[module] = ids.counts(max_json_values);
  } else if (tokens) {
    lora.token_indices[""] = tokens.counts(max_json_values);
  }
  return lora;
}

StoredTensors open_peft_tensors(const fs::path& folder) {
  if (exists(folder / peft_weights_name)) return open_safetensors(folder / peft_weights_name);
  if (exists(folder / "adapter_model.bin")) return open_torch_file(folder / "adapter_model.bin");
  refuse("{}: has neither {} nor adapter_model.bin.", folder.string(), peft_weights_name);
}

}  // namespace plait
