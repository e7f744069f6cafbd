#pragma once

// Hugging Face's config.json, read and written by a family's table of keys.

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "core/dtype.h"
#include "models/description.h"

namespace plait {

// Refuses a key that sets no field of the family's config, or whose values are not JSON.
void check_config_keys(const ModelType& family);

// Reads config.json as Transformers 4 and 5 write it. Refuses an option that Plait does not have.
ModelDescription parse_hugging_face_config(const std::string& text, const std::string& source,
                                           const std::vector<ModelType>& families);
// Refuses a model that Transformers' class for the family cannot express.
std::string hugging_face_config(const ModelDescription& model, DType type,
                                const std::vector<std::filesystem::path>& side_files,
                                const std::vector<ModelType>& families);

// The ids that the folder's generation_config.json stops at, if it has that file.
std::optional<std::vector<TokenId>> generation_stop_tokens(const std::filesystem::path& folder);

}  // namespace plait
