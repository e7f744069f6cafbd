#include "models/pretrained.h"

#include <memory>

#include "core/error.h"
#include "core/file.h"
#include "data/tokenizer/load.h"
#include "data/weights/checkpoint.h"
#include "models/hugging_face/stored_form.h"

namespace plait {
namespace {

constexpr Index max_config_bytes = Index{8} << 20;

// A run of a parameter's features, in a tensor that has a row for each feature.
struct Source {
  StoredTensor tensor;
  StoredRun run;
};

using Sources = std::map<std::string, std::vector<Source>, std::less<>>;

void read_sources(const std::vector<Source>& sources, const Parameter& parameter,
                  const Region& region, std::span<float> out) {
  const Range wanted = parameter.is_vector ? region.columns : region.rows;
  const Index per_feature = parameter.is_vector ? 1 : region.columns.size();
  for (const auto& [tensor, run] : sources) {
    const Range features = intersect(run.features, wanted);
    if (features.empty()) continue;
    const Range stored = features.shifted(run.stored_begin - run.features.begin);
    tensor.read(
        parameter.is_vector ? Region{{0, 1}, stored} : Region{stored, region.columns},
        out.subspan((features.begin - wanted.begin) * per_feature, features.size() * per_feature));
  }
}

// Removes the part's tensor from `tensors`, and gives it a row for each feature.
StoredTensor take(StoredTensors& tensors, const StoredPart& part,
                  const std::vector<std::string>& names, const std::filesystem::path& folder) {
  for (const std::string& name : names) {
    const auto entry = tensors.extract(name);
    if (!entry) continue;
    const StoredTensor& tensor = entry.mapped();
    if (!tensor.type) {
      refuse("{}: {} is stored as {:.40}. Use weights in fp32, fp16 or bf16.",
             tensor.file->path().string(), name, tensor.type_name);
    }
    if (tensor.shape != part.shape) {
      refuse("{}: {} has the shape {}, but config.json implies {}. They are of different models.",
             tensor.file->path().string(), name, show_shape(tensor.shape), show_shape(part.shape));
    }
    return part.transposed ? tensor.transposed() : tensor;
  }
  refuse("{}: the weights lack {}, which config.json implies. {}", folder.string(), part.name,
         part.name == "lm_head.weight"
             ? "If the head is the embedding, set tie_word_embeddings to true there."
             : "Fetch the model again.");
}

// Old files also hold attention masks, rotary tables, and a second copy of a tied head.
std::string note_on_unused(const StoredTensors& unused, const std::filesystem::path& folder) {
  for (const auto& [name, tensor] : unused) {
    const bool is_bias = name.ends_with(".bias") && tensor.shape.size() == 1;
    if (is_bias || (name.ends_with(".weight") && name != "lm_head.weight")) {
      return fmt::format("Warning: {} has weights that its config does not use, such as {:.200}.\n",
                         folder.string(), name);
    }
  }
  return "";
}

StoredWeights open_hugging_face_weights(const Pretrained& pretrained, const Family& family,
                                        const std::vector<Parameter>& parameters) {
  const HuggingFaceNames& names = family.hugging_face;
  const ModelDescription& model = pretrained.model;
  StoredWeights weights;
  if (has_qkv_groups(family)) {
    if (model.config.heads % model.qkv_groups != 0) {
      refuse("{}: its {} heads cannot be in {} QKV groups. Set model.qkv_groups to a divisor.",
             pretrained.folder.string(), model.config.heads, model.qkv_groups);
    }
    weights.notes = fmt::format(
        "Reading CodeGen's QKV weights in {} groups (model.qkv_groups overrides this).\n",
        model.qkv_groups);
  }

  auto [tensors, prefix] = open_unwrapped(pretrained.folder, names);
  if (!prefix.empty()) {
    weights.notes += fmt::format("Reading the weights under the prefix '{:.200}'.\n", prefix);
  }
  if (pretrained.untied_by_weights) {
    weights.notes += fmt::format(
        "Warning: {} ties the head to the embedding, but the weights hold a head that differs. "
        "{}\n",
        (pretrained.folder / "config.json").string(),
        model.config.tie_embeddings ? "It is dropped, as model.tie_embeddings asks."
                                    : "That head is used, and stays untied.");
  }
  const auto sources = std::make_shared<Sources>();
  for (const Parameter& parameter : parameters) {
    for (const StoredPart& part : stored_parts(names, parameter, model.qkv_groups)) {
      std::vector<std::string> spellings = {part.name};
      if (part.name.starts_with(names.prefix)) {
        spellings.push_back(part.name.substr(names.prefix.size()));
      }
      if (parameter.name == "tokens.weight" && model.config.tie_embeddings) {
        spellings.emplace_back("lm_head.weight");
      }
      const StoredTensor tensor = take(tensors, part, spellings, pretrained.folder);
      weights.types[parameter.name] = *tensor.type;
      for (const StoredRun& run : part.runs) (*sources)[parameter.name].push_back({tensor, run});
    }
  }
  weights.notes += note_on_unused(tensors, pretrained.folder);
  weights.read = [sources](const Parameter& parameter, const Region& region, std::span<float> out) {
    read_sources(sources->at(parameter.name), parameter, region, out);
  };
  return weights;
}

// A plan needs no weights, so what is wrong with them is left for `open_weights` to say.
bool stores_own_head(const std::filesystem::path& folder, const HuggingFaceNames& names) {
  try {
    return has_own_head(open_unwrapped(folder, names).tensors, names);
  } catch (const InputError&) {
    return false;
  }
}

}  // namespace

Pretrained find_pretrained(const std::string& source, std::optional<int> qkv_groups,
                           const std::vector<Family>& families, HubFiles files,
                           const Progress& progress) {
  const std::filesystem::path folder = local_folder(source, HubFiles::config, progress);
  if (const auto path = folder / "config.json"; exists(path)) {
    ModelDescription model =
        parse_hugging_face_config(read_text(path, max_config_bytes), path.string(), families);
    model.qkv_groups = qkv_groups.value_or(model.qkv_groups);
    local_folder(source, files, progress);
    const bool unties =
        model.config.tie_embeddings && files != HubFiles::config &&
        stores_own_head(folder, find_family(families, model.config.type).hugging_face);
    if (unties) model.config.tie_embeddings = false;
    return {.folder = folder, .model = model, .untied_by_weights = unties};
  }
  if (const auto checkpoint = find_checkpoint(folder)) {
    const std::filesystem::path index = *checkpoint / checkpoint_index_name;
    return {.folder = *checkpoint,
            .is_checkpoint = true,
            .model = parse_checkpoint_json(Checkpoint(*checkpoint).info().model, index.string(),
                                           families)};
  }
  refuse("{}: holds no model. Name a folder with config.json, or a run that has a checkpoint.",
         folder.string());
}

StoredWeights open_weights(const Pretrained& pretrained, const Family& family,
                           const std::vector<Parameter>& parameters) {
  if (!pretrained.is_checkpoint) return open_hugging_face_weights(pretrained, family, parameters);
  const Checkpoint checkpoint(pretrained.folder);
  checkpoint.require(parameters, StateKind::weight);
  StoredWeights weights{.read = checkpoint.reader(StateKind::weight)};
  for (const Parameter& parameter : parameters) weights.types[parameter.name] = DType::f32;
  // Format 1 does not say which files it had. A model of bytes ends its texts with the id 0.
  const std::vector<TokenId>& ends = pretrained.model.tokens.end_of_text;
  if (!ends.empty() && ends.front() != 0 && !has_tokenizer(pretrained.folder)) {
    weights.notes = fmt::format(
        "Warning: {} has no tokenizer, but its model is not one of bytes. If it has lost its "
        "tokenizer.json, restore that, or set data.tokenizer.\n",
        pretrained.folder.string());
  }
  return weights;
}

bool has_qkv_groups(const Family& family) {
  return std::ranges::count(family.hugging_face.modules, Packing::grouped, &StoredModule::packing) >
         0;
}

void check_qkv_groups(std::optional<int> groups, const Family& family, std::string_view subject) {
  if (!groups) return;
  if (!has_qkv_groups(family)) {
    refuse("{} is set, but only codegen has QKV groups, and this is a {}. Remove it.", subject,
           family.name);
  }
  if (*groups != 4 && *groups != 8)
    refuse("{} is {}. Use 4 or 8, or leave it out.", subject, *groups);
}

}  // namespace plait
