#pragma once

// Hugging Face's config.json, read and written by a family's table of keys.

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "core/dtype.h"
#include "models/description.h"

namespace plait {

constexpr Index max_config_bytes = Index{8} << 20;

// Refuses a key that sets no field of the family's config, or whose values are not JSON.
void check_config_keys(const ModelType& family);

// Reads config.json as Transformers 4 and 5 write it. Refuses an option that Plait does not have.
ModelDescription parse_hugging_face_config(const std::string& text, const std::string& source,
                                           const std::vector<ModelType>& families);
// Whether that text is of a model that has the family's as its text model.
bool is_multimodal_config(const std::string& text, const HuggingFaceForm& form);

// The config.json of `model`. If `source` is the one that it descends from, this is that text with
// only the keys changed that now differ. `type` is that of the weights, if it is not the source's.
// Refuses a model that Transformers' class for the family cannot express.
std::string hugging_face_config(const ModelDescription& model, std::optional<DType> type,
                                const std::string& source, const std::vector<ModelType>& families);

// The ids that the folder's generation_config.json stops at, if it has that file.
std::optional<std::vector<TokenId>> generation_stop_tokens(const std::filesystem::path& folder);

// Every key that a `rope_scaling` may have.
const std::vector<std::string>& rope_scaling_keys();

// Gives `config` the scaling of `model.rope_scaling`, which is `text`: an object as in config.json.
// `original_positions` counts if it names none. A refusal starts with `subject`.
void set_rope_scaling(ModelConfig& config, const std::string& text, int original_positions,
                      const ModelType& family, const std::string& subject);

}  // namespace plait
