#include "models/pretrained.h"

#include "core/error.h"
#include "core/file.h"
#include "data/json.h"
#include "data/tokenizer/load.h"
#include "data/weights/checkpoint.h"
#include "models/hugging_face/config.h"
#include "models/hugging_face/stored_form.h"

namespace plait {
namespace {

// A plan needs no weights, so what is wrong with them is left for `open_weights` to say.
bool stores_own_head(const std::filesystem::path& folder, const HuggingFaceForm& names) {
  try {
    return has_own_head(open_unwrapped(folder, names).tensors, names);
  } catch (const InputError&) {
    return false;
  }
}

}  // namespace

const std::filesystem::path& Pretrained::tokenizer_folder() const {
  if (adapter_folder.empty()) return folder;
  const bool has_template = is_there(adapter_folder / chat_template_name);
  return has_tokenizer(adapter_folder) || (has_template && !has_tokenizer(folder)) ? adapter_folder
                                                                                   : folder;
}

SideFiles side_files_of(const Pretrained& pretrained) {
  if (!pretrained.architecture.empty()) {
    SideFiles files = read_tokenizer_files(pretrained.folder);
    files.emplace(model_config_name, pretrained.architecture);
    if (const auto path = pretrained.folder / generation_config_name; is_there(path)) {
      files.emplace(generation_config_name, read_text(path, max_config_bytes));
    }
    return files;
  }
  SideFiles files = read_side_files(pretrained.folder);
  if (pretrained.tokenizer_folder() != pretrained.folder) {
    replace_tokenizer(files, read_tokenizer_files(pretrained.tokenizer_folder()));
  }
  return files;
}

Pretrained find_pretrained(const std::string& source, std::optional<int> qkv_groups,
                           const std::vector<ModelType>& families, HubFiles files,
                           const Reporter& reporter) {
  const std::filesystem::path folder = local_folder(source, HubFiles::config, reporter);
  if (const auto path = folder / model_config_name; exists(path)) {
    ModelDescription model =
        parse_hugging_face_config(read_text(path, max_config_bytes), path.string(), families);
    model.qkv_groups = qkv_groups.value_or(model.qkv_groups);
    local_folder(source, files, reporter);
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

Pretrained find_architecture(const std::string& source, const std::vector<ModelType>& families,
                             HubFiles files, const Reporter& reporter) {
  std::filesystem::path path = local_folder(source, std::min(files, HubFiles::tokenizer), reporter);
  if (is_directory(path)) path /= model_config_name;
  const std::string text = read_text(path, max_config_bytes);
  ModelDescription model = parse_hugging_face_config(text, path.string(), families);
  // It may be written by hand, and comes without any code that it names.
  Json config = parse_json(text, path.string());
  const HuggingFaceForm& form = find_family(families, model.config.type).hugging_face;
  config.emplace("architectures", Json::array({form.architecture}));
  config.erase("auto_map");
  return {.folder = absolute(path).parent_path(),
          .model = std::move(model),
          .architecture = json_text(config, 2) + '\n'};
}

Pretrained cut(Pretrained whole, const KeptLayers& kept, const std::vector<ModelType>& families,
               std::string_view subject) {
  if (kept.empty()) return whole;
  ModelDescription& model = whole.model;
  model.config = cut_config(model.config, kept, find_family(families, model.config.type), subject);
  model.half_types = cut_types(model.half_types, kept);
  whole.kept_layers = kept;
  return whole;
}

StoredWeights open_weights(const Pretrained& pretrained, const ModelType& family,
                           const std::vector<Parameter>& parameters, const Reporter& reporter) {
  const KeptLayers& kept = pretrained.kept_layers;
  const std::vector<Parameter> stored = in_source(parameters, kept);
  if (!pretrained.is_checkpoint) {
    const auto [read, types] =
        open_hugging_face_weights(pretrained, family.hugging_face, stored, reporter);
    return {cut_reader(read, kept), cut_types(types, kept)};
  }
  const Checkpoint checkpoint(pretrained.folder);
  checkpoint.require(stored, StateKind::weight);
  StoredWeights weights{.read = cut_reader(checkpoint.reader(StateKind::weight), kept)};
  for (const Parameter& parameter : parameters) weights.types[parameter.name] = DType::f32;
  // A checkpoint of format 1 does not list its files, so a lost tokenizer shows only in the
  // end-of-text id, which is 0 for a model of bytes.
  const std::vector<TokenId>& ends = pretrained.model.tokens.end_of_text;
  if (!ends.empty() && ends.front() != 0 && !has_tokenizer(pretrained.folder)) {
    reporter.warn(
        "{} has no tokenizer, but its model is not one of bytes. If it has lost its "
        "tokenizer.json, restore that, or set data.tokenizer.",
        pretrained.folder.string());
  }
  return weights;
}

void check_qkv_groups(std::optional<int> groups, const ModelType& family,
                      std::string_view subject) {
  if (!groups) return;
  if (!has_qkv_groups(family.hugging_face)) {
    refuse("{} is set, but only codegen has QKV groups, and this is a {}. Remove it.", subject,
           family.name);
  }
  if (*groups != 4 && *groups != 8)
    refuse("{} is {}. Use 4 or 8, or leave it out.", subject, *groups);
}

}  // namespace plait
