#include "models/origin.h"

#include <exception>

#include "core/error.h"
#include "core/file.h"
#include "data/hasher.h"
#include "data/weights/checkpoint.h"
#include "data/weights/checkpoint_index.h"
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

void add_samples(Hasher& hash, const StoredTensors& tensors) {
  constexpr Index runs = 16;
  constexpr Index run_values = 256;
  for (const auto& [name, tensor] : tensors) {
    hash.add_array(name);
    hash.add_array(tensor.shape);
    if (!tensor.type || tensor.shape.empty() || element_count(tensor.shape) == 0) continue;
    StoredTensor matrix = tensor;
    while (matrix.shape.size() > 2) matrix = matrix.at(0);
    const Index rows = matrix.shape.size() == 2 ? matrix.shape[0] : 1;
    std::vector<float> values(std::min(run_values, matrix.shape.back()));
    for (Index row = rows - 1; row >= 0; row -= divide_up(rows, runs)) {
      matrix.read({{row, row + 1}, {0, std::ssize(values)}}, values);
      hash.add_array(values);
    }
  }
}

ModelOrigin find_whole_origin(const OriginSpec& spec, const std::vector<ModelType>& families,
                              HubFiles files, const Reporter& reporter) {
  const std::optional<std::string>& pretrained = spec.pretrained;
  const std::optional<std::string>& adapter = spec.adapter;
  const auto find = [&](const std::string& name) {
    return find_pretrained(name, spec.qkv_groups, families, files, reporter);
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

  ModelOrigin origin{.qkv_groups = spec.qkv_groups};
  if (adapters && is_peft_folder(*adapters)) {
    origin.lora = read_peft_config(*adapters);
    if (!model && origin.lora->base.source.empty()) {
      refuse(
          "{} does not name its base model. Give that as model.pretrained, and this as "
          "model.adapter.",
          adapters->string());
    }
    model = model.value_or(origin.lora->base.source);
  } else if (adapters) {
    if (fs::is_directory(*adapters) && find_checkpoint(*adapters)) origin.model = find(*adapters);
    if (origin.model) origin.lora = lora_of(*origin.model);
    if (!origin.lora) {
      refuse("{}: holds no adapters. Name a folder that has {}, or a run with lora.rank.",
             adapters->string(), peft_config_name);
    }
    origin.base = origin.lora->base.source;
  }
  if (!model) {
    if (!origin.model && spec.architecture)
      origin.model = find_architecture(*spec.architecture, families, files, reporter);
    return origin;
  }

  const Pretrained found = find(*model);
  if (found.model.lora && origin.lora) {
    refuse(
        "{} has adapters already, so it cannot take those of {}. Export it, and name the export.",
        *model, origin.lora->folder.string());
  }
  if (!origin.model) origin.model = found;
  if (found.model.lora) origin.lora = lora_of(found);
  origin.base = found.model.lora ? origin.lora->base.source : lasting_name(*model, found);
  if (origin.lora && !origin.lora->is_checkpoint) {
    origin.peft_base = found;
    origin.model->adapter_folder = origin.lora->folder;
    ModelConfig& config = origin.model->model.config;
    fit_to_peft_folder(config, *origin.lora, find_family(families, config.type).hugging_face);
  }
  if (origin.model->untied_by_weights)
    origin.model->model.config.tie_embeddings = spec.tie_embeddings.value_or(false);
  return origin;
}

bool began_with(const Pretrained& model, const KeptLayers& kept) {
  if (!model.is_checkpoint) return false;
  const std::optional<Origin> origin = Checkpoint(model.folder).info().origin;
  return origin && origin->keep_layers == kept;
}

}  // namespace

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

ModelOrigin find_origin(const OriginSpec& spec, const std::vector<ModelType>& families,
                        HubFiles files, const Reporter& reporter) {
  ModelOrigin origin = find_whole_origin(spec, families, files, reporter);
  const KeptLayers& kept = spec.keep_layers;
  const std::string& subject = spec.keep_layers_subject;
  if (kept.empty()) return origin;
  if (origin.base.empty()) {
    refuse(
        "{} is set, but there are no pretrained blocks. Set model.pretrained, or use model.layers.",
        subject);
  }
  if (began_with(*origin.model, kept)) return origin;
  if (origin.lora && origin.lora->base.hash) origin.uncut = std::make_shared<ModelOrigin>(origin);
  origin.model = cut(*origin.model, kept, families, subject);
  if (origin.peft_base) origin.peft_base = cut(*origin.peft_base, kept, families, subject);
  if (origin.lora) origin.lora = cut(*origin.lora, kept);
  return origin;
}

std::optional<Pretrained> find_base(const ModelOrigin& origin,
                                    const std::vector<ModelType>& families,
                                    const Reporter& reporter) {
  if (!origin.has_weights()) return std::nullopt;
  if (!origin.lora) return origin.model;
  if (!origin.lora->is_checkpoint) return origin.peft_base;
  if (origin.base.empty()) return std::nullopt;
  try {
    const BaseModel& base = origin.lora->base;
    return cut(find_pretrained(origin.base, base.qkv_groups, families, HubFiles::model, reporter),
               base.kept_layers, families, "The run's model.keep_layers");
  } catch (const InputError& error) {
    refuse(
        "{0} holds only adapters, and its base model cannot be opened. If that has moved, give it "
        "as model.pretrained, with model.adapter={0}. {1}",
        origin.lora->folder.string(), error.what());
  }
}

std::uint64_t identity_of(const std::filesystem::path& folder) {
  Hasher hash;
  const bool has_weights = has_weight_files(folder);
  if (has_weights) add_samples(hash, open_weight_folder(folder));
  if (is_peft_folder(folder)) {
    add_samples(hash, open_peft_tensors(folder));
  } else if (!has_weights) {
    const std::optional<std::filesystem::path> checkpoint = find_checkpoint(folder);
    if (!checkpoint) refuse("{}: holds no model. Check the path.", folder.string());
    const InputFile index(*checkpoint / checkpoint_index_name);
    hash.add_array(index.read(0, index.size()));
  }
  return hash.value() | 1;
}

}  // namespace plait
