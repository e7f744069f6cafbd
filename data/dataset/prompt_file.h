#pragma once

// Like data/json.h, for .cpp files only.

#include <filesystem>
#include <functional>
#include <string>

#include "data/dataset/record.h"

namespace plait {

// Shows `visit` each record as `to_prompt` gives it, or each line of a text that is not blank.
void for_each_prompt(const std::filesystem::path& path, RecordOptions options,
                     const std::function<void(Document prompt, const std::string& place)>& visit);

}  // namespace plait
