#include <algorithm>
#include <memory>

#include "core/error.h"
#include "data/weights/quantized.h"
#include "models/hugging_face/stored_form.h"
#include "models/pretrained.h"

namespace plait {
namespace {

// Removes the part's tensor from `tensors`.
StoredTensor take(StoredTensors& tensors, const StoredPart& part,
                  const std::vector<std::string>& names, const std::filesystem::path& folder,
                  bool is_head) {
  for (const std::string& name : names) {
    const auto entry = tensors.extract(name);
    if (!entry) continue;
    StoredTensor tensor = entry.mapped();
    if (part.transposed && tensor.type_name == bitsandbytes_type_name) tensor = tensor.transposed();
    if (!tensor.type) {
      refuse("{}: {} is stored as {:.40}. Use weights in fp32, fp16 or bf16.",
             tensor.file->path().string(), name, tensor.type_name);
    }
    if (tensor.shape != part.shape) {
      refuse("{}: {} has the shape {}, but config.json implies {}. They are of different models.",
             tensor.file->path().string(), name, show_shape(tensor.shape), show_shape(part.shape));
    }
    return tensor;
  }
  refuse("{}: the weights lack {}, which config.json implies. {}", folder.string(), part.name,
         is_head ? "If the head is the embedding, set tie_word_embeddings to true there."
                 : "Fetch the model again.");
}

// The tensors that hold the parameter in this folder.
std::vector<StoredPart> parts_in(const StoredTensors& tensors, const HuggingFaceForm& names,
                                 const Parameter& parameter, int qkv_groups) {
  const std::optional<StoredPart> other = other_stored_form(names, parameter);
  if (other &&
      (tensors.contains(other->name) || tensors.contains(without_prefix(names, other->name)))) {
    return {*other};
  }
  return stored_parts(names, parameter, qkv_groups);
}

// Old files also hold attention masks and rotary tables, which are neither weights nor biases.
void warn_of_unused(const StoredTensors& unused, const HuggingFaceForm& names,
                    const std::filesystem::path& folder, const Reporter& reporter) {
  for (const auto& entry : unused) {
    const std::string& name = entry.first;
    const bool is_bias = name.ends_with(".bias") && entry.second.shape.size() == 1;
    if (!is_unused(names, name) && (is_bias || name.ends_with(".weight"))) {
      return reporter.warn("{} has weights that its config does not use, such as {:.200}.",
                           folder.string(), name);
    }
  }
}

}  // namespace

StoredWeights open_hugging_face_weights(const Pretrained& pretrained, const HuggingFaceForm& names,
                                        const std::vector<Parameter>& parameters,
                                        const Reporter& reporter) {
  const ModelDescription& model = pretrained.model;
  const std::string config_file = pretrained.folder / model_config_name;
  if (model.is_multimodal) {
    reporter.note("{} is of a multimodal {}. Plait takes its text model alone, a {}.", config_file,
                  names.multimodal_type, model.config.type);
  }
  if (has_qkv_groups(names)) {
    if (model.config.heads % model.qkv_groups != 0) {
      refuse("{}: its {} heads cannot be in {} QKV groups. Set model.qkv_groups to a divisor.",
             pretrained.folder.string(), model.config.heads, model.qkv_groups);
    }
    reporter.note("Reading CodeGen's QKV weights in {} groups (model.qkv_groups overrides this).",
                  model.qkv_groups);
  }

  auto [tensors, prefix] = open_unwrapped(pretrained.folder, names);
  if (!prefix.empty()) {
    reporter.note("Reading the weights under the prefix '{:.200}'.", prefix);
  }
  if (pretrained.untied_by_weights) {
    reporter.warn(
        "{} ties the head to the embedding, but the weights hold a head that differs. "
        "{}",
        config_file,
        model.config.tie_embeddings ? "It is dropped, as model.tie_embeddings asks."
                                    : "That head is used, and stays untied.");
  }
  // A tied weight may be stored under the head's name, the embedding's, or both.
  const std::string head = names.head + ".weight";
  std::optional<std::string> tied_head;
  if (model.config.tie_embeddings) tied_head = stored_name(names, head);
  StoredWeights weights;
  const auto rows = std::make_shared<StoredRows>();
  for (const Parameter& parameter : parameters) {
    for (const StoredPart& part : parts_in(tensors, names, parameter, model.qkv_groups)) {
      std::vector<std::string> spellings = {part.name, without_prefix(names, part.name)};
      if (tied_head && parameter.name == names.embedding + ".weight")
        spellings.push_back(*tied_head);
      const StoredTensor tensor =
          take(tensors, part, spellings, pretrained.folder, parameter.name == head);
      DType& type = weights.types.try_emplace(parameter.name, *tensor.type).first->second;
      if (type != *tensor.type) type = DType::f32;  // It alone holds all the parts.
      rows->add(parameter, tensor, part);
    }
  }
  if (tied_head) tensors.erase(*tied_head);
  const std::string stem = block_stem(names);
  std::erase_if(tensors, [&](const auto& entry) {
    return cut_names(without_prefix(names, entry.first), pretrained.kept_layers, stem).empty();
  });
  warn_of_unused(tensors, names, pretrained.folder, reporter);
  weights.read = std::bind_front(&StoredRows::read, rows);
  return weights;
}

}  // namespace plait
