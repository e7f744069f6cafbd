#include "models/hugging_face/export.h"

#include <set>

#include "core/error.h"
#include "core/file.h"
#include "data/json.h"
#include "data/tokenizer/tokenizer_class.h"
#include "data/weights/weight_folder.h"
#include "models/hugging_face/config.h"
#include "models/hugging_face/tensor_writer.h"
#include "models/text_ends.h"

namespace plait {
namespace {

namespace fs = std::filesystem;

std::vector<PlannedTensor> plan_tensors(const std::vector<Parameter>& parameters,
                                        const HuggingFaceForm& form, const StoredWeights& weights) {
  std::vector<PlannedTensor> tensors;
  std::set<std::string> taken;
  for (const Parameter& parameter : parameters) {
    const std::vector<StoredPart> parts = stored_parts(form, parameter);
    if (parts.empty()) {
      refuse(
          "{} has no name in Transformers' {}, so an export would lose it. Give it a row in the "
          "model's table of names.",
          parameter.name, form.architecture);
    }
    for (const StoredPart& part : parts) {
      if (!taken.insert(part.name).second) {
        refuse("The model's table of names stores both {} and an earlier parameter as {}.",
               parameter.name, part.name);
      }
      tensors.push_back(
          plan_tensor(parameter, part, weights.types.at(parameter.name), weights.read));
    }
  }
  return tensors;
}

// Gives the text model's tensors their names in a multimodal folder, and adds its other parts'.
void add_other_parts(std::vector<PlannedTensor>& tensors, const HuggingFaceForm& form,
                     const fs::path& whole_model) {
  const StoredTensors whole = open_weight_folder(whole_model);
  // The embedding shows the naming for blocks beyond the source's last, too.
  const bool names_modules = whole.contains(multimodal_name(form, tensors.at(0).entry.name));
  for (PlannedTensor& tensor : tensors) {
    std::string& name = tensor.entry.name;
    const std::string as_module = multimodal_name(form, name);
    name = names_modules || whole.contains(as_module) ? as_module
                                                      : std::string(text_model_prefix).append(name);
  }
  for (const auto& [name, tensor] : whole) {
    if (is_unused(form, name) && tensor.type) tensors.push_back(plan_copy(name, tensor));
  }
}

void write_shards(std::span<const PlannedTensor> tensors, Index shard_bytes,
                  const fs::path& folder) {
  std::vector<std::span<const PlannedTensor>> shards;
  Index room = 0;
  Index total = 0;
  for (const PlannedTensor& tensor : tensors) {
    if (shards.empty() || tensor.bytes() > room) {
      shards.emplace_back(&tensor, 0);
      room = shard_bytes;
    }
    shards.back() = {shards.back().data(), &tensor + 1};
    room -= tensor.bytes();
    total += tensor.bytes();
  }
  if (shards.size() == 1) return write_tensors(tensors, folder / "model.safetensors");

  Json index = {{"metadata", {{"total_size", total}}}};
  for (std::size_t i = 0; i < shards.size(); ++i) {
    const std::string name = fmt::format("model-{:05}-of-{:05}.safetensors", i + 1, shards.size());
    write_tensors(shards[i], folder / name);
    for (const PlannedTensor& tensor : shards[i]) index["weight_map"][tensor.entry.name] = name;
  }
  write_file(folder / index_of("model.safetensors"), json_text(index, 2) + '\n');
}

// Makes the files true of `model`.
void patch_files(ExportSource& source, const ModelDescription& model, DType type,
                 const std::vector<ModelType>& families) {
  SideFiles& files = source.files;
  std::string& config = files[std::string(model_config_name)];
  if (!config.empty()) {
    const ModelDescription before =
        parse_hugging_face_config(config, std::string(model_config_name), families);
    change_length(files, before.config.max_positions, model.config.max_positions);
    const bool loses_parts = before.is_multimodal && !source.whole_model;
    if (before.config.type != model.config.type || loses_parts) config.clear();
  }
  const bool is_fresh = config.empty();
  const bool keeps_type = source.has_same_types && !is_fresh;
  config =
      hugging_face_config(model, keeps_type ? std::nullopt : std::optional(type), config, families);
  if (is_fresh) name_tokenizer_class(files);
  leave_out_token_types(files);
  add_stop_tokens(files, model.tokens.trained_ends);
}

}  // namespace

void make_empty_folder(const fs::path& folder) {
  std::error_code error;
  create_directories(folder, error);
  if (error) refuse("{}: cannot be made: {}. Name another.", folder.string(), error.message());
  if (!is_empty(folder)) refuse("{}: is not empty. Name a new folder.", folder.string());
}

void export_model(const ModelDescription& model, const StoredWeights& weights, ExportSource source,
                  const std::vector<ModelType>& families, const fs::path& folder,
                  Index shard_bytes) {
  const ModelType& family = find_family(families, model.config.type);
  const HuggingFaceForm& form = family.hugging_face;
  const std::vector<Parameter> parameters = parameters_of(build_module(family, model.config));
  const auto first_type = weights.types.find(parameters.at(0).name);
  patch_files(source, model, first_type == weights.types.end() ? DType::f32 : first_type->second,
              families);
  if (has_qkv_groups(form) && model.config.heads % standard_qkv_groups != 0) {
    refuse("Transformers' CodeGen needs a multiple of {} heads, and this has {}. Add --as gptj.",
           standard_qkv_groups, model.config.heads);
  }
  std::vector<PlannedTensor> tensors = plan_tensors(parameters, form, weights);
  if (source.whole_model) add_other_parts(tensors, form, *source.whole_model);

  make_empty_folder(folder);
  write_shards(tensors, shard_bytes, folder);
  // It is what makes the folder a model, so it comes after all else that a model needs.
  const auto config = source.files.extract(std::string(model_config_name));
  write_side_files(source.files, folder);
  write_file(folder / config.key(), config.mapped());
  // Which class Transformers takes for a tokenizer depends on the model beside it.
  if (source.tokenizer_folder.empty() ||
      tokenizer_class_in(folder) == tokenizer_class_in(source.tokenizer_folder)) {
    return;
  }
  settle_tokenizer_class(source.files, source.tokenizer_folder);
  write_side_files(source.files, folder);
}

}  // namespace plait
