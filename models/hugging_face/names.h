#pragma once

// Which tensors of a Hugging Face folder hold a parameter, by a family's table.

#include <optional>
#include <string>
#include <vector>

#include "core/parameter.h"
#include "plait/model_type.h"

namespace plait {

// The only grouping of a Packing::grouped weight that Transformers can run.
constexpr int standard_qkv_groups = 4;

// "blocks.0.mlp.up" for "blocks.0.mlp.up.weight".
inline std::string module_of(const std::string& name) { return name.substr(0, name.rfind('.')); }

// A run of a parameter's output features that a stored tensor holds in the same order.
struct StoredRun {
  Range features;
  Index stored_begin = 0;
};

// A tensor of a Hugging Face folder, and which of one parameter's features it holds.
struct StoredPart {
  std::string name;
  std::vector<Index> shape;
  bool transposed = false;
  std::vector<StoredRun> runs;
  // Its first dimension is the experts. If it is transposed, it is interleaved.
  bool is_stack = false;
};

// The tensors that together hold `parameter`. None if the table gives it no name.
std::vector<StoredPart> stored_parts(const HuggingFaceForm& form, const Parameter& parameter,
                                     int qkv_groups = standard_qkv_groups);

// The one tensor that some folders have in their place, if the table names one.
std::optional<StoredPart> other_stored_form(const HuggingFaceForm& form,
                                            const Parameter& parameter);

// The name of the first tensor that holds the parameter with this name.
std::optional<std::string> stored_name(const HuggingFaceForm& form, const std::string& parameter);

// `name` as the files that leave the family's prefix out have it.
std::string without_prefix(const HuggingFaceForm& form, const std::string& name);

// What stands before the text model's names in the files of a multimodal one.
constexpr std::string_view text_model_prefix = "language_model.";
// The name that a module or tensor has once Transformers has loaded a multimodal model.
std::string multimodal_name(const HuggingFaceForm& form, const std::string& name);

// Whether the table lists it among the tensors that the model has no use for.
bool is_unused(const HuggingFaceForm& form, const std::string& name);

// The name of a tensor that every folder of the family has: the first of the first block.
std::optional<std::string> landmark_name(const HuggingFaceForm& form);

// What stands before a block's number, without the family's prefix: "layers.".
std::string block_stem(const HuggingFaceForm& form);

// Whether the family's QKV weights are stored in groups.
bool has_qkv_groups(const HuggingFaceForm& form);

// Refuses a row whose names have other stars than its path.
void check_stored_modules(const ModelType& family);

}  // namespace plait
